//! nilgate's policy and every decision. Time and storage are passed in; nothing here does I/O.

pub mod key;
pub mod meter;
pub mod protocol;
