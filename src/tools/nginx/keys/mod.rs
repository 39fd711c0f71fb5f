//! Works out what a text with variables comes to: a few cases, each with a condition and the pieces of its value.

mod condition;
mod geo;
mod map;
pub mod networks;
mod parts;
mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use serde_json::json;

pub use self::condition::Condition;
pub use self::parts::Key;
pub use self::source::Source;
use super::config::{Directive, Scope};

const MAX_CASES: usize = 256;
const MAX_PIECES: usize = 64;
const MAX_JOINED: usize = 16;
const MAX_CHAIN: usize = 16;
/// JSON takes two levels for each, and a policy may have 128.
const MAX_CONDITION_DEPTH: usize = 32;
/// The most work for one key, in tests and table lines. Without a bound, maps that feed each other multiply.
const MAX_WORK: usize = 1_000_000;
const WORK_OF_A_LOOK_UP: usize = 100;
/// The directives that define the variable in their first argument.
const SETTERS: [&str; 7] =
    ["set", "js_set", "js_var", "perl_set", "auth_request_set", "set_by_lua", "set_by_lua_block"];

/// The cases of a text, or what could not be followed. Exactly one case holds for each request.
type Cases = Result<Vec<Case>, String>;

/// A part of a value: fixed text, something from the request, or why it cannot be worked out.
#[derive(Clone, PartialEq)]
enum Piece {
    Text(String),
    Source(Source),
    Unknown(String),
}

/// One value of a text, and when the text has it.
struct Case {
    when: Condition,
    pieces: Vec<Piece>,
}

/// The configuration's variables, by name in lower case.
pub struct Variables<'a> {
    definitions: BTreeMap<String, &'a Directive>,
    /// The variables that some server or location sets.
    assigned: BTreeSet<String>,
}

/// Works out the variables of one key in one scope.
pub struct Evaluation<'e, 'a> {
    variables: &'e Variables<'a>,
    scope: &'e Scope<'a>,
    /// The variables being worked out.
    chain: Vec<String>,
    work_left: usize,
    /// Whether the result may differ in another location.
    pub used_scope: bool,
}

impl<'a> Variables<'a> {
    pub fn of(http: &'a Directive) -> Self {
        let named = |directive: &'a Directive| {
            let name = match &*directive.name {
                "map" | "geo" | "split_clients" | "keyval" => {
                    directive.args.iter().rfind(|it| it.starts_with('$'))?
                }
                name if SETTERS.contains(&name) => directive.args.first()?,
                _ => return None,
            };
            Some((name.trim_start_matches('$').to_lowercase(), directive))
        };
        let mut definitions: Vec<_> = http.tree().filter_map(named).collect();
        // Where no `set` runs, any other definition holds.
        definitions.sort_by_key(|(_, directive)| directive.name != "set");
        let assigned =
            definitions.iter().filter(|it| it.1.name.starts_with("set")).map(|it| it.0.clone()).collect();
        Self { definitions: definitions.into_iter().collect(), assigned }
    }

    pub fn within<'e>(&'e self, scope: &'e Scope<'a>) -> Evaluation<'e, 'a> {
        Evaluation { variables: self, scope, chain: Vec::new(), work_left: MAX_WORK, used_scope: false }
    }
}

impl Evaluation<'_, '_> {
    fn text(&mut self, mut rest: &str) -> Cases {
        let mut cases = vec![Case::new(Condition::ALWAYS, [])];
        while !rest.is_empty() {
            let next = match split_variable(rest) {
                Some((name, after)) => {
                    rest = after;
                    self.variable(name)?
                }
                None => {
                    let (text, after) =
                        rest.split_at(rest.find('$').filter(|at| *at > 0).unwrap_or(rest.len()));
                    rest = after;
                    Case::always(Piece::Text(text.to_owned()))
                }
            };
            for start in std::mem::take(&mut cases) {
                for end in &next {
                    let when = Condition::all([start.when.clone(), end.when.clone()]);
                    self.add(&mut cases, Case::new(when, start.pieces.iter().chain(&end.pieces).cloned()))?;
                }
            }
        }
        Ok(cases)
    }

    fn variable(&mut self, name: &str) -> Cases {
        self.spend(WORK_OF_A_LOOK_UP)?;
        if self.chain.len() >= MAX_CHAIN || self.chain.iter().any(|outer| outer == name) {
            return Err(format!("${name} rests on itself, or on a chain of over {MAX_CHAIN} variables"));
        }
        self.chain.push(name.to_owned());
        let outcome = self.definition(name);
        self.chain.pop();
        outcome
    }

