//! Takes in the misses and the new IDs that filters report.

use std::collections::BTreeMap;
use std::sync::Arc;

use nilgate_engine::protocol::{MAX_MISS_VARIANTS, Missing, Sync};
use tokio::time::{Instant, timeout_at};

use super::{Catalog, IndexName, Stream};
use crate::limiter::keys;
use crate::limiter::lua::index::Operation;

/// While the ledger is away, the oldest beyond this are lost.
const MAX_UNLEDGERED: u32 = 100_000;

impl Catalog {
    /// Returns whether every ID was stored.
    pub async fn hear(&self, sync: &Sync, deadline: Instant) -> bool {
        let (is_stored, _) =
            tokio::join!(timeout_at(deadline, self.publish_all(sync)), self.remember(sync, deadline));
        matches!(is_stored, Ok(Ok(())))
    }

    /// A route's confirmed misses. They are added only while a ledger keeps the stream.
    pub fn unledgered(&self, namespace: &str, route: &str) -> Stream<'_> {
        Stream { catalog: self, key: keys::ledger(namespace, route) }
    }

    async fn remember(&self, sync: &Sync, deadline: Instant) {
        let mut operations = Vec::new();
        for Missing { key, variant, ttl_ms, route, id } in &sync.missing {
            let arguments = (&variant.0[..], ttl_ms, MAX_MISS_VARIANTS);
            operations.push(Operation::new("remember", keys::misses(&sync.namespace, *key), arguments));
            operations.extend(id.as_deref().map(|id| {
                let arguments = ("NOMKSTREAM", "MAXLEN", "~", MAX_UNLEDGERED, "*", "id", id);
                Operation::new("XADD", keys::ledger(&sync.namespace, route), arguments)
            }));
        }
        self.store.perform(operations, deadline).await;
    }

    async fn publish_all(&self, sync: &Sync) -> anyhow::Result<()> {
        let mut by_index = BTreeMap::<Option<&Arc<str>>, Vec<String>>::new();
        for publication in &sync.ids {
            by_index.entry(publication.index.as_ref()).or_default().push(publication.id.to_string());
        }
        for (name, ids) in by_index {
            match name.cloned().map(|name| IndexName { namespace: sync.namespace.clone(), name }) {
                Some(index) => drop(self.publish(&index, &ids, None).await?),
                None => self.end_misses(&sync.namespace, &ids).await?,
            }
        }
        Ok(())
    }
}
