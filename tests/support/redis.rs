//! Test support: redis.
