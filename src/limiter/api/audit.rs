//! The audit log: one JSON object a line. A slow disk or pipe never holds up a verdict.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Context;
use nilgate_engine::protocol::AuditEvent;
use tracing::warn;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

use crate::log_file::LogFile;

/// The most lines that wait to be written. Further ones are dropped, and counted.
const MAX_WAITING: usize = 16_384;

pub struct AuditLog {
    queue: NonBlocking,
    failures: Arc<AtomicUsize>,
}

/// A writer that counts its failures, which the queue's thread would ignore.
struct Watched {
    target: Box<dyn Write + Send>,
    failures: Arc<AtomicUsize>,
}

impl AuditLog {
    /// Appends to `path`, or writes to standard output. Dropping the guard writes what still waits.
    pub fn open(path: Option<&Path>) -> anyhow::Result<(Self, WorkerGuard)> {
        let target: Box<dyn Write + Send> = match path {
            Some(path) => {
                let file = LogFile::append_to(path);
                Box::new(file.with_context(|| format!("opening the audit log {}", path.display()))?)
            }
            None => Box::new(io::stdout()),
        };
        let failures = Arc::new(AtomicUsize::new(0));
        let watched = Watched { target, failures: failures.clone() };
        let (queue, guard) = NonBlockingBuilder::default().buffered_lines_limit(MAX_WAITING).finish(watched);
        Ok((Self { queue, failures }, guard))
    }

    pub fn write(&self, event: &AuditEvent) {
        let line = serde_json::to_string(event).unwrap_or_default() + "\n";
        let _ = self.queue.clone().write_all(line.as_bytes());
    }

    pub fn dropped(&self) -> usize {
        self.queue.error_counter().dropped_lines() + self.failures.load(Ordering::Relaxed)
    }
}

impl Write for Watched {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if let Err(error) = self.target.write_all(line)
            && self.failures.fetch_add(1, Ordering::Relaxed) == 0
        {
            warn!("cannot write the audit log: {error}");
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.target.flush()
    }
}
