//! Finds the most frequent clients in fixed memory, by a majority vote in each bucket (Misra and Gries).

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv6Addr};

use crate::base::Key;

const BUCKETS: usize = 256;
/// The slots in a bucket. With several, a few heavy clients in one bucket do not vote each other out.
const WAYS: usize = 4;

/// An IPv4 address, or the /64 that one IPv6 subscriber has, in the form of an IPv6 address.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Subscriber(pub u128);

/// Counts requests by client. It never counts more than a client sent, and is exact until a bucket has more than
/// [`WAYS`] clients.
pub struct Sketch<T> {
    buckets: Vec<[Slot<T>; WAYS]>,
}

#[derive(Clone, Copy, Default)]
struct Slot<T> {
    client: T,
    /// The client's requests since it took the slot.
    count: u32,
    votes: u32,
}

impl Subscriber {
    pub fn of(address: IpAddr) -> Self {
        Self(match address {
            IpAddr::V4(v4) => v4.to_ipv6_mapped().into(),
            IpAddr::V6(v6) => u128::from(v6) >> 64 << 64,
        })
    }

    /// A multiply-shift hash. `seed` is secret, so that no client can aim at a bucket.
    pub fn hash(self, seed: Key) -> usize {
        let seed = u128::from_le_bytes(seed.0);
        let high = ((self.0 >> 64) as u64).wrapping_mul((seed >> 64) as u64 | 1);
        (high.wrapping_add((self.0 as u64).wrapping_mul(seed as u64 | 1)) >> 56) as usize
    }

    pub fn address(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }
}

impl<T: Copy + Default> Default for Sketch<T> {
    fn default() -> Self {
        Self { buckets: vec![Default::default(); BUCKETS] }
    }
}

impl<T: Copy + Default + PartialEq> Sketch<T> {
    pub fn add(&mut self, client: T, hash: usize) {
        let bucket = &mut self.buckets[hash % BUCKETS];
        if let Some(slot) = bucket.iter_mut().find(|slot| slot.client == client) {
            slot.count = slot.count.saturating_add(1);
            slot.votes = slot.votes.saturating_add(1);
        } else if let Some(weakest) = bucket.iter_mut().min_by_key(|slot| slot.votes) {
            match weakest.votes {
                0 => *weakest = Slot { client, count: 1, votes: 1 },
                _ => weakest.votes -= 1,
            }
        }
    }

    /// Returns the `most` heaviest clients, and starts afresh.
    pub fn take(&mut self, most: usize) -> Vec<(T, u64)> {
        let all = self.buckets.as_flattened_mut().iter_mut().map(std::mem::take);
        let mut slots: Vec<_> = all.filter(|slot| slot.count > 0).collect();
        slots.sort_unstable_by_key(|slot| Reverse(slot.count));
        slots.iter().take(most).map(|slot| (slot.client, slot.count.into())).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;
    use crate::base::Random;

    #[test]
    fn heavy_clients_stand_out_among_a_hundred_thousand() {
        let mut sketch = Sketch::default();
        let seed = Random::new(b"seed").key();
        let address = |number: u32| IpAddr::from(Ipv4Addr::from(0x0b00_0000 + number));
        let mut add = |number: u32| {
            let client = Subscriber::of(address(number));
            sketch.add(client, client.hash(seed));
        };
        for light in 0..100_000 {
            if light % 10 == 0 {
                add(light / 10 % 10);
            }
            add(light + 10);
        }
        let mut found = sketch.take(10);
        found.sort_unstable_by_key(|it| it.0.address());
        assert!(found.iter().map(|it| it.0.address()).eq((0..10).map(address)));
        assert!(found.iter().all(|(_, count)| (950..=1000).contains(count)), "{found:?}");
        assert_eq!(sketch.take(10), []);
    }

    #[test]
    fn an_ipv6_subscriber_is_one_client() {
        let mut sketch = Sketch::default();
        for address in ["2001:db8::1", "2001:db8::ffff:2"] {
            sketch.add(Subscriber::of(address.parse().unwrap()), 0);
        }
        assert_eq!(sketch.take(2), [(Subscriber::of("2001:db8::".parse().unwrap()), 2)]);
    }
}
