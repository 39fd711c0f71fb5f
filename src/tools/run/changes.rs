//! Notices when a file's text changes, whether it is rewritten, renamed over, or reached by a new link.

use std::path::PathBuf;
use std::time::Duration;

use crate::policy_file;

const POLL: Duration = Duration::from_millis(100);

/// The text, or why it cannot be read.
type Reading = Result<String, String>;

pub struct Changes {
    path: PathBuf,
    reported: Reading,
}

impl Changes {
    pub fn since(path: PathBuf, text: String) -> Self {
        Self { path, reported: Ok(text) }
    }

    /// Waits for new text. A change counts once two readings agree, because an editor's save is not one step.
    pub async fn next(&mut self) -> anyhow::Result<String> {
        let mut previous = None;
        loop {
            tokio::time::sleep(POLL).await;
            let reading = policy_file::read(&self.path).map_err(|error| format!("{error:#}"));
            if reading != self.reported && previous.as_ref() == Some(&reading) {
                self.reported.clone_from(&reading);
                return reading.map_err(anyhow::Error::msg);
            }
            previous = Some(reading);
        }
    }
}
