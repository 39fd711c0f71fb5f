//! The `tag` gate: follows clients' empty results, and tags those that keep getting them.

mod client;
mod cookie;
mod gate;
mod streak;
mod streak_table;
mod tag_table;
mod tagger;
mod throttle;
mod turn_table;

pub(crate) use self::client::{KnownClient, Visit};
pub(crate) use self::gate::check_tags;
pub(crate) use self::tagger::{Tagger, publish_streak_end};
pub(crate) use self::throttle::{Admission, Throttle, Ticket};
