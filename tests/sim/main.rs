//! The engine on a virtual clock: alone, and in a fleet.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod adaptive;
mod bodies;
mod clocks;
mod counting;
mod exemptions;
mod existence;
mod explain;
mod fleet;
mod floods;
mod fuzz;
mod guesses;
mod ids;
#[path = "../support/json.rs"]
mod json;
mod ladder;
mod late;
mod layers;
mod link;
mod misses;
mod operators;
mod passes;
mod policies;
#[path = "../support/puzzle.rs"]
mod puzzle;
mod quotas;
mod refusals;
mod rounds;
mod routes;
mod sim;
mod sources;
mod spellings;
mod stored;
mod tags;
mod throttle;
mod timeless;
mod watermarks;
mod work;
