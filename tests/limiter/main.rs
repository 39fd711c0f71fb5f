//! The limiter on real Redis.
