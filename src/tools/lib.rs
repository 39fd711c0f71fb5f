//! What nilgate's commands do. Each tool takes its options, which are the command's flags, and returns a result.

#![deny(clippy::print_stderr, clippy::print_stdout)]

/// Logs a supervisor's line to standard error. `eprintln!` would panic on a closed pipe, and take Envoy with it.
macro_rules! say {
    ($($text:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr(), $($text)*);
    }};
}

mod database;
pub mod demo;
pub mod drill;
pub mod envoy_config;
pub mod explain;
mod flags;
mod geoip;
mod http;
pub mod ids;
pub mod kubernetes;
pub mod ledger;
pub mod limiter;
mod lists;
pub mod nginx;
mod offline;
pub mod operate;
mod policy_file;
mod process;
mod redis_options;
pub mod replay;
pub mod run;
pub mod wasm;
mod yaml;

use indicatif::ProgressBar;

pub use flags::parse_span;
pub use policy_file::PolicyFile;
pub use process::RelayedStderr;

/// Where a tool sends what cannot wait for its result.
pub trait Output {
    /// Shows text that is part of the result.
    fn print(&self, text: &str) -> anyhow::Result<()>;

    /// Shows a warning or a note, apart from the result.
    fn note(&self, line: &str);

    /// Starts a bar from an `indicatif` template. Dropping the bar clears it.
    fn progress_bar(&self, length: Option<u64>, template: &str) -> anyhow::Result<ProgressBar>;
}
