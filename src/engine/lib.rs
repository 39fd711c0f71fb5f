//! nilgate's policy and every decision. Time and storage are passed in; nothing here does I/O.
//!
//! Start at [`edge::Edge`], which takes a request through [`policy::Policy`].

pub mod adaptive;
pub mod address;
pub mod audit;
pub mod ban;
pub mod board;
mod challenge;
mod claim;
pub mod condition;
pub mod cookie;
pub mod cost;
pub mod edge;
pub mod existence;
pub mod explain;
pub mod host;
pub mod http;
pub mod id;
pub mod index;
pub mod key;
pub mod link;
pub mod matcher;
pub mod meter;
mod monitor;
pub mod operator;
pub mod path;
pub mod pattern;
pub mod policy;
pub mod protocol;
pub mod proxies;
pub mod reason;
pub mod routing;
pub mod ruling;
pub mod schedule;
mod screening;
pub mod source;
pub mod stats;
mod status;
mod store;
pub mod streak;
pub mod tag;
mod tracker;
