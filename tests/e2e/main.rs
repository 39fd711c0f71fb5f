//! The filter in real Envoy, with real limiters and real Redis.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

/// Makes three tests of each `async fn(Backend)`. For what spans several keys, which a cluster keeps apart.
macro_rules! on_every_backend {
    ($($test:ident),+ $(,)?) => {$(
        on_backends!($test: embedded Embedded, redis Redis, cluster Cluster);
    )+};
}

/// Makes two tests of each `async fn(Backend)`. For what a cluster decides on one node, as one Redis does.
macro_rules! embedded_and_on_redis {
    ($($test:ident),+ $(,)?) => {$(
        on_backends!($test: embedded Embedded, redis Redis);
    )+};
}

macro_rules! on_backends {
    ($test:ident: $($name:ident $backend:ident),+) => {
        mod $test {$(
            #[tokio::test]
            async fn $name() {
                super::$test(crate::support::site::Backend::$backend).await;
            }
        )+}
    };
}

mod algorithms;
mod allowances;
mod bodies;
mod browser;
mod console;
mod django;
mod floods;
mod gateways;
mod held_bodies;
mod identity;
mod ids;
mod ladder;
mod odd_requests;
mod one_entry;
mod operators;
mod outages;
mod outcomes;
mod recipes;
mod refusals;
mod reloads;
mod routes;
mod spellings;
#[path = "../support/mod.rs"]
mod support;
mod tags;
mod window;
