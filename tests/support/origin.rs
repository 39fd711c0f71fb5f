//! Test support: origin.
