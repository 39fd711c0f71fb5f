//! The most that each client asked of each route in any one window.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;

use crate::replay::tally::client_hash;

/// Bounds on memory. Past either, half of the clients are dropped, by hash, and the rest stand for them.
const MAX_CLIENT_PEAKS: usize = 200_000;
const MAX_RECENT: usize = 500_000;
/// The highest peak that is counted, so that one flood cannot crowd the other clients out of the sample.
const HIGHEST_PEAK: u32 = 20_000;

/// A route's index, or `None` for the whole site.
pub type Scope = Option<u32>;

pub struct Peaks {
    pub window_ms: u64,
    clients: HashMap<(Scope, IpAddr), ClientPeak>,
    /// The requests of the last window, oldest first.
    recent: VecDeque<(u64, Scope, IpAddr)>,
    halvings: u32,
}

/// One client's requests in one scope: how many are in the last window, and the most in any window.
#[derive(Default)]
struct ClientPeak {
    recent: u32,
    peak: u32,
}

impl Peaks {
    pub fn new(window_ms: u64) -> Self {
        Self { window_ms, clients: HashMap::new(), recent: VecDeque::new(), halvings: 0 }
    }

    pub fn add(&mut self, scope: Scope, client: IpAddr, now_ms: u64) {
        self.expire(now_ms);
        if !is_sampled(client, self.halvings) {
            return;
        }
        let client_peak = self.clients.entry((scope, client)).or_default();
        if client_peak.peak < HIGHEST_PEAK {
            client_peak.recent += 1;
            client_peak.peak = client_peak.peak.max(client_peak.recent);
            self.recent.push_back((now_ms, scope, client));
        }
        if self.clients.len() > MAX_CLIENT_PEAKS || self.recent.len() > MAX_RECENT {
            self.halvings += 1;
            self.clients.retain(|(_, client), _| is_sampled(*client, self.halvings));
            self.recent.retain(|(.., client)| is_sampled(*client, self.halvings));
        }
    }

    pub fn expire(&mut self, now_ms: u64) {
        while let Some((_, scope, client)) = self.recent.pop_front_if(|it| it.0 + self.window_ms <= now_ms) {
            self.clients.entry((scope, client)).and_modify(|client_peak| client_peak.recent -= 1);
        }
    }

    /// Each scope's peaks, in rising order.
    pub fn by_scope(&self) -> HashMap<Scope, Vec<u32>> {
        let mut scopes = HashMap::<_, Vec<_>>::new();
        for ((scope, _), client_peak) in &self.clients {
            scopes.entry(*scope).or_default().push(client_peak.peak);
        }
        for peaks in scopes.values_mut() {
            peaks.sort_unstable();
        }
        scopes
    }

    /// How many clients each peak stands for.
    pub fn weight(&self) -> u64 {
        2u64.saturating_pow(self.halvings)
    }
}

fn is_sampled(client: IpAddr, halvings: u32) -> bool {
    halvings == 0 || client_hash(client).trailing_zeros() >= halvings
}
