//! Remembered misses, and what filters report that ends them: new IDs, things found, and clients that write.

use std::collections::BTreeMap;
use std::sync::Arc;

use nilgate_engine::protocol::{
    Existence, ExistenceQuery, MAX_MISS_VARIANTS, MissReport, QueryTarget, SyncRequest, TOMBSTONE_MS, Writer,
};
use tokio::time::{Instant, timeout_at};

use super::existence::Answer;
use super::{Catalog, IndexName, Stream};
use crate::redis::keys;
use crate::redis::lua::index::{Operation, Reply};

/// The most misses that wait for a ledger. Beyond this, the oldest are lost.
const MAX_UNLEDGERED: u32 = 100_000;

/// What `recall` answers, besides the milliseconds for which a miss speaks.
const BURIED: i64 = -1;
const MISSED_BY_OTHERS: i64 = -2;

/// Reads the reply of `recall`. `is_known` says that the Envoy which asks has the miss.
pub fn read_recall(reply: Reply, is_known: bool) -> Answer {
    match reply.read::<i64>() {
        Ok(left_ms @ 1..) => Answer { remembered_ms: left_ms.unsigned_abs(), ..Existence::Absent.into() },
        Ok(BURIED) => Existence::Unknown.into(),
        _ if is_known => Existence::Absent.into(),
        Ok(MISSED_BY_OTHERS) => Existence::Present.into(),
        _ => Existence::Unknown.into(),
    }
}

impl Catalog {
    /// Takes back each remembered miss whose client has sent a write of late.
    pub(super) async fn spare_writers(
        &self,
        namespace: &str,
        queries: &[ExistenceQuery],
        answers: &mut [Answer],
        deadline: Instant,
    ) {
        let mut operations = Vec::new();
        let mut misses = Vec::new();
        for (query, answer) in queries.iter().zip(answers) {
            if let (QueryTarget::Miss { address: Some(address), .. }, Existence::Absent) =
                (&query.about, answer.existence)
            {
                operations.push(Operation::bare("GET", keys::writer(namespace, *address)));
                misses.push(answer);
            }
        }
        if operations.is_empty() {
            return;
        }
        for (answer, reply) in misses.into_iter().zip(self.store.perform(operations, deadline).await) {
            if matches!(reply.read::<Option<String>>(), Ok(Some(_))) {
                *answer = Existence::Present.into();
            }
        }
    }

    /// Stores a sync's IDs, misses and writers. Returns whether every ID was stored.
    pub async fn apply_sync(&self, sync: &SyncRequest, deadline: Instant) -> bool {
        let (is_stored, _) =
            tokio::join!(timeout_at(deadline, self.publish_all(sync)), self.remember(sync, deadline));
        matches!(is_stored, Ok(Ok(())))
    }

    /// A route's confirmed misses. They are added only while a ledger keeps the stream.
    pub fn unledgered(&self, namespace: &str, route: &str) -> Stream<'_> {
        Stream { catalog: self, key: keys::ledger(namespace, route) }
    }

    async fn remember(&self, sync: &SyncRequest, deadline: Instant) {
        let mut operations = Vec::new();
        for MissReport { key, variant, ttl_ms, route, id } in &sync.missing {
            let arguments = (&variant.0[..], ttl_ms, MAX_MISS_VARIANTS);
            operations.push(Operation::new("remember", keys::misses(&sync.namespace, *key), arguments));
            if let Some(id) = id.as_deref() {
                let arguments = ("NOMKSTREAM", "MAXLEN", "~", MAX_UNLEDGERED, "*", "id", id);
                operations.push(Operation::new("XADD", keys::ledger(&sync.namespace, route), arguments));
            }
        }
        for key in &sync.found {
            operations.push(Operation::new("forget", keys::misses(&sync.namespace, *key), TOMBSTONE_MS));
        }
        for Writer { address, ttl_ms } in &sync.writers {
            operations.push(Operation::new("bury", keys::writer(&sync.namespace, *address), ttl_ms));
        }
        self.store.perform(operations, deadline).await;
    }

    async fn publish_all(&self, sync: &SyncRequest) -> anyhow::Result<()> {
        let mut by_index = BTreeMap::<Option<&Arc<str>>, Vec<String>>::new();
        for publication in &sync.ids {
            by_index.entry(publication.index.as_ref()).or_default().push(publication.id.to_string());
        }
        for (name, ids) in by_index {
            match name {
                Some(name) => {
                    let index = IndexName { namespace: sync.namespace.clone(), name: name.clone() };
                    self.publish(&index, &ids, None).await?;
                }
                None => self.end_misses(&sync.namespace, &ids).await?,
            }
        }
        Ok(())
    }
}
