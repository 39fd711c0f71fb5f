//! One folder for each defence. None imports another; the edge joins them.

pub(crate) mod access;
pub mod adaptive;
pub mod ban;
pub(crate) mod challenge;
pub mod existence;
pub mod lists;
pub(crate) mod overrides;
pub(crate) mod stats;
pub(crate) mod tag;
