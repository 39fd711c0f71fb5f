//! What a log tells of each request, which decides the gates that it can feed.

use std::collections::BTreeSet;

use super::entry::LogEntry;
use super::field::{Field, Slot};
use super::format::Format;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fact {
    Method,
    Host,
    Query,
    Status,
    Duration,
    /// Times with parts of a second.
    ExactTime,
    /// Times that say their zone.
    Zone,
    /// These two come from `--geoip`.
    Country,
    Asn,
    Header(String),
    Cookie(String),
}

pub type Facts = BTreeSet<Fact>;

/// What a log in `format` tells. `sample` shows what the names of fields do not, such as a host inside a URL.
pub fn facts(format: &Format, sample: &[LogEntry]) -> Facts {
    let count = |holds: fn(&LogEntry) -> bool| sample.iter().filter(|entry| holds(entry)).count();
    let has_query = count(|entry| entry.request().target().contains(&b'?')) > 0;
    let has_host = 2 * count(|entry| !entry.request().authority().is_empty()) > sample.len();
    let told = [
        (Fact::Method, format.has_any(&[Slot::RequestLine, Slot::Method])),
        (Fact::Host, has_host || format.has_any(&[Slot::Host, Slot::ServerName])),
        (Fact::Query, has_query || format.has_any(&[Slot::RequestLine, Slot::Target, Slot::Query])),
        (Fact::Status, format.has_any(&[Slot::Status])),
        (Fact::Duration, format.has_any(&[Slot::Milliseconds, Slot::Seconds])),
        (Fact::Zone, count(|entry| !entry.has_zone) == 0),
        (Fact::ExactTime, count(|entry| entry.has_exact_time) > 0),
    ];
    let mut facts = Facts::new();
    for (fact, is_told) in told {
        if is_told {
            facts.insert(fact);
        }
    }
    facts.extend(format.fields().into_iter().filter_map(|field| match field {
        Field::Own(_) => None,
        Field::Header(name) => Some(Fact::Header(name.clone())),
        Field::Cookie(name) => Some(Fact::Cookie(name.clone())),
    }));
    facts
}
