//! Named lists of networks, and where each comes from.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use super::context::CompileContext;
use super::{PlannedGate, Policy};
use crate::base::{Checked, Mode, Name, Networks, Span, Within, fault, require, suggestion};
use crate::request::{Condition, Lists};

const MAX_LISTS: usize = 64;
const DEFAULT_EVERY: Span = Span::seconds(3600);
const LONGEST_EVERY: Span = Span::seconds(30 * 86_400);

/// One of `file`, `url` and `cidr`.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "NamedList"))]
#[serde(deny_unknown_fields, expecting = "a list object")]
pub struct ListDocument {
    /// A path, from the policy's folder.
    file: Option<String>,
    url: Option<String>,
    /// How often `url` is fetched; 1h by default.
    every: Option<Span>,
    cidr: Option<Networks>,
}

#[derive(Clone, PartialEq)]
pub enum ListSource {
    Policy,
    File(String),
    Url { url: String, every: Span },
}

pub type ListSources = BTreeMap<Arc<str>, ListSource>;

/// Returns each list's source, and the lists that the policy itself holds.
pub fn compile(documents: BTreeMap<String, ListDocument>) -> Checked<(ListSources, Lists)> {
    require(documents.len() <= MAX_LISTS, "", format_args!("more than {MAX_LISTS}"))?;
    let mut sources = ListSources::new();
    let mut lists = Lists::new();
    for (name, document) in documents {
        let Name(name) = Name::try_from(name).map_err(|cause| fault("", cause))?;
        sources.insert(name.clone(), document.source().within(&name)?);
        lists.extend(document.cidr.map(|networks| (name, networks)));
    }
    Ok((sources, lists))
}

impl ListDocument {
    fn source(&self) -> Checked<ListSource> {
        require(
            self.every.is_none() || self.url.is_some(),
            "every",
            "is for a `url`; a file is read when it changes",
        )?;
        match (&self.file, &self.url, &self.cidr) {
            (Some(path), None, None) => Ok(ListSource::File(path.clone())),
            (None, Some(url), None) => {
                require(
                    url.starts_with("https://") || url.starts_with("http://"),
                    "url",
                    "must start with https:// or http://",
                )?;
                let every = self.every.unwrap_or(DEFAULT_EVERY);
                every.up_to(LONGEST_EVERY, "every")?;
                require(every >= Span::seconds(1), "every", "must be at least 1s")?;
                Ok(ListSource::Url { url: url.clone(), every })
            }
            (None, None, Some(_)) => Ok(ListSource::Policy),
            _ => Err(fault("", "give exactly one of `file`, `url` and `cidr`")),
        }
    }
}

impl Policy {
    /// Whether a rule stops all who are not on this list, and so would let everybody in without it.
    pub fn admits_only(&self, list: &str) -> bool {
        self.declared_gates().any(|(_, planned)| match planned {
            PlannedGate::Rule(rule) if rule.gate.mode == Mode::Enforce && rule.gate.action.stops() => {
                matches!(&rule.when, Condition::Not(listed) if listed.lists().contains(&list))
            }
            _ => false,
        })
    }
}

impl Condition {
    /// Fails if it reads a value or a list that it cannot have.
    pub(super) fn check(&self, context: CompileContext<'_>) -> Checked {
        for source in self.sources() {
            source.check(context.route)?;
        }
        match self.lists().into_iter().find(|name| !context.lists.contains_key(*name)) {
            Some(name) => {
                let advice = suggestion(name, context.lists.keys().map(|known| &**known));
                Err(fault("", format_args!("`lists` has no `{name}`{advice}")))
            }
            None => Ok(()),
        }
    }
}
