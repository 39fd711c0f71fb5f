//! The audit log: one JSON object a line. A slow disk or pipe never holds up a verdict.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::Path;

use anyhow::Context;
use nilgate_engine::audit::Event;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

/// Lines beyond this are dropped, and counted.
const MAX_WAITING: usize = 16_384;

pub struct AuditLog(NonBlocking);

impl AuditLog {
    /// Appends to `path`, or writes to standard output. Dropping the guard writes what still waits.
    pub fn open(path: Option<&Path>) -> anyhow::Result<(Self, WorkerGuard)> {
        let target: Box<dyn Write + Send> = match path {
            Some(path) => {
                let file = OpenOptions::new().create(true).append(true).open(path);
                Box::new(file.with_context(|| format!("opening the audit log {}", path.display()))?)
            }
            None => Box::new(io::stdout()),
        };
        let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(MAX_WAITING).finish(target);
        Ok((Self(writer), guard))
    }

    pub fn write(&self, event: &Event) {
        let line = serde_json::to_string(event).unwrap_or_default() + "\n";
        let _ = self.0.clone().write_all(line.as_bytes());
    }

    pub fn dropped(&self) -> usize {
        self.0.error_counter().dropped_lines()
    }
}
