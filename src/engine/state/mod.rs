//! What outlives a request: the tables that an Envoy's workers share, telemetry, and the outbox.

mod chore;
mod horizons;
mod outbox;
mod outcome_counts;
mod shares;
mod store;
mod table;
mod telemetry;

use std::rc::Rc;
use std::sync::Arc;

pub(crate) use self::chore::Chore;
pub(crate) use self::horizons::Horizons;
pub(crate) use self::outbox::{
    BanCandidate, ClientKeys, Outbox, PenaltyCandidate, QueuedStreak, SyncEvent, TagCandidate,
};
pub(crate) use self::outcome_counts::OutcomeCounts;
pub(crate) use self::store::{Store, cell_name};
pub(crate) use self::table::{Keep, Table};
pub(crate) use self::telemetry::Telemetry;
use crate::base::{Host, Time};
use crate::policy::Policy;
use crate::protocol::AuditEvent;

/// Where a worker tells what it has seen: to Envoy's metrics and log, and to the limiter.
pub struct Reporting {
    pub telemetry: Telemetry,
    pub outbox: Outbox,
    namespace: Arc<str>,
}

impl Reporting {
    pub fn new(host: Rc<dyn Host>, policy: &Policy) -> Self {
        let has_limiter = policy.active_limiter().is_some();
        Self {
            telemetry: Telemetry::new(host, has_limiter && policy.keeps_statistics),
            outbox: Outbox::new(has_limiter),
            namespace: policy.namespace.clone(),
        }
    }

    /// Writes a line of the audit log: the limiter's, or with none, Envoy's own log.
    pub fn audit(&mut self, event: AuditEvent, now: Time) {
        let event = AuditEvent { namespace: self.namespace.clone(), ..event };
        if self.outbox.is_connected() {
            self.outbox.add_audit_event(event);
        } else {
            self.telemetry.audit(&event, now);
        }
    }
}
