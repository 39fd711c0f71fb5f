//! nilgate's policy and every decision. Time and storage are passed in; nothing here does I/O.

pub mod address;
pub mod condition;
pub mod cookie;
pub mod cost;
pub mod http;
pub mod id;
pub mod key;
pub mod matcher;
pub mod meter;
pub mod path;
pub mod policy;
pub mod protocol;
pub mod reason;
pub mod routing;
pub mod schedule;
pub mod source;
pub mod streak;
pub mod tag;
