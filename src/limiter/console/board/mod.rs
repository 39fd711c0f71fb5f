//! Makes sense of the fleet's statistics for the console: totals, a route's gates, and the three answers.

mod answers;
mod gates;
mod totals;

pub use self::answers::{Evidence, Statement};
pub use self::gates::{GateSummary, gates_on};
pub use self::totals::{Summary, Totals, summarize};
