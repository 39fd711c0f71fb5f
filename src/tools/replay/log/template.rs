//! A format of text lines, written as for nginx's `log_format` or for Envoy's access log.

use anyhow::{Context, bail, ensure};
use percent_encoding::percent_decode;

use super::field::{Field, Values, unescape};

const MAX_VARIABLES: usize = 256;

#[derive(Clone)]
pub struct Template {
    opening: String,
    parts: Vec<Part>,
    /// Whether values have escapes. nginx escapes what a client sent, and Envoy's text format does not.
    is_escaped: bool,
}

/// A variable, and the text that follows it.
#[derive(Clone)]
struct Part {
    field: Option<Field>,
    /// How many spaces its value always holds.
    spaces: usize,
    /// Whether its value is percent-encoded.
    is_encoded: bool,
    closing: String,
}

impl Template {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let text = text.trim().trim_end_matches("\\n").replace("\\t", "\t");
        // Two common runs of variables have nothing between them, so each is read as one variable.
        let text = text.replace("$uri$is_args$args", "$request_uri").replace("$host$request_uri", "$url");
        let is_nginx = text.contains('$');
        let mark = if is_nginx { '$' } else { '%' };
        let (opening, mut rest) = text.split_at(text.find(mark).unwrap_or(text.len()));
        let mut parts = Vec::new();
        while let Some(start) = rest.strip_prefix(mark) {
            ensure!(parts.len() < MAX_VARIABLES, "more than {MAX_VARIABLES} variables");
            let read = if is_nginx { variable(start) } else { operator(start) };
            let (part, after) = read.with_context(|| format!("no variable can be read at {rest:?}"))?;
            let (closing, after) = after.split_at(after.find(mark).unwrap_or(after.len()));
            rest = after;
            if closing.is_empty() && !rest.is_empty() {
                bail!("nothing parts two variables before {rest:?}; write one name for both");
            }
            parts.push(Part { closing: closing.into(), ..part });
        }
        Ok(Self { opening: opening.into(), parts, is_escaped: is_nginx })
    }

    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        self.parts.iter().filter_map(|part| part.field.as_ref())
    }

    /// Whether it is one variable and nothing else.
    pub fn is_bare(&self) -> bool {
        self.opening.is_empty() && matches!(&self.parts[..], [only] if only.closing.is_empty())
    }

    /// Reads a line into `values`. Text after the format is ignored, and the last value may be cut short.
    pub fn read<'a>(&'a self, line: &'a [u8], values: &mut Values<'a>) -> Option<()> {
        // An empty opening is skipped, because comparing with it costs measurable time.
        let mut rest =
            if self.opening.is_empty() { line } else { line.strip_prefix(self.opening.as_bytes())? };
        for (index, part) in self.parts.iter().enumerate() {
            let is_last = index + 1 == self.parts.len();
            let end = match part.end(rest, self.is_escaped) {
                Some(end) => end,
                None if is_last => rest.len(),
                None => return None,
            };
            if let Some(field) = &part.field {
                let value = &rest[..end];
                values.set(
                    field,
                    if part.is_encoded {
                        percent_decode(value).into()
                    } else if self.is_escaped {
                        unescape(value)
                    } else {
                        value.into()
                    },
                );
            }
            rest = rest.get(end + part.closing.len()..).unwrap_or_default();
        }
        Some(())
    }
}

impl Part {
    /// Where its value ends in `text`.
    fn end(&self, text: &[u8], is_escaped: bool) -> Option<usize> {
        let closing = self.closing.as_bytes();
        let first = *closing.first()?;
        let mut at = 0;
        let mut spaces = if first == b' ' { self.spaces } else { 0 };
        loop {
            at += memchr::memchr2(first, if is_escaped { b'\\' } else { first }, text.get(at..)?)?;
            // A list such as X-Forwarded-For has a space after each comma.
            let is_in_list = first == b' ' && text[..at].ends_with(b",");
            if text[at] != first {
                at += 1;
            } else if spaces > 0 {
                spaces -= 1;
            } else if text[at..].starts_with(closing) && !is_in_list {
                return Some(at);
            }
            at += 1;
        }
    }
}

/// Reads `name` or `{name}`.
fn variable(text: &str) -> Option<(Part, &str)> {
    let (name, rest) = match text.strip_prefix('{') {
        Some(braced) => braced.split_once('}')?,
        None => split_name(text),
    };
    if name.is_empty() {
        return None;
    }
    let spaces = match name {
        "time_local" => 1,
        "request" => 2,
        _ => 0,
    };
    let plain_name = name.strip_prefix("encoded_");
    let field = Field::named(plain_name.unwrap_or(name));
    Some((Part { field, spaces, is_encoded: plain_name.is_some(), closing: String::new() }, rest))
}

/// Reads `COMMAND(argument):length%`, where only the command is required.
fn operator(text: &str) -> Option<(Part, &str)> {
    let (command, rest) = split_name(text);
    if command.is_empty() {
        return None;
    }
    let (argument, rest) = match rest.strip_prefix('(') {
        Some(inner) => inner.split_once(')')?,
        None => ("", rest),
    };
    let rest = rest.trim_start_matches(|c: char| c == ':' || c.is_ascii_digit()).strip_prefix('%')?;
    let spaces = if command.starts_with("START_TIME") { argument.matches(' ').count() } else { 0 };
    let part = Part {
        field: Field::of_operator(command, argument),
        spaces,
        is_encoded: false,
        closing: String::new(),
    };
    Some((part, rest))
}

fn split_name(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len()))
}
