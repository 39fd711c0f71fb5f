//! What these tests share beyond `support`.

pub mod catalog;
mod property;
mod relay;
mod traffic;

pub use crate::support::caller::Caller;
pub use crate::support::draw::{ALGORITHMS, Draw, HOUR_MS, batch, hourly, key, meter};
pub use property::{for_all, runtime};
pub use relay::Relay;
pub use traffic::Traffic;

use crate::support::limiter::Limiter;
use crate::support::redis::{Cluster, Redis};

/// Years from now, and a multiple of every round window.
pub const START_MS: u64 = 50_000 * 86_400_000;

/// One Redis, one limiter, and a connection to it.
pub struct Rig {
    pub caller: Caller,
    pub limiter: Limiter,
    pub redis: Redis,
}

impl Rig {
    pub async fn start() -> Self {
        Self::on(Redis::start().await, &[]).await
    }

    /// `arguments` are the limiter's, beyond `--redis`.
    pub async fn on(redis: Redis, arguments: &[&str]) -> Self {
        let limiter = Limiter::start_with(&[&["--redis", &redis.url()], arguments].concat()).await;
        Self { caller: Caller::connect(&limiter).await, limiter, redis }
    }

    /// Redis's clock stands at [`START_MS`] until the relay is told otherwise.
    pub async fn with_clock() -> (Self, Relay) {
        let redis = Redis::start().await;
        let relay = Relay::start(&redis).await;
        relay.set_clock(START_MS);
        let limiter = Limiter::start(&relay.url()).await;
        (Self { caller: Caller::connect(&limiter).await, limiter, redis }, relay)
    }
}

/// A client whose keys start on this shard, and their slot.
pub async fn client_on(cluster: &Cluster, shard: usize) -> (u32, u16) {
    let mut client = 0;
    loop {
        match cluster.slot_of(&key(client).to_string()).await {
            slot if Cluster::shard_of(slot) == shard => return (client, slot),
            _ => client += 1,
        }
    }
}
