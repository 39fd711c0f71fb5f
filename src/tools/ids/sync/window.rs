//! The rows that a round reads: all that may have been committed since the last one.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::serial_window::SerialWindow;
use super::time_window::TimeWindow;

pub enum Window {
    Serial(SerialWindow),
    Time(Box<TimeWindow>),
}

/// How high a column had grown at different times. A row that is still to be committed lies above any mark that is
/// `--lag` old.
pub struct Marks<T>(VecDeque<(Instant, T)>);

impl<T> Default for Marks<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Marks<T> {
    pub fn add(&mut self, mark: T) {
        self.0.push_back((Instant::now(), mark));
    }

    /// Takes the latest mark that was `lag` old when a round `began`, and drops those before it.
    pub fn take_aged(&mut self, began: Instant, lag: Duration) -> Option<T> {
        let aged = self.0.partition_point(|(at, _)| *at + lag <= began);
        self.0.drain(..aged).next_back().map(|(_, mark)| mark)
    }
}