    fn definition(&mut self, written: &str) -> Cases {
        let name = &*written.to_lowercase();
        let assigned = self.scope.assignment(name);
        let defined = self.variables.definitions.get(name).copied();
        self.used_scope |= name == "server_name" || self.variables.assigned.contains(name);
        match assigned.or(defined) {
            Some(set) if set.name == "set" => self.text(if assigned.is_some() { set.arg(1) } else { "" }),
            Some(map) if map.name == "map" => self.map(map),
            Some(geo) if geo.name == "geo" => self.geo(geo),
            Some(other) => Err(unknown(other, format_args!("sets ${name}"))),
            // A policy cannot see the version.
            None if name == "request" => self.text("$request_method $request_uri HTTP/1.1"),
            None if name == "server_name" => {
                let first = self.scope.value("server_name").unwrap_or_default();
                Ok(Case::always(Piece::Text(first.trim_start_matches('.').to_lowercase())))
            }
            None => Ok(Case::always(Piece::Source(Source::of_variable(written)?))),
        }
    }

    fn add(&mut self, cases: &mut Vec<Case>, case: Case) -> Result<(), String> {
        let text_bytes = case.pieces.iter().map(|it| if let Piece::Text(text) = it { text.len() } else { 0 });
        self.spend(case.when.size() + text_bytes.sum::<usize>())?;
        if cases.len() > MAX_CASES
            || case.pieces.len() > MAX_PIECES
            || case.when.depth() > MAX_CONDITION_DEPTH
        {
            self.spend(usize::MAX)?;
        }
        match cases.iter_mut().find(|earlier| earlier.pieces == case.pieces) {
            Some(same) => {
                self.spend(same.when.size())?;
                same.when = Condition::any([same.when.clone(), case.when]);
            }
            None if case.when == Condition::NEVER => {}
            None => cases.push(case),
        }
        Ok(())
    }

    fn spend(&mut self, work: usize) -> Result<(), String> {
        self.work_left = self.work_left.saturating_sub(work);
        if self.work_left > 0 { Ok(()) } else { Err("its maps are too large or too intricate".to_owned()) }
    }
}

impl Case {
    fn new(when: Condition, pieces: impl IntoIterator<Item = Piece>) -> Self {
        let mut joined = Vec::new();
        for piece in pieces {
            match (joined.last_mut(), piece) {
                (_, Piece::Text(text)) if text.is_empty() => {}
                (Some(Piece::Text(start)), Piece::Text(end)) => start.push_str(&end),
                (_, piece) => joined.push(piece),
            }
        }
        Self { when, pieces: joined }
    }

    fn always(piece: Piece) -> Vec<Self> {
        vec![Self::new(Condition::ALWAYS, [piece])]
    }

    fn constant(&self) -> Option<&str> {
        match &*self.pieces {
            [] => Some(""),
            [Piece::Text(text)] => Some(text),
            _ => None,
        }
    }

    /// This case's value as one source, for the `map` or `geo` in `table` to test.
    fn source(&self, table: &Directive) -> Result<Source, String> {
        let part = |piece: &Piece| match piece {
            Piece::Text(text) => Ok(json!({"text": text})),
            Piece::Source(source) if source.0.len() == 1 && self.pieces.len() <= MAX_JOINED => {
                Ok(source.json())
            }
            Piece::Source(_) => Err(unknown(table, "tests too many values as one text")),
            Piece::Unknown(cause) => Err(cause.clone()),
        };
        match &*self.pieces {
            [Piece::Source(source)] => Ok(source.clone()),
            pieces => match pieces.iter().map(part).collect::<Result<Vec<_>, _>>()? {
                parts if parts.len() < 2 => Err(unknown(table, "tests no value of the request")),
                parts => Ok(Source(vec![json!({"join": parts})])),
            },
        }
    }
}

fn unknown(directive: &Directive, what: impl Display) -> String {
    format!("`{directive}` ({}) {what}", directive.place())
}

/// The name in `$name` or `${name}` at the start of `text`, and what follows.
fn split_variable(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix('$')?;
    if let Some(braced) = text.strip_prefix('{') {
        return braced.split_once('}');
    }
    let rest = text.trim_start_matches(|letter: char| letter.is_ascii_alphanumeric() || letter == '_');
    Some(text.split_at(text.len() - rest.len()))
}
