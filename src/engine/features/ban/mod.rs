//! The `ban` gates: who is shut out now, and who has earned it.

mod bans;
mod table;

pub(crate) use self::bans::{BanCandidate, Bans, NewBan};
