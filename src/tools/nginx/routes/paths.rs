//! The paths that a location takes, and how two such sets relate.

use std::rc::Rc;

use nilgate_engine::base::path::PathReading;
use serde_json::{Value, json};

use super::Directive;
use crate::nginx::patterns::Regex;

#[derive(Clone, PartialEq)]
pub enum Paths {
    Exact(String),
    /// The paths that start with the text, and in which each pattern is found.
    Under(String, Vec<Rc<Regex>>),
}

impl Paths {
    pub fn all() -> Self {
        Self::Under("/".to_owned(), Vec::new())
    }

    pub fn rewritten_by(rewrite: &Directive) -> Self {
        Self::Under("/".to_owned(), vec![Regex::from_pcre(rewrite.arg(0), false).into()])
    }

    pub fn regexes(&self) -> &[Rc<Regex>] {
        match self {
            Self::Exact(_) => &[],
            Self::Under(_, regexes) => regexes,
        }
    }

    /// The paths that are in both; `None` if there surely are none.
    pub fn and(&self, other: &Self) -> Option<Self> {
        if !self.overlaps(other) {
            return None;
        }
        Some(match (self, other) {
            (Self::Under(a, ours), Self::Under(b, theirs)) => {
                let more = theirs.iter().filter(|regex| !ours.contains(regex));
                Self::Under(a.max(b).clone(), ours.iter().chain(more).cloned().collect())
            }
            (Self::Exact(_), _) => self.clone(),
            (_, Self::Exact(_)) => other.clone(),
        })
    }

    /// Whether it takes every path that `other` takes. False when in doubt.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (_, Self::Exact(path)) => self.takes(path) == Some(true),
            (Self::Exact(_), _) => false,
            (Self::Under(prefix, ours), Self::Under(_, theirs)) => {
                ours.iter().all(|regex| theirs.contains(regex)) && other.start().starts_with(prefix)
            }
        }
    }

    /// Whether some path is in both. True when in doubt.
    pub fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Exact(path), paths) | (paths, Self::Exact(path)) => paths.takes(path) != Some(false),
            _ => self.start().starts_with(other.start()) || other.start().starts_with(self.start()),
        }
    }

    /// The fields of a route's `match`.
    pub fn json(&self) -> Value {
        match self {
            _ if *self == Self::all() => json!({"prefix": "/"}),
            Self::Exact(path) if is_plain(path) => json!({"path": path, "strict": true}),
            Self::Exact(path) => json!({"regex": format!("^{}$", regex_lite::escape(path)), "strict": true}),
            Self::Under(prefix, regexes) if regexes.is_empty() && is_plain(prefix) => {
                json!({"prefix": prefix, "strict": true})
            }
            Self::Under(prefix, regexes) => {
                let is_implied = prefix == "/" || regexes.iter().any(|regex| regex.start.starts_with(prefix));
                let mut all = Vec::new();
                if !is_implied {
                    all.push(format!("^{}", regex_lite::escape(prefix)));
                }
                all.extend(regexes.iter().map(|it| it.text.clone()));
                json!({"regex": if let [only] = &*all { json!(only) } else { json!(all) }, "strict": true})
            }
        }
    }

    /// Words for a route's name.
    pub fn words(&self) -> String {
        let (Self::Exact(text) | Self::Under(text, _)) = self;
        self.regexes().iter().fold(text.clone(), |words, it| words + " " + &it.words())
    }

    fn start(&self) -> &str {
        let (Self::Exact(text) | Self::Under(text, _)) = self;
        self.regexes()
            .iter()
            .map(|regex| &*regex.start)
            .fold(text, |a, b| if b.len() > a.len() { b } else { a })
    }

    fn takes(&self, path: &str) -> Option<bool> {
        match self {
            Self::Exact(exact) => Some(exact == path),
            Self::Under(..) if !path.starts_with(self.start()) => Some(false),
            Self::Under(_, regexes) => regexes
                .iter()
                .map(|regex| regex.finds(path))
                .find(|it| *it != Some(true))
                .unwrap_or(Some(true)),
        }
    }
}

/// Whether a route's `path` and `prefix` would take this text as it is. They would read `/.` as `/`, for example.
fn is_plain(path: &str) -> bool {
    !path.contains(['{', '}', '*', '?', '#']) && !path.contains("//") && !path.contains("/:") && {
        let reading = PathReading::as_nginx(path.as_bytes());
        reading.text().trim_end_matches('/') == path.trim_end_matches('/')
    }
}
