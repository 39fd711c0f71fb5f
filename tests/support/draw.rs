//! Short ways to write charges and batches.

use std::sync::Arc;

use nilgate_engine::base::{Key, KeyHasher};
use nilgate_engine::meter::{Algorithm, Counter, MAX_WINDOW_MS, Meter, Take};
use nilgate_engine::protocol::{Batch, Change, Charge, Question, Reserve, Settlement};

use super::process::PATIENCE;

pub const HOUR_MS: u64 = 3_600_000;
pub const ALGORITHMS: [Algorithm; 7] = [
    Algorithm::SlidingWindow,
    Algorithm::SlidingCounter,
    Algorithm::FixedWindow,
    Algorithm::TokenBucket,
    Algorithm::LeakyBucket,
    Algorithm::Concurrency,
    Algorithm::Distinct,
];

/// A charge that carries its counter.
#[derive(Clone)]
pub struct Draw {
    pub counter: Arc<Counter>,
    pub charge: Charge,
}

pub fn key(client: u32) -> Key {
    KeyHasher::new(b"").part(0, &client.to_le_bytes()).finish()
}

/// Admits `limit` at once, and then no more while a test runs.
pub fn meter(algorithm: Algorithm, limit: u32) -> Meter {
    let burst = match algorithm {
        Algorithm::TokenBucket => limit,
        Algorithm::LeakyBucket => limit - 1,
        _ => 0,
    };
    Meter { algorithm, limit, window_ms: MAX_WINDOW_MS, burst, ..Meter::default() }
}

pub fn hourly(name: &str, limit: u32, client: u32) -> Draw {
    Draw::new(name, Meter::sliding_window(limit, HOUR_MS), client)
}

pub fn batch(namespace: &str, settlements: &[(Draw, Change)], questions: &[Vec<Draw>]) -> Batch {
    let mut counters = Vec::new();
    let mut charge = |draw: &Draw| {
        let index = counters.iter().position(|known| *known == draw.counter).unwrap_or_else(|| {
            counters.push(draw.counter.clone());
            counters.len() - 1
        });
        Charge { counter: index as u16, ..draw.charge }
    };
    let settlements = settlements.iter().map(|(draw, change)| {
        let Charge { counter, key, cost, item, .. } = charge(draw);
        Settlement { counter, key, change: *change, cost, item }
    });
    let settlements = settlements.collect();
    let questions = questions.iter().map(|draws| Question {
        patience_ms: PATIENCE.as_millis() as u32,
        charges: draws.iter().map(&mut charge).collect(),
    });
    Batch {
        namespace: namespace.into(),
        settlements,
        questions: questions.collect(),
        counters,
        looks: Vec::new(),
    }
}

impl Draw {
    pub fn new(name: &str, meter: Meter, client: u32) -> Self {
        let charge = Charge {
            counter: 0,
            key: key(client),
            cost: 1,
            item: 0,
            group: 0,
            peek: false,
            personal: false,
            reserve: Reserve::None,
        };
        Self { counter: Arc::new(Counter { name: name.into(), meter }), charge }
    }

    pub fn taking(&self, Take { cost, item }: Take) -> Self {
        self.with(Charge { cost, item, ..self.charge })
    }

    pub fn cost(&self, cost: u32) -> Self {
        self.with(Charge { cost, ..self.charge })
    }

    pub fn item(&self, item: u32) -> Self {
        self.with(Charge { item, ..self.charge })
    }

    pub fn client(&self, client: u32) -> Self {
        self.with(Charge { key: key(client), ..self.charge })
    }

    pub fn group(&self, group: u8) -> Self {
        self.with(Charge { group, ..self.charge })
    }

    pub fn reserve(&self, reserve: Reserve) -> Self {
        self.with(Charge { reserve, ..self.charge })
    }

    pub fn peek(&self) -> Self {
        self.with(Charge { peek: true, ..self.charge })
    }

    fn with(&self, charge: Charge) -> Self {
        Self { counter: self.counter.clone(), charge }
    }
}
