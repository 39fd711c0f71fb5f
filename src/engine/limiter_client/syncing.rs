//! Sends the outbox to the limiter, and reads the feeds in the same call.

use std::time::Duration;

use super::callout::{CallId, Callout};
use super::{LimiterClient, NoVerdict, TIMED_OUT, parse};
use crate::base::{IDLE_TICK_MS, Time};
use crate::protocol::{GRACE_MS, SYNC_PATH, SyncRequest, SyncResponse};
use crate::state::{Outbox, Reporting, SyncEvent};

/// How long a report that is not urgent waits for others.
const GATHERING: Duration = Duration::from_millis(IDLE_TICK_MS);
/// The turns of a busy worker's event loop that a sync is given on top of its timeout.
const SYNC_TURNS: u64 = 4;

impl LimiterClient {
    /// Whether a sync could leave now. In an outage, this drops the reports that would be stale by its end.
    pub fn prepare_sync(&self, reporting: &mut Reporting) -> bool {
        if reporting.outbox.take_dropped() {
            reporting.telemetry.event("report_dropped");
        }
        if self.breaker.is_open() {
            reporting.outbox.forget_results();
            return false;
        }
        !reporting.outbox.is_in_flight()
    }

    /// The sync that is due, if any. Call it only if [`Self::prepare_sync`] says so.
    pub fn sync(&mut self, outbox: &mut Outbox, keeps_reserves: bool, now: Time) -> Option<Callout> {
        let cursor = self.feeds.poll(now);
        let has_waited = outbox.has_reports() && now.distance(self.synced_at) >= GATHERING;
        if cursor.is_none() && !outbox.is_due() && !has_waited {
            return None;
        }
        self.synced_at = now;
        let request = SyncRequest {
            namespace: self.namespace.clone(),
            cursor,
            held: self.feeds.held(now),
            keeps_reserves,
            ..outbox.send(now)
        };
        let backlog_ms = self.batcher.clock.last_turn_ms().saturating_sub(IDLE_TICK_MS);
        Some(Callout {
            id: CallId::Sync,
            path: SYNC_PATH,
            body: serde_json::to_vec(&request).unwrap_or_default(),
            timeout_ms: self.sync_timeout_ms + (SYNC_TURNS * backlog_ms).min(GRACE_MS),
        })
    }

    pub fn on_sync_answer(
        &mut self,
        status: Option<u16>,
        body: &[u8],
        reporting: &mut Reporting,
        now: Time,
    ) -> Vec<SyncEvent> {
        let Some(answer) = parse::<SyncResponse>(status, body) else {
            if self.has_traffic {
                // A sync's timeout is on Envoy's timer, which a worker's own backlog can use up.
                let is_proof = status != TIMED_OUT && self.cause(now) == NoVerdict::Failure;
                self.count_failure(status, is_proof, &reporting.telemetry);
            }
            reporting.outbox.on_failure();
            return Vec::new();
        };
        // Only an answer within a verdict's time ends an outage.
        self.breaker.forgive();
        self.feeds.advance(&answer, now);
        reporting.outbox.on_answer(answer)
    }
}
