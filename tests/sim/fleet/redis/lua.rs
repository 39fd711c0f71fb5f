//! What Redis gives a script: `redis`, `struct` and `cjson`, and the rules that turn values into replies.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use mlua::{BString, Function, Lua, LuaSerdeExt, Value as LuaValue, Variadic};
use redis::Value;

use super::Keyspace;

pub struct Interpreter {
    lua: Lua,
    /// By the address of the source.
    scripts: BTreeMap<usize, Function>,
    /// A piece of the scripts, and what is run in its place.
    pub sabotage: Option<(&'static str, &'static str)>,
}

/// One item of a `struct` format. All of the scripts' formats are big-endian and unsigned.
enum Field {
    Number(usize),
    /// With 0, as long as the string is.
    Text(usize),
}

impl Interpreter {
    pub fn new(keys: Arc<Mutex<Keyspace>>) -> Self {
        let lua = Lua::new();
        let call = lua.create_function(move |lua, words: Variadic<BString>| {
            let words = Vec::from_iter(words.into_iter().map(Vec::from));
            to_lua(lua, keys.lock().unwrap().call(&words))
        });
        let decode = lua.create_function(|lua, text: String| {
            lua.to_value(&serde_json::from_str::<serde_json::Value>(&text).map_err(mlua::Error::external)?)
        });
        let encode = lua.create_function(|_, value: LuaValue| {
            serde_json::to_string(&value).map_err(mlua::Error::external)
        });
        let functions = (
            call.unwrap(),
            lua.create_function(pack).unwrap(),
            lua.create_function(unpack).unwrap(),
            decode.unwrap(),
            encode.unwrap(),
        );
        let globals = "local call, pack, unpack, decode, encode = ...
            redis, struct, cjson = {call = call, pcall = call}, {pack = pack, unpack = unpack}, {decode = decode, encode = encode}";
        lua.load(globals).call::<()>(functions).unwrap();
        Self { lua, scripts: BTreeMap::new(), sabotage: None }
    }

    pub fn eval(&mut self, source: &'static str, keys: &[String], arguments: &[Vec<u8>]) -> Value {
        let lua = &self.lua;
        let script = self.scripts.entry(source.as_ptr().addr()).or_insert_with(|| {
            let source = self.sabotage.map_or(source.into(), |(piece, broken)| source.replace(piece, broken));
            lua.load(source).into_function().unwrap()
        });
        lua.globals().set("KEYS", keys).unwrap();
        lua.globals().set("ARGV", Vec::from_iter(arguments.iter().cloned().map(BString::from))).unwrap();
        to_reply(script.call(()).unwrap_or_else(|error| panic!("{error}")))
    }
}

fn to_lua(lua: &Lua, reply: Value) -> mlua::Result<LuaValue> {
    Ok(match reply {
        Value::Int(number) => LuaValue::Number(number as f64),
        Value::BulkString(bytes) => LuaValue::String(lua.create_string(bytes)?),
        Value::Array(items) => LuaValue::Table(
            lua.create_sequence_from(items.into_iter().map(|item| to_lua(lua, item).unwrap()))?,
        ),
        Value::Okay => LuaValue::Table(lua.create_table_from([("ok", "OK")])?),
        _ => LuaValue::Boolean(false),
    })
}

fn to_reply(value: LuaValue) -> Value {
    match value {
        LuaValue::Integer(number) => Value::Int(number),
        LuaValue::Number(number) => Value::Int(number as i64),
        LuaValue::Boolean(true) => Value::Int(1),
        LuaValue::String(text) => Value::BulkString(text.as_bytes().to_vec()),
        LuaValue::Table(table) => {
            assert_eq!(table.get::<Option<String>>("err").unwrap(), None);
            Value::Array(table.sequence_values().map(|item| to_reply(item.unwrap())).collect())
        }
        _ => Value::Nil,
    }
}

fn fields(format: &[u8]) -> Vec<Field> {
    let mut fields = Vec::new();
    for item in format[1..].chunk_by(|_, next| next.is_ascii_digit()) {
        let size = item[1..].iter().fold(0, |size, digit| size * 10 + usize::from(digit - b'0'));
        fields.push(match item[0] {
            b'B' => Field::Number(1),
            b'H' => Field::Number(2),
            b'I' => Field::Number(size),
            b'c' => Field::Text(size),
            other => panic!("no format {}", char::from(other)),
        });
    }
    fields
}

fn pack(_: &Lua, (format, values): (BString, Variadic<LuaValue>)) -> mlua::Result<BString> {
    let mut bytes = Vec::new();
    for (field, value) in fields(&format).into_iter().zip(values) {
        match (field, to_reply(value)) {
            (Field::Number(size), Value::Int(number)) => bytes.extend(&number.to_be_bytes()[8 - size..]),
            (Field::Text(0), Value::BulkString(text)) => bytes.extend(text),
            (Field::Text(size), Value::BulkString(text)) => bytes.extend(&text[..size]),
            (_, value) => panic!("{format} cannot pack {value:?}"),
        }
    }
    Ok(bytes.into())
}

/// The values, and then the position after them. Positions count from 1.
fn unpack(
    lua: &Lua,
    (format, text, position): (BString, LuaValue, Option<usize>),
) -> mlua::Result<Variadic<LuaValue>> {
    let text = text.as_string().unwrap().as_bytes();
    let mut at = position.unwrap_or(1) - 1;
    let mut values = Variadic::new();
    for field in fields(&format) {
        let (Field::Number(size) | Field::Text(size)) = field;
        let bytes = text.get(at..at + size).ok_or(mlua::Error::runtime("data string too short"))?;
        values.push(match field {
            Field::Number(_) => {
                LuaValue::Number(bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)) as f64)
            }
            Field::Text(_) => LuaValue::String(lua.create_string(bytes)?),
        });
        at += size;
    }
    values.push(LuaValue::Number((at + 1) as f64));
    Ok(values)
}
