//! YAML as people write it, read into JSON. It remembers the line of each value, so that errors can name it.
//!
//! A bare word is a number or a boolean only if JSON would write it so. `no`, `1e3` and `007` stay text.

use std::collections::HashMap;

use anyhow::{Context, anyhow, bail, ensure};
use nilgate_engine::base::PolicyError;
use saphyr_parser::{Event, Parser, ScalarStyle, StrInput, Tag};
use serde_json::{Map, Value};

const MAX_DEPTH: usize = 100;
/// How much larger aliases may make a file.
const MAX_COPIED_BYTES: usize = 8 << 20;
/// Lines are kept only for paths up to this long, so that nesting cannot multiply a file's size.
const MAX_PATH_BYTES: usize = 200;

pub struct Document {
    pub value: Value,
    /// By path, such as `routes[1].name`.
    lines: HashMap<String, usize>,
    /// The paths at which nothing was written. JSON has null there.
    pub blanks: Vec<String>,
    /// The paths of the bare words that are text here, and something else in YAML 1.1.
    pub doubtful: Vec<String>,
}

struct Reader<'a> {
    events: Parser<'a, StrInput<'a>>,
    line: usize,
    lines: HashMap<String, usize>,
    blanks: Vec<String>,
    doubtful: Vec<String>,
    /// Each anchor's value, and about how many bytes it has.
    anchors: HashMap<usize, (Value, usize)>,
    copied_bytes: usize,
}

/// The documents of `text` that are not empty.
pub fn documents(text: &str) -> anyhow::Result<Vec<Document>> {
    let events = Parser::new_from_str(text.trim_start_matches('\u{feff}'));
    let mut reader = Reader {
        events,
        line: 1,
        lines: HashMap::new(),
        blanks: Vec::new(),
        doubtful: Vec::new(),
        anchors: HashMap::new(),
        copied_bytes: 0,
    };
    let mut documents = Vec::new();
    loop {
        match reader.next().with_context(|| format!("line {}", reader.line))? {
            Event::StreamEnd => return Ok(documents),
            Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd => {}
            event => {
                let value = reader.value(event, "", 0).with_context(|| format!("line {}", reader.line))?;
                let lines = std::mem::take(&mut reader.lines);
                let blanks = std::mem::take(&mut reader.blanks);
                let doubtful = std::mem::take(&mut reader.doubtful);
                if !value.is_null() {
                    documents.push(Document { value, lines, blanks, doubtful });
                }
            }
        }
    }
}

impl Document {
    /// The Kubernetes resource that it is, or those that it lists. Each comes with the start of its fields' paths.
    pub fn resources(&self) -> Vec<(String, &Value)> {
        match self.value["items"].as_array() {
            Some(items) => {
                items.iter().enumerate().map(|(at, item)| (format!("items[{at}]."), item)).collect()
            }
            None => vec![(String::new(), &self.value)],
        }
    }

    /// The line of the value at `path`, or of the nearest that holds it.
    pub fn line(&self, mut path: &str) -> usize {
        loop {
            match (self.lines.get(path), path.rfind(['.', '['])) {
                (Some(line), _) => return *line,
                (None, Some(end)) => path = &path[..end],
                (None, None) => return self.lines.get("").copied().unwrap_or(1),
            }
        }
    }

