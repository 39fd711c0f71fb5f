//! Test support: client.
