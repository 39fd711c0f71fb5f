//! The rounds in which a follower reads a table's new rows, and for which requests wait.

use std::sync::Arc;

use nilgate_engine::protocol::Rounds;

use super::{Catalog, IndexName};
use crate::redis::lua::index::{Operation, Reply};

/// How long after its last call a follower counts as away. A request would wait a little longer.
const ATTENDANCE_MS: u64 = 1750;

impl Catalog {
    /// Says that a follower is there, and returns how many requests wait for its next round.
    pub async fn attend(&self, index: &IndexName) -> anyhow::Result<u64> {
        self.one(Operation::new("attend", index.own_key("rounds"), ATTENDANCE_MS)).await
    }

    /// Returns the round's number. Call it before the table is read.
    pub async fn begin_round(&self, index: &IndexName) -> anyhow::Result<u64> {
        self.one(Operation::bare("begin_round", index.own_key("rounds"))).await
    }

    /// Call it once all that the round has read is published.
    pub async fn end_round(&self, index: &IndexName, number: u64) -> anyhow::Result<()> {
        self.one(Operation::new("end_round", index.own_key("rounds"), number)).await
    }

    pub(super) async fn is_attended(&self, index: &IndexName) -> anyhow::Result<bool> {
        self.one(Operation::bare("EXISTS", index.own_key("rounds"))).await
    }

    /// Asks for a round on behalf of `count` requests. Their verdicts do not wait for this.
    pub(super) fn want_round(self: &Arc<Self>, index: &IndexName, count: usize) {
        let catalog = self.clone();
        let want = Operation::new("want_round", index.own_key("rounds"), count);
        tokio::spawn(async move { catalog.one::<()>(want).await });
    }
}

pub fn rounds_query(index: &IndexName) -> Operation {
    Operation::bare("GET", index.own_key("rounds"))
}

/// Reads the reply to [`rounds_query`]. `None` if the follower is away.
pub fn read_rounds(reply: Reply) -> Option<Rounds> {
    let bytes = reply.read::<Option<Vec<u8>>>().ok()??;
    let number =
        |at: usize| Some(bytes.get(at..at + 6)?.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte)));
    Some(Rounds { next: number(0)? + 1, ended: number(6)? })
}
