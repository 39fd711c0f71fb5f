//! What state an index is in.

use std::collections::BTreeMap;
use std::ops::Range;

use nilgate_engine::index::{Edition, HEADER_BYTES, Part, Shape};
use serde::Serialize;
use tokio::time::Instant;

use super::{Catalog, IndexName, PATIENCE, Reading};
use crate::now_ms;
use crate::redis::lua::index::Operation;

/// How much of a Bloom filter's part is read. Its bits are spread evenly, so that speaks for the rest.
const SAMPLE_BYTES: u32 = 16 << 10;
const PARTS_AT_ONCE: usize = 64;
const MADE_UP_IDS: u32 = 2_000_000;

#[derive(Clone, Default, Serialize)]
pub struct Status {
    pub state: State,
    /// Why this Redis can hold no index that refuses anything.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
    pub kind: &'static str,
    pub parts: Parts,
    pub bytes: u64,
    /// Counted in a bitmap, and estimated in a Bloom filter.
    pub ids: u64,
    /// The fullest period's share of its capacity.
    pub fill: f64,
    /// The latest time for which anyone vouches.
    pub watermark_ms: u64,
    /// A time before it for which nobody does.
    pub gap_ms: Option<Range<u64>>,
    /// How long one ID stands for. The watermark may be this far behind and yet lack nothing.
    pub unit_ms: u64,
    pub loaded_ms: u64,
    pub loading_ms: Option<u64>,
    /// Whether the IDs hold a time. If not, only a follower moves the watermark.
    pub holds_time: bool,
    pub follower: Follower,
    /// How many refused IDs the follower has found in the table after all.
    pub mended: u64,
    /// Entries in the inbox.
    pub waiting: u64,
    /// The rate in the fullest part, once it has been [measured](Catalog::measure).
    pub false_positive: Option<f64>,
    #[serde(skip)]
    fullest: Option<(Shape, String)>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    NotLoaded,
    /// Redis has failed over or restarted since the last load.
    InDoubt,
    /// Some parts answer "unknown".
    Partial,
    Whole,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Follower {
    #[default]
    None,
    Following,
    Away,
    /// It reads a replica, so no request waits for it.
    OnReplica,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Parts {
    pub whole: u64,
    /// Missing, or there but not known to be complete.
    pub lost: u64,
    pub unreachable: u64,
}

impl Catalog {
    pub async fn status(&self, index: &IndexName) -> anyhow::Result<Status> {
        let Reading { manifest, lineage, .. } = self.manifest(index).await?;
        let follower = match &manifest.following {
            None => Follower::None,
            Some(following) if following.is_replica => Follower::OnReplica,
            Some(_) if self.is_attended(index).await? => Follower::Following,
            Some(_) => Follower::Away,
        };
        let mut status = Status {
            follower,
            mended: manifest.mended,
            fault: self.store.index_fault(),
            watermark_ms: manifest.watermark_ms.max(manifest.published.as_ref().map_or(0, |it| it.end)),
            gap_ms: manifest.gap(),
            loaded_ms: manifest.loaded_ms,
            loading_ms: if manifest.next.is_some() { Some(manifest.loading_ms) } else { None },
            waiting: self.inbox(index).length().await?,
            ..Status::default()
        };
        let Some(live) = &manifest.live else { return Ok(status) };
        self.survey(index, live, &manifest.seal, &mut status).await;
        status.state = match manifest.trusted(&lineage) {
            None => State::InDoubt,
            Some(_) if status.parts.lost + status.parts.unreachable > 0 => State::Partial,
            Some(_) => State::Whole,
        };
        Ok(status)
    }

    /// Tries made-up IDs on the bits of the fullest part.
    pub async fn measure(&self, status: &mut Status) -> anyhow::Result<()> {
        let Some((shape, key)) = &status.fullest else { return Ok(()) };
        let bits: Vec<u8> = self.one(Operation::new("GETRANGE", key.clone(), (HEADER_BYTES, -1))).await?;
        status.false_positive = Some(shape.measure(&bits, MADE_UP_IDS));
        Ok(())
    }

    async fn survey(&self, index: &IndexName, live: &Edition, seal: &str, status: &mut Status) {
        let plan = &live.plan;
        let shape = &live.plan.shape;
        let (kind, sampled) = match shape {
            Shape::Bitmap { .. } | Shape::Dense { .. } => ("bitmap", shape.part_bytes()),
            Shape::Bloom { .. } => ("bloom", shape.part_bytes().min(SAMPLE_BYTES)),
        };
        let parts: Vec<_> = plan.parts(live.periods(now_ms())).collect();
        let mut by_period = BTreeMap::<u32, f64>::new();
        let mut most_set = None;
        let mut overflow_fill: f64 = 0.0;
        for parts in parts.chunks(PARTS_AT_ONCE) {
            let survey = |part: &Part| {
                Operation::new("survey", index.part_key(plan, *part), (seal, HEADER_BYTES + sampled - 1))
            };
            let replies =
                self.store.perform(parts.iter().map(survey).collect(), Instant::now() + PATIENCE).await;
            for (part, reply) in parts.iter().zip(replies) {
                let Ok((is_whole, bytes, set)) = reply.read::<(bool, u64, u32)>() else {
                    status.parts.unreachable += 1;
                    continue;
                };
                if is_whole {
                    status.parts.whole += 1;
                } else {
                    status.parts.lost += 1;
                }
                status.bytes += bytes;
                *by_period.entry(part.period).or_default() +=
                    shape.count(f64::from(set) / f64::from(sampled * 8));
                most_set = most_set.max(Some((set, *part)));
                if shape.is_overflow(part.slot) {
                    overflow_fill = f64::from(set) / shape.overflow_capacity();
                }
            }
        }
        status.kind = kind;
        status.unit_ms = plan.unit_ms();
        status.ids = by_period.values().sum::<f64>().round() as u64;
        status.holds_time = plan.holds_time();
        status.fill = overflow_fill.max(by_period.into_values().fold(0.0, f64::max) / plan.capacity as f64);
        status.fullest = most_set.map(|(_, part)| (shape.clone(), index.part_key(plan, part)));
    }
}
