//! What operators ask and do about one customer: inspect, ban, unban and reset. It does no I/O of its own.

mod act;
mod customer;
mod inspect;
mod query;
mod record;

pub use self::act::{ActionPlan, OperatorAction};
pub use self::inspect::{Inspection, Observation};
pub use self::query::{CustomerQuery, OperatorResult};
