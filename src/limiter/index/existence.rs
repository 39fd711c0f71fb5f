//! Answers a batch's existence queries in one round trip, with the manifests read beside the parts.

use std::sync::Arc;

use nilgate_engine::index::{HEADER_BYTES, Manifest, Spot};
use nilgate_engine::protocol::{Existence, ExistenceQuery, QueryTarget};
use tokio::time::Instant;

use super::misses::read_recall;
use super::{Catalog, IndexName, MAX_INDEXES, parse};
use crate::lock;
use crate::redis::keys;
use crate::redis::lua::index::{Operation, Reply};

/// Whether a thing exists, and how much longer its miss is remembered.
pub type Answer = (Existence, u64);

pub const UNKNOWN: Answer = (Existence::Unknown, 0);

/// A cached manifest. No answer rests on it until Redis has confirmed it.
struct Assumed {
    index: IndexName,
    text: Vec<u8>,
    manifest: Arc<Manifest>,
}

/// What was sent to Redis for one query.
enum Asked {
    Nothing,
    Memory { is_known: bool },
    Part { assumed: usize, spot: Spot, can_be_absent: bool },
}

impl Catalog {
    /// Answers each query. Whatever Redis has not confirmed by `deadline` is unknown.
    pub async fn look(
        &self,
        namespace: &Arc<str>,
        queries: &[ExistenceQuery],
        deadline: Instant,
    ) -> Vec<Answer> {
        if queries.is_empty() {
            return Vec::new();
        }
        let (mut answers, has_changed) = self.try_queries(namespace, queries, deadline).await;
        if has_changed {
            (answers, _) = self.try_queries(namespace, queries, deadline).await;
        }
        self.spare_writers(namespace, queries, &mut answers, deadline).await;
        answers
    }

    /// Asks once. Also says whether a manifest has changed, so that another try may know more.
    async fn try_queries(
        &self,
        namespace: &Arc<str>,
        queries: &[ExistenceQuery],
        deadline: Instant,
    ) -> (Vec<Answer>, bool) {
        let mut assumed = Vec::<Assumed>::new();
        let mut operations = Vec::new();
        let now_ms = self.store.now_ms();
        let ask = |query: &ExistenceQuery| match &query.about {
            QueryTarget::Miss { key, variants: [one, other], is_known, .. } => {
                operations.push(Operation::new(
                    "recall",
                    keys::misses(namespace, *key),
                    (&one.0[..], &other.0[..]),
                ));
                Asked::Memory { is_known: *is_known }
            }
            QueryTarget::Index { name, id, checks_fresh } => {
                let at = assumed.iter().position(|it| it.index.name == *name).unwrap_or_else(|| {
                    assumed.push(self.assume(IndexName { namespace: namespace.clone(), name: name.clone() }));
                    assumed.len() - 1
                });
                let Assumed { index, manifest, .. } = &assumed[at];
                let found = manifest.find(&manifest.lineage, id, *checks_fresh, now_ms);
                let Some(((spot, can_be_absent), live)) = found.zip(manifest.live.as_ref()) else {
                    return Asked::Nothing;
                };
                let block = live.plan.shape.block(spot.seed);
                let arguments = (&manifest.seal, HEADER_BYTES + block.start, HEADER_BYTES + block.end - 1);
                operations.push(Operation::new(
                    "read_block",
                    index.part_key(&live.plan, spot.part),
                    arguments,
                ));
                Asked::Part { assumed: at, spot, can_be_absent }
            }
        };
        let asked: Vec<_> = queries.iter().map(ask).collect();
        let count = operations.len();
        operations.extend(assumed.iter().map(|it| Operation::bare("manifest", it.index.own_key("manifest"))));

        let mut replies = self.store.perform(operations, deadline).await;
        let mut has_changed = false;
        let confirm = |(assumed, reply): (&Assumed, Reply)| {
            let Ok((lineage, text)) = reply.read::<(String, Vec<u8>)>() else { return false };
            if text == assumed.text {
                return lineage == assumed.manifest.lineage;
            }
            self.learn(&assumed.index, text);
            has_changed = true;
            false
        };
        let confirmed: Vec<_> = assumed.iter().zip(replies.split_off(count)).map(confirm).collect();
        let mut replies = replies.into_iter();
        let mut answer = |asked: Asked| match asked {
            Asked::Nothing => None,
            Asked::Memory { is_known } => Some(read_recall(replies.next()?, is_known)),
            Asked::Part { assumed: at, spot, can_be_absent } => {
                let block = replies.next()?.read::<Option<Vec<u8>>>().ok()??;
                if !confirmed[at] {
                    return None;
                }
                let live = assumed[at].manifest.live.as_ref()?;
                if live.plan.shape.holds(&block, spot.seed) {
                    Some((Existence::Present, 0))
                } else if can_be_absent {
                    Some((Existence::Absent, 0))
                } else {
                    None
                }
            }
        };
        (asked.into_iter().map(|asked| answer(asked).unwrap_or(UNKNOWN)).collect(), has_changed)
    }

    fn assume(&self, index: IndexName) -> Assumed {
        let (text, manifest) = lock(&self.manifests).get(&index).cloned().unwrap_or_default();
        Assumed { index, text, manifest }
    }

    fn learn(&self, index: &IndexName, text: Vec<u8>) {
        let manifest = Arc::new(parse(&text));
        let mut manifests = lock(&self.manifests);
        if manifests.len() >= MAX_INDEXES {
            manifests.clear();
        }
        manifests.insert(index.clone(), (text, manifest));
    }
}
