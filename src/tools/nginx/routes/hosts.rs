//! The hosts that a server takes, and how two such sets relate.

use std::rc::Rc;

use serde_json::{Value, json};

use super::{Directive, Regex, Report};
use crate::nginx::patterns::HostName;

#[derive(Clone, PartialEq)]
pub enum Hosts {
    /// A list in which each item is a name, or `*.` and a domain.
    Listed(Rc<Vec<String>>),
    Matching(Rc<Regex>),
    Any,
}

/// The order in which nginx tries names. Regular expressions are equal here, so they keep their written order.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precedence {
    Name(HostName),
    Regex,
    Default,
}

impl Hosts {
    /// The names of a `server_name`. Placeholders such as `_` are left out, as no request has them.
    pub fn named_by(directive: &Directive, report: &Report) -> Vec<(Precedence, Self)> {
        let mut all = Vec::new();
        for text in directive.args.iter().filter(|text| !["", "_", "-", "*"].contains(&text.as_str())) {
            let is_name =
                text.trim_matches('*').chars().all(|it| it.is_alphanumeric() || "-_.[]:".contains(it))
                    && text.contains(char::is_alphanumeric)
                    && text.matches('*').count()
                        <= usize::from(text.starts_with("*.") || text.ends_with(".*"));
            match Regex::from_marked(text) {
                Some(Regex { compiled: Err(cause), .. }) => {
                    report.gap(
                        directive,
                        format!("A name is beyond regex-lite ({cause}). List the hosts instead."),
                    );
                }
                Some(regex) => all.push((Precedence::Regex, Self::Matching(regex.into()))),
                None if is_name => {
                    all.extend(
                        HostName::parse(text).into_iter().map(|it| (Precedence::Name(it.clone()), it.into())),
                    );
                }
                None => report.gap(directive, format!("{text:?} is no host's name. Write the name itself.")),
            }
        }
        all
    }

    /// Adds the hosts of `other`, if one `match` can have both. Returns whether it did.
    pub fn absorb(&mut self, other: &Self) -> bool {
        match (self, other) {
            (Self::Any, _) => {}
            (Self::Listed(ours), Self::Listed(theirs)) => {
                drop(Rc::make_mut(ours).splice(..0, theirs.iter().cloned()))
            }
            _ => return false,
        }
        true
    }

    pub fn takes(&self, host: &str) -> bool {
        match self {
            Self::Matching(regex) => regex.finds(host) == Some(true),
            _ => self.overlaps(&Self::Listed(vec![host.to_owned()].into())),
        }
    }

    /// Whether it takes every host that `other` takes. False when in doubt.
    pub fn covers(&self, other: &Self) -> bool {
        *self == Self::Any || self == other
    }

    /// Whether some host is in both. True when in doubt.
    pub fn overlaps(&self, other: &Self) -> bool {
        let fits = |name: &String, pattern: &String| {
            pattern.strip_prefix('*').map_or(name == pattern, |domain| name.ends_with(domain))
        };
        match (self, other) {
            (Self::Listed(ours), Self::Listed(theirs)) => {
                ours.iter().any(|a| theirs.iter().any(|b| fits(a, b) || fits(b, a)))
            }
            _ => true,
        }
    }

    /// The fields of a route's `match`.
    pub fn json(&self) -> Value {
        match self {
            Self::Listed(names) => json!({"hosts": **names}),
            Self::Matching(regex) => json!({"host_regex": regex.text.trim_start_matches("(?i)")}),
            Self::Any => json!({}),
        }
    }

    /// Words for a route's name.
    pub fn words(&self) -> String {
        match self {
            Self::Listed(names) => names.first().cloned().unwrap_or_default(),
            Self::Matching(regex) => regex.words(),
            Self::Any => String::new(),
        }
    }
}

impl From<HostName> for Hosts {
    fn from(name: HostName) -> Self {
        match name {
            HostName::Exact(name) => Self::Listed(vec![name].into()),
            HostName::Suffix(_, domain) => Self::Listed(vec![format!("*{domain}")].into()),
            prefix => Self::Matching(prefix.regex().into()),
        }
    }
}
