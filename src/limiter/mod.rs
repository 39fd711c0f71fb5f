//! The limiter service.
