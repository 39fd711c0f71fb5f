//! Counts the keys that a Redis evicts, and warns of memory settings that a flood of keys would exploit.
//!
//! A Redis that evicts takes every write, so no probe shows that it is full.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{InfoDict, RedisResult};
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::dial::{Address, Target};
use super::node::Observer;

const READ_EVERY: Duration = Duration::from_secs(1);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// The pause after a server gave no count. Its rights or its proxy may yet change.
const RETRY_AFTER: Duration = Duration::from_secs(30);
const MAX_SERVERS: usize = 1024;

struct EvictionCounter {
    address: Address,
    observer: Arc<Observer>,
    /// The last count of each run ID, as a proxy may forward each INFO to another server.
    evicted: HashMap<String, u64>,
    has_advised: bool,
}

/// Counts evictions for ever, on a connection of its own: a proxy may close one that sends an unknown command.
pub async fn watch(target: Target, observer: Arc<Observer>) {
    let mut counter =
        EvictionCounter { address: target.address(), observer, evicted: HashMap::new(), has_advised: false };
    let mut has_warned = false;
    loop {
        let is_refused = match timeout(ANSWER_TIMEOUT, target.connect_and_ping()).await {
            Ok(Ok(connection)) => counter.follow(connection).await,
            _ => false,
        };
        if is_refused && !has_warned {
            has_warned = true;
            warn!("Redis at {} does not answer INFO, so its evictions raise no alert", counter.address);
        }
        sleep(if is_refused { RETRY_AFTER } else { READ_EVERY }).await;
    }
}

impl EvictionCounter {
    /// Reads until that fails, and returns whether INFO was refused.
    async fn follow(&mut self, mut connection: MultiplexedConnection) -> bool {
        loop {
            let info = match timeout(ANSWER_TIMEOUT, read(&mut connection)).await {
                Ok(Ok(info)) => info,
                // A proxy that hangs up on INFO has never given a count.
                Ok(Err(error)) if error.is_connection_dropped() => return self.evicted.is_empty(),
                Ok(Err(_)) => return true,
                Err(_) => return false,
            };
            let Some(evicted) = info.get("evicted_keys") else { return true };
            self.count(info.get("run_id").unwrap_or_default(), evicted);
            self.advise(&info);
            sleep(READ_EVERY).await;
        }
    }

    fn count(&mut self, run_id: String, evicted: u64) {
        if self.evicted.len() >= MAX_SERVERS {
            self.evicted.clear();
        }
        if let Some(last) = self.evicted.insert(run_id, evicted) {
            self.observer.evicted_keys.fetch_add(evicted.saturating_sub(last), Ordering::Relaxed);
        }
    }

    fn advise(&mut self, info: &InfoDict) {
        let advice = if info.get::<u64>("maxmemory") == Some(0) {
            "has no `maxmemory`, so invented keys can use up its machine's memory; set it, with"
        } else if info.get::<String>("maxmemory_policy").is_some_and(|policy| policy == "noeviction") {
            "evicts nothing, so once invented keys fill it, new clients get no verdict; set"
        } else {
            return;
        };
        if !self.has_advised {
            self.has_advised = true;
            warn!("Redis at {} {advice} `maxmemory-policy volatile-ttl`", self.address);
        }
    }
}

async fn read(connection: &mut MultiplexedConnection) -> RedisResult<InfoDict> {
    redis::cmd("INFO").query_async(connection).await
}
