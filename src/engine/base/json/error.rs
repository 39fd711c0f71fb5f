//! Why a policy was refused, in terms of the document.

use std::fmt;

use serde::de::DeserializeOwned;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyError {
    /// Such as `routes[1].limits[0].window`; empty for the whole document.
    pub path: String,
    pub cause: String,
}

pub type Checked<T = ()> = Result<T, PolicyError>;

pub fn fault(path: &str, cause: impl fmt::Display) -> PolicyError {
    PolicyError { path: path.to_owned(), cause: cause.to_string() }
}

pub fn require(holds: bool, path: &str, cause: impl fmt::Display) -> Checked {
    if holds { Ok(()) } else { Err(fault(path, cause)) }
}

pub fn between<T>(value: T, least: T, most: T, path: &str) -> Checked<T>
where
    T: PartialOrd + fmt::Display,
{
    require(least <= value && value <= most, path, format_args!("must be from {least} to {most}"))?;
    Ok(value)
}

/// Lets an error gain its path on the way out of the document.
pub trait Within {
    #[must_use]
    fn within(self, parent: impl fmt::Display) -> Self;
}

impl<T> Within for Checked<T> {
    fn within(self, parent: impl fmt::Display) -> Self {
        self.map_err(|error| fault(&join(&parent.to_string(), &error.path), error.cause))
    }
}

/// Reads a JSON object. An editor may have put a byte order mark before it.
pub fn read_json<T: DeserializeOwned>(text: &str) -> Checked<T> {
    require(
        text.len() <= MAX_POLICY_BYTES,
        "",
        format_args!("too large: the limit is {MAX_POLICY_BYTES} bytes"),
    )?;
    let text = text.trim_start_matches('\u{feff}');
    require(text.trim_start().starts_with('{'), "", "expected a JSON object, which starts with `{`")?;
    let mut reader = serde_json::Deserializer::from_str(text);
    let document = serde_path_to_error::deserialize(&mut reader).map_err(|error| explain(&error))?;
    reader.end().map_err(|error| fault("", error))?;
    Ok(document)
}

/// "; did you mean ...?" where one of `known` is close to `typed`.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let typed: String = typed.to_ascii_lowercase().chars().take(64).collect();
    let nearest =
        known.into_iter().map(|name| (strsim::osa_distance(&typed, &name.to_ascii_lowercase()), name)).min();
    match nearest {
        Some((distance, name)) if distance <= (name.len() / 3).max(2) => format!("; did you mean `{name}`?"),
        _ => String::new(),
    }
}

fn explain(error: &serde_path_to_error::Error<serde_json::Error>) -> PolicyError {
    let message = error.inner().to_string();
    let path = error.path().to_string();
    let path = path.trim_end_matches('?').trim_matches('.');
    // serde puts the offending name first in back quotes, then the names that it knows.
    let mut quoted = message.split('`').skip(1).step_by(2);
    match (message.split(" `").next(), quoted.next()) {
        (Some("missing field" | "duplicate field"), Some(field)) => fault(&join(path, field), &message),
        (Some("unknown field" | "unknown variant"), Some(typed)) => {
            fault(path, format_args!("{message}{}", suggestion(typed, quoted)))
        }
        _ => fault(path, &message),
    }
}

fn join(parent: &str, child: &str) -> String {
    let dot = if parent.is_empty() || child.is_empty() { "" } else { "." };
    format!("{parent}{dot}{child}")
}

impl fmt::Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.as_str() {
            "" => f.write_str(&self.cause),
            path => write!(f, "{path}: {}", self.cause),
        }
    }
}

impl std::error::Error for PolicyError {}

pub const MAX_POLICY_BYTES: usize = 1 << 20;
