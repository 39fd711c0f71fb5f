//! The clients that a policy touches most.

use std::cmp::Reverse;
use std::net::IpAddr;

use rustc_hash::FxHashMap;

/// The most clients that are kept. At this many, the half that matter least are forgotten.
const MAX_CLIENTS: usize = 50_000;

#[derive(Default)]
pub struct Clients {
    known: FxHashMap<IpAddr, ClientCounts>,
    pub has_forgotten: bool,
}

#[derive(Clone, Copy, Default)]
pub struct ClientCounts {
    pub requests: u64,
    pub refused: u64,
    pub shadow_refused: u64,
    /// Flags, warnings, tags and the like.
    pub marked: u64,
    /// The label of its latest refusal, or with none, of its latest mark.
    pub label: Option<usize>,
}

impl Clients {
    pub fn get(&mut self, address: IpAddr) -> &mut ClientCounts {
        if self.known.len() >= MAX_CLIENTS {
            let kept = self.top(MAX_CLIENTS / 2);
            self.known.clear();
            self.known.extend(kept);
            self.has_forgotten = true;
        }
        self.known.entry(address).or_default()
    }

    pub fn prefetch(&self, address: IpAddr) {
        std::hint::black_box(self.known.get(&address).map(|client| client.requests));
    }

    pub fn most_affected(&self, count: usize) -> Vec<(IpAddr, ClientCounts)> {
        let mut clients = self.top(count);
        clients.retain(|(_, client)| client.label.is_some());
        clients.sort_unstable_by_key(rank);
        clients
    }

    fn top(&self, count: usize) -> Vec<(IpAddr, ClientCounts)> {
        let mut clients: Vec<_> = self.known.iter().map(|(address, client)| (*address, *client)).collect();
        if count < clients.len() {
            clients.select_nth_unstable_by_key(count, rank);
            clients.truncate(count);
        }
        clients
    }
}

fn rank((address, client): &(IpAddr, ClientCounts)) -> impl Ord + use<> {
    (Reverse((client.refused + client.shadow_refused, client.marked, client.requests)), *address)
}
