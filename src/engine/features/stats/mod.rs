//! What a worker tells the console. A request pays a few additions for it; the rest happens once a second.

mod reporter;
mod sketch;
mod stopwatch;
mod top_clients;
mod top_groups;

pub(crate) use self::reporter::StatsReporter;
