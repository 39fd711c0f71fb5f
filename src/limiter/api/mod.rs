//! The HTTP API: connections, routes, who may call them, and what a call must pass.

pub mod access;
pub mod admin;
pub mod audit;
pub mod metrics;
mod publishing;
pub mod refusal;
pub mod routes;
pub mod server;
pub mod validate;
