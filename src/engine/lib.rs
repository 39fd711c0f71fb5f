//! nilgate's policy and every decision. Time and storage are passed in; nothing here does I/O.
//!
//! Start at [`edge::Edge`], which takes a request through the gates of its [plan](policy::Policy::plan).
//! `docs/architecture.md` has the layers, and a test holds their order.

pub mod base;
pub mod decision;
pub mod edge;
pub mod features;
pub mod id;
pub mod index;
mod limit;
mod limiter_client;
pub mod meter;
pub mod policy;
pub mod protocol;
pub mod request;
mod state;
