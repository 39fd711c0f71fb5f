//! What outlives a request: the tables that an Envoy's workers share, telemetry, and the outbox.

mod chore;
mod outbox;
mod outcome_counts;
mod shares;
mod store;
mod table;
mod telemetry;

pub(crate) use self::chore::Chore;
pub(crate) use self::outbox::{Outbox, SyncEvent, TagEvent};
pub(crate) use self::outcome_counts::OutcomeCounts;
pub(crate) use self::store::{Store, cell_name};
pub(crate) use self::table::{Keep, Table};
pub(crate) use self::telemetry::Telemetry;
