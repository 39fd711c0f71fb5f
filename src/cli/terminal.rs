//! Standard output, standard error and progress bars.

use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use nilgate_tools::Output;
use serde::Serialize;

/// The tools' output, on this process's own streams.
pub struct Terminal;

impl Output for Terminal {
    fn print(&self, text: &str) -> anyhow::Result<()> {
        print(text)
    }

    fn note(&self, line: &str) {
        note(line);
    }

    /// The bar shows only where standard error is a terminal.
    fn progress_bar(&self, length: Option<u64>, template: &str) -> anyhow::Result<ProgressBar> {
        let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
        Ok(bar.with_style(ProgressStyle::with_template(template)?).with_finish(ProgressFinish::AndClear))
    }
}

/// Writes to standard output. `print!` would panic when a reader such as `head` has had enough.
pub fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => Ok(outcome?),
    }
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print(&(serde_json::to_string_pretty(value)? + "\n"))
}

/// Writes a line to standard error. `eprintln!` would panic on a full disk or a closed pipe.
pub fn note(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

pub fn log_to_stderr(level: tracing::Level) {
    // The logger would report a failed write with `eprintln!`.
    let logger = tracing_subscriber::fmt().log_internal_errors(false).with_writer(io::stderr);
    let _ = logger.with_target(false).with_max_level(level).try_init();
}
