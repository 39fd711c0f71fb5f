//! What operators ask and do about one customer: inspect, ban, unban, reset and override. It does no I/O of its own.

mod act;
mod customer;
mod inspect;
mod overrides;
mod query;
mod record;

pub use self::act::{ActionPlan, OperatorAction};
pub use self::inspect::{Inspection, Observation};
pub use self::overrides::OverrideRequest;
pub use self::query::{CustomerQuery, OperatorResult};
