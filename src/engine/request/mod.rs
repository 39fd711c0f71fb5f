//! Reads a request: its values, and the conditions, costs and matches that rest on them.

mod condition;
mod cost;
mod matcher;
mod schedule;
mod source;

pub(crate) use self::condition::Condition;
pub use self::cost::Cost;
pub(crate) use self::matcher::{Candidate, Captures, Match, MatchDocument, PathFit, Suffixes};
pub(crate) use self::schedule::zone;
pub use self::source::{Alternative, Lists, Source, SourceKind, Value};
pub(crate) use self::source::{JWT_METADATA, MAX_COOKIE_COPIES, ReadSettings, Reader};
