//! The scripts that Redis runs.

pub mod decide;
pub mod index;

use std::sync::LazyLock;

pub struct Script {
    pub source: String,
    pub hash: String,
}

/// One run of a script. There is at least one key, and all have one [place](super::Place).
pub struct Call {
    pub script: &'static Script,
    pub keys: Vec<String>,
    pub arguments: Vec<Vec<u8>>,
}

/// The files of `meter/`, for the scripts that count. An algorithm goes by the code that it has in key names.
const MODULES: &[(&str, &str)] = &[
    ("sw", include_str!("meter/sliding_window.lua")),
    ("sc", include_str!("meter/sliding_counter.lua")),
    ("fw", include_str!("meter/fixed_window.lua")),
    ("tb", include_str!("meter/token_bucket.lua")),
    ("lb", include_str!("meter/leaky_bucket.lua")),
    ("cc", include_str!("meter/concurrency.lua")),
    ("di", include_str!("meter/distinct.lua")),
    ("log", include_str!("meter/log.lua")),
    ("bucket", include_str!("meter/bucket.lua")),
    ("recent_items", include_str!("meter/recent_items.lua")),
    ("rewind", include_str!("meter/rewind.lua")),
    ("muldiv", include_str!("meter/muldiv.lua")),
];

const LINEAGE: &str = include_str!("lineage.lua");

const NOTES: &str = include_str!("notes.lua");

pub static DECIDE: LazyLock<Script> = LazyLock::new(|| Script::new(&[&meters(), include_str!("decide.lua")]));
pub static REPORT: LazyLock<Script> =
    LazyLock::new(|| Script::new(&[&meters(), NOTES, include_str!("report.lua")]));
pub static RESETS: LazyLock<Script> = LazyLock::new(|| Script::new(&[NOTES, include_str!("resets.lua")]));
pub static LEASE: LazyLock<Script> = LazyLock::new(|| Script::new(&[LINEAGE, include_str!("lease.lua")]));
pub static STREAKS: LazyLock<Script> = LazyLock::new(|| Script::new(&[include_str!("streaks.lua")]));
pub static FEEDS: LazyLock<Script> = LazyLock::new(|| Script::new(&[include_str!("feeds.lua")]));
pub static SEARCH: LazyLock<Script> = LazyLock::new(|| Script::new(&[include_str!("search.lua")]));
pub static SWEEP: LazyLock<Script> = LazyLock::new(|| Script::new(&[include_str!("sweep.lua")]));
pub static INDEX: LazyLock<Script> = LazyLock::new(|| Script::new(&[LINEAGE, include_str!("index.lua")]));
pub static PROBE: LazyLock<Script> = LazyLock::new(|| Script::new(&[LINEAGE, include_str!("probe.lua")]));
pub static STATS: LazyLock<Script> = LazyLock::new(|| Script::new(&[include_str!("stats.lua")]));
pub static READ: LazyLock<Script> = LazyLock::new(|| Script::new(&[include_str!("read.lua")]));
pub static SWAP: LazyLock<Script> = LazyLock::new(|| Script::new(&[include_str!("swap.lua")]));

impl Script {
    fn new(parts: &[&str]) -> Self {
        let source = [include_str!("prelude.lua"), &parts.concat()].concat();
        Self { hash: redis::Script::new(&source).get_hash().into(), source }
    }

    /// The command that runs it, and that command's first argument.
    pub fn invocation(&self, with_source: bool) -> (&'static str, &str) {
        if with_source { ("EVAL", &self.source) } else { ("EVALSHA", &self.hash) }
    }
}

/// The start of a script that counts. Redis runs a script from the top on every call, so only the modules that a call
/// uses are evaluated.
fn meters() -> String {
    let branches = MODULES.iter().map(|(name, body)| format!("if name == '{name}' then\n{body}end\n"));
    let evaluate =
        format!("local function evaluate(name, require, now)\n{}end\n", branches.collect::<String>());
    evaluate + include_str!("meters.lua")
}

/// A time or a position, as the scripts read it.
pub fn six_bytes(number: u64) -> impl Iterator<Item = u8> {
    number.to_be_bytes().into_iter().skip(2)
}
