//! Answers a batch's existence queries in one round trip, with the manifests read beside the parts.

use std::sync::Arc;

use nilgate_engine::index::{Absence, HEADER_BYTES, IndexPlan, Manifest, Spot};
use nilgate_engine::protocol::{Existence, ExistenceQuery, QueryTarget, RoundWait, Rounds};
use tokio::time::Instant;

use super::misses::read_recall;
use super::rounds::{read_rounds, rounds_query};
use super::{Catalog, IndexName, MAX_INDEXES, parse};
use crate::lock;
use crate::redis::keys;
use crate::redis::lua::index::{Operation, Reply};

/// Whether a thing exists.
#[derive(Clone, Copy)]
pub struct Answer {
    pub existence: Existence,
    /// How much longer its miss is remembered.
    pub remembered_ms: u64,
    /// Set if the request is to wait for a round.
    pub rounds: Option<Rounds>,
}

/// A cached manifest. No answer rests on it until Redis has confirmed it.
struct Assumed {
    index: IndexName,
    text: Vec<u8>,
    manifest: Arc<Manifest>,
    is_confirmed: bool,
    /// `None` unless a follower attends.
    rounds: Option<Rounds>,
    /// The requests that begin to wait for its next round.
    newly_waiting: usize,
}

/// What was sent to Redis for one query.
enum Asked {
    Nothing,
    Memory { is_known: bool },
    Part { assumed: usize, spot: Spot, absence: Absence },
}

impl From<Existence> for Answer {
    fn from(existence: Existence) -> Self {
        Self { existence, remembered_ms: 0, rounds: None }
    }
}

impl Catalog {
    /// Answers each query. Whatever Redis has not confirmed by `deadline` is unknown.
    pub(crate) async fn look(
        self: &Arc<Self>,
        namespace: &Arc<str>,
        queries: &[ExistenceQuery],
        deadline: Instant,
    ) -> Vec<Answer> {
        if queries.is_empty() {
            return Vec::new();
        }
        let mut assumed = Vec::new();
        let (mut reads, has_changed) = self.read(namespace, queries, &mut assumed, deadline).await;
        if has_changed {
            assumed.clear();
            (reads, _) = self.read(namespace, queries, &mut assumed, deadline).await;
        }
        let mut answers = Vec::with_capacity(queries.len());
        for (query, (asked, reply)) in queries.iter().zip(reads) {
            let answer = match (asked, reply) {
                (Asked::Memory { is_known }, Some(reply)) => Some(read_recall(reply, is_known)),
                (Asked::Part { assumed: at, spot, absence }, Some(reply)) => {
                    self.judge(query, &mut assumed[at], spot, absence, reply)
                }
                _ => None,
            };
            answers.push(answer.unwrap_or(Existence::Unknown.into()));
        }
        for wanted in assumed.iter().filter(|it| it.newly_waiting > 0) {
            self.want_round(&wanted.index, wanted.newly_waiting);
        }
        self.spare_writers(namespace, queries, &mut answers, deadline).await;
        answers
    }

    /// Asks Redis once. Also says whether a manifest has changed, so that another try may know more.
    async fn read(
        &self,
        namespace: &Arc<str>,
        queries: &[ExistenceQuery],
        assumed: &mut Vec<Assumed>,
        deadline: Instant,
    ) -> (Vec<(Asked, Option<Reply>)>, bool) {
        let mut operations = Vec::new();
        let asked =
            Vec::from_iter(queries.iter().map(|query| self.ask(namespace, query, assumed, &mut operations)));
        let count = operations.len();
        for it in assumed.iter() {
            operations.push(Operation::bare("manifest", it.index.own_key("manifest")));
            if it.manifest.has_rounds() {
                operations.push(rounds_query(&it.index));
            }
        }

        let mut replies = self.store.perform(operations, deadline).await;
        let mut of_indexes = replies.split_off(count).into_iter();
        let mut has_changed = false;
        for it in assumed {
            match of_indexes.next().map(Reply::read::<(String, Vec<u8>)>) {
                Some(Ok((lineage, text))) if text == it.text => {
                    it.is_confirmed = lineage == it.manifest.lineage
                }
                Some(Ok((_, text))) => {
                    self.learn(&it.index, text);
                    has_changed = true;
                }
                _ => {}
            }
            if it.manifest.has_rounds() {
                it.rounds = of_indexes.next().and_then(read_rounds);
            }
        }
        let mut replies = replies.into_iter();
        let with_reply = |asked| match asked {
            Asked::Nothing => (asked, None),
            _ => (asked, replies.next()),
        };
        (asked.into_iter().map(with_reply).collect(), has_changed)
    }

