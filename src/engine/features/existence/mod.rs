//! Whether what a request asks for exists: by the index, and by the misses that are remembered.

mod check;
mod controller;
mod harmless;
mod memory;
mod variants;
mod write;

pub(crate) use self::check::{ExistenceCheck, LookupSource, StaleMisses};
pub use self::controller::{OriginResults, TtlController};
pub(crate) use self::memory::MissMemory;
pub use self::variants::id_key;
pub(crate) use self::write::WriteRequest;
