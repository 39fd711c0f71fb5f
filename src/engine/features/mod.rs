//! One folder for each defence. None imports another; the edge joins them.

pub mod adaptive;
pub(crate) mod ban;
pub(crate) mod challenge;
pub mod existence;
pub mod stats;
pub(crate) mod tag;
