//! What the host does for the console's statistics. With no limiter there are none.

use super::Edge;
use crate::base::{StreamId, Time};

impl Edge {
    /// How the console lists this Envoy.
    pub fn name_envoy(&mut self, name: &str) {
        if let Some(stats) = &mut self.stats {
            stats.name_envoy(name);
        }
    }

    /// Whether the request is one of the few whose response [`Self::on_timed`] should hear of.
    pub fn times(&self, stream: StreamId) -> bool {
        self.stats.as_ref().is_some_and(|stats| stats.times(stream))
    }

    /// `status` is `None` if no response came.
    pub fn on_timed(&mut self, stream: StreamId, status: Option<u16>, now: Time) {
        if let Some(stats) = &mut self.stats {
            stats.stop_timing(stream, status, now);
        }
    }

    /// The last call, once a reload has replaced this policy.
    pub fn retire(&mut self) {
        self.report_held_bytes();
        if let Some(stats) = &mut self.stats {
            stats.bequeath(&mut self.telemetry);
        }
    }
}
