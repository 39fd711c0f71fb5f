//! Stands between a server and the reader of its log. One that stalls then loses lines, and holds nothing up.

use std::io::{self, BufRead, BufReader, BufWriter, PipeWriter, Read, Write};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use nilgate_limiter::log_file::LogFile;
use rustix::stdio::dup2_stderr;
use tracing_appender::non_blocking::NonBlockingBuilder;

const MAX_WAITING: usize = 16_384;
/// A longer line waits in pieces.
const MAX_LINE_BYTES: u64 = 4096;
const LAST_WAIT: Duration = Duration::from_secs(2);

/// A queue of lines for one reader. Dropping it gives the reader [`LAST_WAIT`] to take what still waits.
pub struct Relay {
    end: Receiver<()>,
}

/// Standard error, through a relay. It replaces the descriptor, so children's lines stay in order too.
pub struct RelayedStderr {
    real: LogFile,
    _relay: Relay,
}

impl Relay {
    pub fn to(target: impl Write + Send + 'static) -> io::Result<(Self, PipeWriter)> {
        let target = BufWriter::new(target);
        let (mut queue, guard) =
            NonBlockingBuilder::default().buffered_lines_limit(MAX_WAITING).finish(target);
        let (reader, writer) = io::pipe()?;
        let (ended, end) = mpsc::channel();
        std::thread::spawn(move || {
            let mut reader = BufReader::new(reader);
            let mut line = Vec::new();
            while let Ok(1..) = reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line) {
                let _ = queue.write_all(&line);
                line.clear();
            }
            // On this thread, as it can block for as long as the reader stalls.
            drop(guard);
            ended.send(())
        });
        Ok((Self { end }, writer))
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let _ = self.end.recv_timeout(LAST_WAIT);
    }
}

impl RelayedStderr {
    pub fn start() -> io::Result<Self> {
        let real = LogFile::behind(io::stderr())?;
        let (relay, pipe) = Relay::to(real.clone())?;
        dup2_stderr(pipe)?;
        Ok(Self { real, _relay: relay })
    }
}

impl Drop for RelayedStderr {
    fn drop(&mut self) {
        if let Ok(real) = self.real.descriptor() {
            let _ = dup2_stderr(real);
        }
    }
}
