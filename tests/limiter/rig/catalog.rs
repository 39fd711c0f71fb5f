//! An index and remembered misses, asked about as a filter does.

use nilgate_engine::features::existence::id_key;
use nilgate_engine::protocol::{
    BATCH_PATH, Batch, Existence, ExistenceQuery, MissReport, Publication, QueryTarget, RoundWait,
    SyncRequest, Verdicts,
};
use serde_json::json;

use super::{Caller, HOUR_MS, batch, key};
use crate::support::index::{Desk, Layout};
use crate::support::process::eventually;

pub const LAYOUT: Layout = Layout::Days;

pub fn desk(redis_url: &str) -> Desk {
    Desk::new(&LAYOUT.policy(json!({})), redis_url)
}

/// How many of `ids` the index calls absent.
pub async fn absent(caller: &Caller, ids: &[u64]) -> usize {
    let about = |id: &u64| QueryTarget::Index {
        name: "content".into(),
        id: id.to_string().into(),
        checks_fresh: true,
        wait: RoundWait::Impossible,
    };
    count_absent(caller, ids.iter().map(about).collect()).await
}

/// Each miss is remembered until its ID is published.
pub async fn misses_are_remembered_and_ended(caller: &Caller) {
    let caller = caller.within("default");
    let ids = Vec::from_iter(LAYOUT.ids(900..901).iter().map(u64::to_string));
    let miss = |id: &String| MissReport {
        key: id_key(id),
        variant: key(0),
        ttl_ms: HOUR_MS,
        route: "a".into(),
        id: None,
    };
    let queries = Vec::from_iter(ids.iter().map(|id| QueryTarget::Miss {
        key: id_key(id),
        variants: [key(0); 2],
        address: None,
        is_known: false,
    }));
    eventually("the misses are remembered", async || {
        caller.sync(SyncRequest { missing: ids.iter().map(miss).collect(), ..SyncRequest::default() }).await;
        count_absent(&caller, queries.clone()).await == ids.len()
    })
    .await;
    let publish = |id: &String| Publication { index: Some("content".into()), id: id.as_str().into() };
    let sync = SyncRequest { ids: ids[5..].iter().map(publish).collect(), ..SyncRequest::default() };
    // A filter, too, sends them until they are stored.
    eventually("the IDs are stored", async || !caller.sync(sync.clone()).await.ids_lost).await;
    assert_eq!(count_absent(&caller, queries).await, 5);
}

async fn count_absent(caller: &Caller, abouts: Vec<QueryTarget>) -> usize {
    let batch = batch("default", &[], &vec![Vec::new(); abouts.len()]);
    let queries = (0..)
        .zip(abouts)
        .map(|(question, about)| ExistenceQuery { question, refuses: true, about })
        .collect();
    let reply =
        caller.post(BATCH_PATH, serde_json::to_vec(&Batch { looks: queries, ..batch }).unwrap()).await;
    assert_eq!(reply.status, 200, "{}", reply.text());
    let Verdicts { verdicts, .. } = serde_json::from_slice(&reply.body).unwrap();
    verdicts.into_iter().filter(|verdict| verdict.as_ref().unwrap().found == [Existence::Absent]).count()
}
