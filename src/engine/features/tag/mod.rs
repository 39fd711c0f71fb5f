//! The `tag` gate: follows clients' empty results, and tags those that keep getting them.

mod cookie;
mod gate;
mod streak;
mod streak_table;
mod tag_table;
mod tagger;
mod throttle;

pub(crate) use self::streak::Streak;
pub(crate) use self::streak_table::MergedStreak;
pub(crate) use self::tagger::{ClientKeys, KnownClient, Tagger, Visit};
pub(crate) use self::throttle::{Throttle, Turn, TurnHolder};
