//! The gates `id`, `index` and `remember`: whether what a request asks for can exist, and whether it does.

mod check;
mod controller;
mod harmless;
mod id;
mod learning;
mod memory;
mod publishing;
mod variants;
mod write;

pub(crate) use self::check::{ExistenceCheck, LookupSource};
pub use self::controller::{OriginResults, TtlController};
pub(crate) use self::id::check_id;
pub(crate) use self::learning::OriginResult;
pub(crate) use self::memory::MissMemory;
pub use self::variants::id_key;
pub(crate) use self::write::WriteRequest;
