//! The policy's conditions, kept as simple as they can be while they are put together.

use std::collections::HashSet;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::Source;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Box<Condition>),
    Present(Source),
    /// The value is one of these texts. Case is ignored, as in a `map`.
    In(Source, Vec<String>),
    Regex(Source, String),
    Cidr(Source, Vec<IpNet>),
}

impl Condition {
    pub const ALWAYS: Self = Self::All(Vec::new());
    pub const NEVER: Self = Self::Any(Vec::new());

    pub fn present(source: &Source) -> Self {
        if source.can_be_missing() { Self::Present(source.clone()) } else { Self::ALWAYS }
    }

    /// The condition that `source` is one of `texts`. An empty text stands for a missing value.
    pub fn one_of<'a>(source: &Source, texts: impl IntoIterator<Item = &'a str>) -> Self {
        Self::any(texts.into_iter().map(|text| match text {
            "" => !Self::present(source),
            _ if source.is("method") => Self::In(source.clone(), vec![text.to_ascii_uppercase()]),
            _ => Self::In(source.clone(), vec![text.to_owned()]),
        }))
    }

    pub fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        !Self::any(parts.into_iter().map(|part| !part))
    }

    pub fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut kept = Vec::new();
        let mut seen = HashSet::new();
        for part in parts.into_iter().flat_map(|it| if let Self::Any(inner) = it { inner } else { vec![it] })
        {
            if part == Self::ALWAYS || seen.contains(&!part.clone()) {
                return Self::ALWAYS;
            }
            if seen.insert(part.clone()) {
                match (kept.last_mut(), part) {
                    (Some(Self::In(a, listed)), Self::In(b, more)) if *a == b => listed.extend(more),
                    (Some(Self::Cidr(a, listed)), Self::Cidr(b, more)) if *a == b => listed.extend(more),
                    (_, part) => kept.push(part),
                }
            }
        }
        <[Self; 1]>::try_from(kept).map_or_else(Self::Any, |[only]| only)
    }

    /// The number of its tests and listed values.
    pub fn size(&self) -> usize {
        match self {
            Self::All(parts) | Self::Any(parts) => 1 + parts.iter().map(Self::size).sum::<usize>(),
            Self::Not(part) => part.size(),
            Self::In(_, listed) => listed.len(),
            Self::Cidr(_, listed) => listed.len(),
            Self::Present(_) | Self::Regex(..) => 1,
        }
    }

    pub fn depth(&self) -> usize {
        match self {
            Self::All(parts) | Self::Any(parts) => 1 + parts.iter().map(Self::depth).max().unwrap_or(0),
            _ => 0,
        }
    }

    pub fn json(&self) -> Value {
        match self {
            Self::All(parts) => json!({"all": Value::from_iter(parts.iter().map(Self::json))}),
            Self::Any(parts) => json!({"any": Value::from_iter(parts.iter().map(Self::json))}),
            Self::Not(part) => match &**part {
                Self::Present(source) => json!({"from": source.json(), "present": false}),
                part => json!({"not": part.json()}),
            },
            Self::Present(source) => json!({"from": source.json(), "present": true}),
            Self::In(source, listed) => {
                let has_case = !["method", "host", "ip"].iter().any(|name| source.is(name))
                    && listed.iter().any(|text| text.contains(char::is_alphabetic));
                json!({"from": if has_case { source.lowercase_json() } else { source.json() }, "in": listed})
            }
            Self::Regex(source, regex) => json!({"from": source.json(), "regex": regex}),
            Self::Cidr(source, networks) => {
                let text = |it: &IpNet| {
                    if it.prefix_len() == it.max_prefix_len() {
                        it.addr().to_string()
                    } else {
                        it.to_string()
                    }
                };
                json!({"from": source.json(), "cidr": Value::from_iter(networks.iter().map(text))})
            }
        }
    }
}

impl std::ops::Not for Condition {
    type Output = Self;

    fn not(self) -> Self {
        let each = |parts: Vec<Self>| parts.into_iter().map(Self::not).collect();
        match self {
            Self::All(parts) => Self::Any(each(parts)),
            Self::Any(parts) => Self::All(each(parts)),
            Self::Not(part) => *part,
            test => Self::Not(Box::new(test)),
        }
    }
}
