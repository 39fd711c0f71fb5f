//! nilgate's policy and every decision. Time and storage are passed in; nothing here does I/O.
//!
//! Start at [`edge::Edge`], which takes a request through [`policy::Policy`].

pub mod adaptive;
pub mod address;
pub mod audit;
pub mod ban;
mod challenge;
mod claim;
pub mod condition;
pub mod cookie;
pub mod cost;
pub mod edge;
pub mod host;
pub mod http;
pub mod id;
pub mod key;
pub mod link;
pub mod matcher;
pub mod meter;
mod monitor;
pub mod operator;
pub mod path;
pub mod policy;
pub mod protocol;
pub mod reason;
mod refusal;
pub mod routing;
pub mod ruling;
pub mod schedule;
mod screening;
pub mod source;
mod store;
pub mod streak;
pub mod tag;
mod tracker;