    /// Adds the operation that one query needs, if any.
    fn ask(
        &self,
        namespace: &Arc<str>,
        query: &ExistenceQuery,
        assumed: &mut Vec<Assumed>,
        operations: &mut Vec<Operation>,
    ) -> Asked {
        match &query.about {
            QueryTarget::Miss { key, variants: [one, other], is_known, .. } => {
                operations.push(Operation::new(
                    "recall",
                    keys::misses(namespace, *key),
                    (&one.0[..], &other.0[..]),
                ));
                Asked::Memory { is_known: *is_known }
            }
            QueryTarget::Index { name, id, checks_fresh, .. } => {
                let at = assumed.iter().position(|it| it.index.name == *name).unwrap_or_else(|| {
                    assumed.push(self.assume(IndexName { namespace: namespace.clone(), name: name.clone() }));
                    assumed.len() - 1
                });
                let Assumed { index, manifest, .. } = &assumed[at];
                let found = manifest.find(&manifest.lineage, id, *checks_fresh, self.store.now_ms());
                let Some(((spot, absence), live)) = found.zip(manifest.live.as_ref()) else {
                    return Asked::Nothing;
                };
                operations.push(read_block(index, &manifest.seal, &live.plan, spot));
                Asked::Part { assumed: at, spot, absence }
            }
        }
    }

    /// Answers a query to an index from the block that Redis gave. `None` if nothing is known.
    fn judge(
        &self,
        query: &ExistenceQuery,
        assumed: &mut Assumed,
        spot: Spot,
        absence: Absence,
        reply: Reply,
    ) -> Option<Answer> {
        let QueryTarget::Index { id, wait, .. } = &query.about else { return None };
        let block = reply.read::<Option<Vec<u8>>>().ok()??;
        let shape = &assumed.manifest.live.as_ref()?.plan.shape;
        if !assumed.is_confirmed {
            return None;
        }
        if shape.holds(&block, spot.seed) {
            return Some(Existence::Present.into());
        }
        let existence = match (absence, wait) {
            (Absence::Proven, _) | (Absence::AfterRound, RoundWait::Over) => Existence::Absent,
            (Absence::AfterRound, RoundWait::Possible | RoundWait::Begun) if assumed.rounds.is_some() => {
                Existence::Pending
            }
            _ => return None,
        };
        if existence == Existence::Pending && query.refuses {
            assumed.newly_waiting += usize::from(*wait == RoundWait::Possible);
            return Some(Answer { rounds: assumed.rounds, ..existence.into() });
        }
        // An older filter would not publish what the origin has. And an origin that answers every ID must not fill
        // the overflow, which would force a rebuild.
        let may_pass = query.refuses && *wait != RoundWait::Impossible && !shape.is_overflow(spot.part.slot);
        if assumed.manifest.following.is_some() && self.note_absent(&assumed.index, id, may_pass) {
            return Some(Existence::Doubted.into());
        }
        Some(existence.into())
    }

    fn assume(&self, index: IndexName) -> Assumed {
        let (text, manifest) = lock(&self.manifests).get(&index).cloned().unwrap_or_default();
        Assumed { index, text, manifest, is_confirmed: false, rounds: None, newly_waiting: 0 }
    }

    fn learn(&self, index: &IndexName, text: Vec<u8>) {
        let manifest = Arc::new(parse(&text));
        let mut manifests = lock(&self.manifests);
        if manifests.len() >= MAX_INDEXES {
            manifests.clear();
        }
        manifests.insert(index.clone(), (text, manifest));
    }
    /// Whether the live edition has each ID, however new it is; `None` where it cannot say.
    pub async fn holds(&self, index: &IndexName, ids: &[String]) -> anyhow::Result<Vec<Option<bool>>> {
        let reading = self.manifest(index).await?;
        let Some(live) = reading.manifest.trusted(&reading.lineage) else { return Ok(vec![None; ids.len()]) };
        let now_ms = self.store.now_ms();
        let spots = Vec::from_iter(ids.iter().map(|id| Some(live.plan.find(id, now_ms)?.0)));
        let read = |spot: &Spot| read_block(index, &reading.manifest.seal, &live.plan, *spot);
        let mut blocks =
            self.all::<Option<Vec<u8>>>(spots.iter().flatten().map(read).collect()).await?.into_iter();
        let mut holds = |spot: Spot| Some(live.plan.shape.holds(&blocks.next()??, spot.seed));
        Ok(spots.into_iter().map(|spot| holds(spot?)).collect())
    }
}

fn read_block(index: &IndexName, seal: &str, plan: &IndexPlan, spot: Spot) -> Operation {
    let block = plan.shape.block(spot.seed);
    let arguments = (seal, HEADER_BYTES + block.start, HEADER_BYTES + block.end - 1);
    Operation::new("read_block", index.part_key(plan, spot.part), arguments)
}
