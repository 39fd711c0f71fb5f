//! Solves a challenge as its problem+json tells an API client to.

use serde_json::Value;
use sha2::{Digest, Sha256};

/// Every pass that the puzzle gives.
pub fn solutions(problem: &Value) -> impl Iterator<Item = String> + use<> {
    let puzzle = problem["challenge"]["puzzle"].as_str().unwrap().to_owned();
    let difficulty = problem["challenge"]["difficulty"].as_u64().unwrap();
    (0u64..).map(move |n| format!("{puzzle}.{n}")).filter(move |pass| zeros(pass) >= difficulty)
}

pub fn solve(problem: &Value) -> String {
    solutions(problem).next().unwrap()
}

pub fn zeros(pass: &str) -> u64 {
    u32::from_be_bytes(*Sha256::digest(pass).first_chunk().unwrap()).leading_zeros().into()
}