    /// An error that was found in the JSON of the value at `within`, with this document's line in place of the JSON's.
    pub fn locate(&self, within: &str, error: &PolicyError) -> anyhow::Error {
        let mut cause = error.cause.clone();
        if let Some((before, after)) = error.cause.rsplit_once(" at line ") {
            cause = format!("{before}{}", after.find(';').map_or("", |at| &after[at..]));
        }
        let is_bare =
            ["integer", "floating point", "boolean"].iter().any(|it| cause.contains(&format!("type: {it}")));
        if is_bare && cause.contains("string") {
            cause += "; put it in quotes";
        }
        let line = self.line([within, &error.path].join(".").trim_matches('.'));
        anyhow!("line {line}: {}", PolicyError { path: error.path.clone(), cause })
    }
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> anyhow::Result<Event<'a>> {
        match self.events.next() {
            Some(Ok((event, span))) => {
                self.line = span.start.line();
                Ok(event)
            }
            Some(Err(error)) => {
                self.line = error.marker().line();
                bail!("this is not YAML: {}, at column {}", error.info(), error.marker().col() + 1)
            }
            None => Ok(Event::StreamEnd),
        }
    }

    fn value(&mut self, event: Event<'a>, path: &str, depth: usize) -> anyhow::Result<Value> {
        ensure!(depth < MAX_DEPTH, "it nests more than {MAX_DEPTH} deep");
        self.note_line(path);
        let (value, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                let value = scalar(&text, style, tag.as_deref(), path)?;
                if value.is_null() && !text.eq_ignore_ascii_case("null") {
                    self.blanks.push(path.into());
                }
                if value.is_string() && style == ScalarStyle::Plain && tag.is_none() && is_doubtful(&text) {
                    self.doubtful.push(path.into());
                }
                (value, anchor)
            }
            Event::SequenceStart(anchor, _) => (self.sequence(path, depth)?, anchor),
            Event::MappingStart(anchor, _) => (self.mapping(path, depth)?, anchor),
            Event::Alias(anchor) => {
                let (value, bytes) =
                    self.anchors.get(&anchor).context("an alias cannot stand inside its anchor")?;
                let (value, bytes) = (value.clone(), *bytes);
                self.count_copy(bytes)?;
                ensure!(depth + depth_of(&value) < MAX_DEPTH, "it nests more than {MAX_DEPTH} deep");
                return Ok(value);
            }
            _ => bail!("a value is missing"),
        };
        if anchor != 0 {
            let bytes = value.to_string().len();
            self.count_copy(bytes)?;
            self.anchors.insert(anchor, (value.clone(), bytes));
        }
        Ok(value)
    }

    fn sequence(&mut self, path: &str, depth: usize) -> anyhow::Result<Value> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(items.into()),
                event => {
                    items.push(self.value(event, &below(path, &format!("[{}]", items.len())), depth + 1)?)
                }
            }
        }
    }

    fn mapping(&mut self, path: &str, depth: usize) -> anyhow::Result<Value> {
        let mut fields = Map::new();
        let mut merged = Vec::new();
        loop {
            let (key, style) = match self.next()? {
                Event::MappingEnd => break,
                Event::Scalar(key, style, ..) => (key.into_owned(), style),
                _ => bail!("a key must be text; put a value that starts with `{{` or `[` in quotes"),
            };
            ensure!(!fields.contains_key(&key) && (key != "<<" || merged.is_empty()), "`{key}` is repeated");
            let inner = below(path, &format!("{}{key}", if path.is_empty() { "" } else { "." }));
            self.note_line(&inner);
            let event = self.next()?;
            match self.value(event, &inner, depth + 1)? {
                value if key != "<<" || style != ScalarStyle::Plain => drop(fields.insert(key, value)),
                Value::Array(sources) => merged.extend(sources),
                source => merged.push(source),
            }
        }
        for source in merged {
            let Value::Object(source) = source else { bail!("`<<` merges only mappings") };
            for (key, value) in source {
                fields.entry(key).or_insert(value);
            }
        }
        Ok(fields.into())
    }

    fn note_line(&mut self, path: &str) {
        if path.len() < MAX_PATH_BYTES {
            self.lines.entry(path.to_owned()).or_insert(self.line);
        }
    }

    fn count_copy(&mut self, bytes: usize) -> anyhow::Result<()> {
        self.copied_bytes += bytes;
        ensure!(
            self.copied_bytes <= MAX_COPIED_BYTES,
            "its aliases come to over {} MiB",
            MAX_COPIED_BYTES >> 20
        );
        Ok(())
    }
}

/// The path of a child. One that is too long to keep stops growing.
fn below(path: &str, step: &str) -> String {
    let mut path = [path, step].concat();
    path.truncate(path.ceil_char_boundary(MAX_PATH_BYTES));
    path
}

fn is_doubtful(text: &str) -> bool {
    let digits = text.replace('_', "");
    let is_number = text.contains(|it: char| it.is_ascii_digit())
        && (digits.parse::<f64>().is_ok() || digits.starts_with("0x"));
    let is_kept = text.parse::<i32>().is_ok_and(|number| number.to_string() == text);
    (is_number && !is_kept)
        || ["y", "n", "yes", "no", "on", "off", "null"].contains(&&*text.to_ascii_lowercase())
}

fn depth_of(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth_of).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth_of).max().unwrap_or(0),
        _ => 0,
    }
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>, path: &str) -> anyhow::Result<Value> {
    if let Some(tag) = tag {
        ensure!(
            tag.is_yaml_core_schema() && tag.suffix == "str",
            "tags are not read; put text that starts with `!` in quotes"
        );
    }
    // A condition compares text, and `1.10` is not `1.1`.
    let is_compared = path.rsplit_once('[').is_some_and(|(list, _)| list.ends_with(".in"));
    if style != ScalarStyle::Plain || tag.is_some() || (is_compared && !["", "~"].contains(&text)) {
        return Ok(text.into());
    }
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        _ => match serde_json::from_str::<serde_json::Number>(text) {
            Ok(number) if !text.contains(['e', 'E']) && (!number.is_f64() || text.contains('.')) => {
                number.into()
            }
            _ => text.into(),
        },
    })
}
