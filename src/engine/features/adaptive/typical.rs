//! What an ordinary client uses in a window, from a sample of clients.

use serde::{Deserialize, Serialize};

use crate::protocol::ClientUsage;

/// A client that uses more than this many times the median is not ordinary.
const ORDINARY: u64 = 10;
/// The clients, and the windows, that must be seen before the mean is trusted.
const FEWEST_CLIENTS: u32 = 200;
const FEWEST_WINDOWS: u32 = 5;
/// The number of clients over which older ones fade.
const MEMORY: u32 = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Typical {
    clients: u32,
    windows: u32,
    mean: f64,
}

impl Typical {
    pub fn mean(&self) -> Option<f64> {
        if self.clients >= FEWEST_CLIENTS && self.windows >= FEWEST_WINDOWS { Some(self.mean) } else { None }
    }

    pub fn learn(&mut self, clients: &ClientUsage) {
        let mut uses: Vec<u64> = clients.0.values().map(|used| u64::from(*used)).collect();
        uses.sort_unstable();
        let Some(median) = uses.get(uses.len().saturating_sub(1) / 2) else { return };
        // The known mean bounds it too, for a window in which most clients are the attacker's.
        let usual = self.mean().map_or(*median, |mean| mean.ceil() as u64);
        for used in uses.iter().filter(|used| **used <= ORDINARY * usual.max(1)) {
            self.clients = self.clients.min(MEMORY - 1) + 1;
            self.mean += (*used as f64 - self.mean) / f64::from(self.clients);
        }
        self.windows = self.windows.saturating_add(1);
    }
}
