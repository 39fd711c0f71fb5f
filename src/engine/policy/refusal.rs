//! A site's own page and JSON body for refusals.

use serde::Deserialize;
use serde_json::Value;

use crate::base::{Checked, OrFalse, Within, fault, require, suggestion};

/// Every refusal carries the whole body, so a flood multiplies it.
const MAX_BODY_BYTES: usize = 32 << 10;
const VARIABLES: [(&str, Variable); 9] = [
    ("status", Variable::Status),
    ("title", Variable::Title),
    ("detail", Variable::Detail),
    ("reason", Variable::Reason),
    ("gate", Variable::Gate),
    ("retry_after", Variable::RetryAfter),
    ("until", Variable::Until),
    ("reference", Variable::Reference),
    ("language", Variable::Language),
];

/// In both, `{{NAME}}` stands for status, title, detail, reason, gate, retry_after, until, reference or language.
#[derive(Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Refusal"))]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct RefusalDocument {
    /// The page for a browser's navigation; `false` gives browsers the JSON.
    page: Option<OrFalse<String>>,
    /// The body for every other request.
    json: Option<Value>,
}

#[derive(Default)]
pub struct RefusalBodies {
    /// `Some(None)` turns pages off.
    pub page: Option<Option<Template>>,
    /// The JSON as text. Its variables are all inside strings.
    pub json: Option<Template>,
}

/// Text, each piece of it followed by a variable.
pub struct Template {
    pub pieces: Vec<(String, Variable)>,
    pub end: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Variable {
    Status,
    Title,
    Detail,
    Reason,
    Gate,
    RetryAfter,
    Until,
    Reference,
    Language,
    /// These two stand alone in a JSON string, and take its place as numbers.
    StatusNumber,
    RetryAfterNumber,
}

impl RefusalDocument {
    pub fn compile(self) -> Checked<RefusalBodies> {
        let mut bodies = RefusalBodies::default();
        if let Some(page) = self.page {
            bodies.page = Some(page.0.as_deref().map(Template::parse).transpose().within("page")?);
        }
        if let Some(json) = self.json {
            require(json.is_object() || json.is_array(), "json", "must be an object or a list")?;
            bodies.json = Some(Template::parse(&format!("{json}\n")).within("json")?.with_numbers());
        }
        Ok(bodies)
    }
}

impl Template {
    fn parse(text: &str) -> Checked<Self> {
        require(text.len() <= MAX_BODY_BYTES, "", format_args!("is longer than {MAX_BODY_BYTES} bytes"))?;
        let mut pieces = Vec::new();
        let mut start = 0;
        for (at, _) in text.match_indices("{{") {
            let rest = &text[at + 2..];
            let inner =
                &rest[..rest.find(|it: char| !it.is_ascii_alphabetic() && !"_ ".contains(it)).unwrap_or(0)];
            // Styles and scripts have double braces of their own.
            if inner.trim().is_empty() || !rest[inner.len()..].starts_with("}}") {
                continue;
            }
            let name = inner.trim();
            let Some((_, variable)) = VARIABLES.iter().find(|(known, _)| *known == name) else {
                let advice = suggestion(name, VARIABLES.map(|(known, _)| known));
                return Err(fault("", format_args!("`{{{{{name}}}}}` is not a value of a refusal{advice}")));
            };
            pieces.push((text[start..at].to_owned(), *variable));
            start = at + inner.len() + 4;
        }
        Ok(Self { pieces, end: text[start..].to_owned() })
    }

    /// Takes the quotes from round each number that is a whole value.
    fn with_numbers(mut self) -> Self {
        for at in 0..self.pieces.len() {
            let (before, later) = self.pieces.split_at_mut(at + 1);
            let (before, variable) = &mut before[at];
            let after = later.first_mut().map_or(&mut self.end, |(text, _)| text);
            let number = match variable {
                Variable::Status => Variable::StatusNumber,
                Variable::RetryAfter => Variable::RetryAfterNumber,
                _ => continue,
            };
            let opens = before.ends_with('"') && !before.ends_with("\\\"");
            if opens && after.starts_with('"') && !after.starts_with("\":") {
                before.pop();
                after.remove(0);
                *variable = number;
            }
        }
        self
    }
}
