//! The statistics of the whole fleet. They live in Redis, so that any limiter can show them.

mod read;
mod record;
mod tables;

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nilgate_engine::protocol::{Announcement, SyncRequest};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

pub use self::read::{Sighting, Stored, fetch, ranking};
use self::record::Update;
pub use self::tables::{ListTable, Rule, Series, Span, Table};
use crate::redis::Shards;
use crate::{Service, lock};

const PATIENCE: Duration = Duration::from_millis(750);
/// How long a sync waits for its report to be stored. A filter waits longer, so this is no outage.
const SYNC_PATIENCE: Duration = Duration::from_millis(250);
const ANNOUNCE_PERIOD: Duration = Duration::from_secs(1);
const MAX_NAMESPACES: usize = 128;

pub struct Fleet {
    /// This limiter's host and port.
    name: String,
    /// The namespaces served since this limiter last announced itself.
    served: Mutex<BTreeSet<Arc<str>>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Envoy {
    #[serde(flatten)]
    pub announced: Announcement,
    /// Where its callouts come from.
    pub address: IpAddr,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Limiter {
    pub name: String,
    version: String,
    draining: bool,
    /// Redis, as this limiter finds it.
    shards: Shards,
}

/// What the filter is told of its statistics.
#[derive(Default)]
pub struct Receipt {
    pub is_lost: bool,
    pub wants_policy: bool,
}

impl Fleet {
    pub fn new(listen: SocketAddr) -> Self {
        let name = match std::fs::read_to_string("/proc/sys/kernel/hostname") {
            Ok(host) if listen.ip().is_unspecified() => format!("{}:{}", host.trim(), listen.port()),
            _ => listen.to_string(),
        };
        Self { name, served: Mutex::default() }
    }

    fn note_served(&self, namespace: &Arc<str>) {
        let mut served = lock(&self.served);
        if served.len() < MAX_NAMESPACES {
            served.insert(namespace.clone());
        }
    }
}

impl Service {
    /// Stores the statistics of a validated sync.
    pub(crate) async fn record(&self, sync: &SyncRequest, from: IpAddr) -> Receipt {
        let Some(report) = &sync.bulletin else { return Receipt::default() };
        let update = Update::of(&sync.namespace, report, from, self.store.now_ms());
        let Some(call) = update.call() else { return Receipt::default() };
        self.fleet.note_served(&sync.namespace);
        // It runs on after the filter is answered, because a call that is given up counts against its node.
        let store = self.store.clone();
        let stored = tokio::spawn(async move { store.run(&[call], Instant::now() + PATIENCE).await.pop()? });
        match timeout(SYNC_PATIENCE, stored).await {
            Ok(Ok(Some(reply))) => Receipt { is_lost: false, wants_policy: reply == redis::Value::Int(1) },
            _ => Receipt { is_lost: true, wants_policy: false },
        }
    }

    pub(super) fn describe(&self) -> Limiter {
        Limiter {
            name: self.fleet.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            draining: self.draining.load(Ordering::Relaxed),
            shards: self.store.shards(),
        }
    }

    /// Lists this limiter and the namespaces that it serves, from its first report on.
    pub(crate) async fn announce(self: Arc<Self>) {
        let mut has_served = false;
        loop {
            sleep(ANNOUNCE_PERIOD).await;
            let served = std::mem::take(&mut *lock(&self.fleet.served));
            let mut update = Update::default();
            let now_ms = self.store.now_ms();
            has_served |= !served.is_empty();
            update.sight(Table::namespaces(), served.into_iter().map(|namespace| (namespace, now_ms)));
            if has_served {
                update.sight(Table::limiters(), [(self.describe(), now_ms)]);
            }
            self.store.run(update.call().as_slice(), Instant::now() + PATIENCE).await;
        }
    }
}
