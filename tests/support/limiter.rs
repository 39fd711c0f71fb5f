//! Test support: limiter.
