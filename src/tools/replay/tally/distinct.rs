//! Counts different clients in fixed memory, from how densely their smallest hashes lie.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::IpAddr;

/// How many hashes are kept. The count is exact up to this, and then within about 2%.
const KEPT: usize = 8192;

#[derive(Default)]
pub struct Distinct {
    smallest: BTreeSet<u64>,
    /// The least of the hashes that did not fit.
    bound: Option<u64>,
    added: u64,
}

impl Distinct {
    pub fn add(&mut self, client: IpAddr) {
        self.added += 1;
        let hash = client_hash(client);
        if self.bound.is_none_or(|bound| hash < bound)
            && self.smallest.insert(hash)
            && self.smallest.len() > KEPT
        {
            self.bound = self.smallest.pop_last();
        }
    }

    pub fn count(&self) -> u64 {
        let share = self.bound.map_or(1.0, |bound| bound as f64 / u64::MAX as f64);
        self.added.min((self.smallest.len() as f64 / share).round() as u64)
    }

    pub fn is_exact(&self) -> bool {
        self.bound.is_none()
    }
}

/// A client's hash. It is the same on every run, so that a replay can be repeated.
pub fn client_hash(client: IpAddr) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(client)
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn an_estimate_is_close_and_never_more_clients_than_requests() {
        let mut distinct = Distinct::default();
        for requests in 1..100_000 {
            distinct.add(Ipv4Addr::from(requests).into());
            let plausible = u64::from(requests) * 96 / 100..=requests.into();
            assert!(plausible.contains(&distinct.count()), "{} of {requests}", distinct.count());
        }
    }
}
