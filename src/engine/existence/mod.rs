//! Whether what a request asks for exists: by the index, and by the misses that are remembered.

mod controller;
mod harmless;
mod memory;
mod search;
mod subject;
mod write;

pub use self::controller::{Controller, Results};
pub(crate) use self::memory::Memory;
pub(crate) use self::search::{Doubt, Search, Witness};
pub use self::subject::id_key;
pub(crate) use self::write::Write;
