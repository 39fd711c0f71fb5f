//! The small things that every layer uses: keys, HTTP, addresses, times, gates and JSON values.

mod address;
mod gate;
mod host;
mod http;
mod json;
mod key;
pub(crate) mod letters;
mod networks;
mod outcome;
pub mod path;
mod pattern;
mod place;
mod proxies;
mod reason;
mod signer;
mod suffix;
mod time;

pub use self::address::{Grouping, Peer, address_text};
pub use self::gate::{Action, Gate, GateId, Mode, NO_NAME};
pub(crate) use self::gate::{GateSlot, PolicyLevel, Scope};
pub use self::host::{BUSY_TICK_MS, Host, IDLE_TICK_MS, Signal};
pub use self::http::{Body, Headers, Request, Response, RouteHint, StreamId};
pub(crate) use self::http::{host_name, is_same_header};
pub(crate) use self::json::{
    Checked, Either, Env, List, Name, OrFalse, Secret, Status, Whole, Within, between, clock_seconds, fault,
    is_default, offset_seconds, read_json, require, suggestion,
};
pub use self::json::{MAX_POLICY_BYTES, Moment, PolicyError, Span};
pub(crate) use self::key::Random;
pub use self::key::{Key, KeyHasher};
pub use self::networks::{Network, Networks, parse_network};
pub use self::outcome::{LATENCY_BINS, Outcome, latency_bound_ms};
pub(crate) use self::pattern::{Budget, ORDINARY_BYTES, OverBudget};
pub use self::pattern::{Pattern, fixed_start};
pub use self::place::{PLACE_STATE, Place};
pub use self::proxies::{PROXIES_VARIABLE, Proxies, forwarded_address, forwarded_entries};
pub(crate) use self::reason::Problem;
pub use self::reason::Reason;
pub(crate) use self::signer::Signer;
pub(crate) use self::suffix::{before_format_suffix, is_format_suffix};
pub use self::time::{Time, timestamp};
