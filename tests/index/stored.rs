//! Indexes that format version 1 stored. Add fixtures; change none.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::support::index::{refused, start_small};
use crate::support::site::Backend;

#[derive(Deserialize)]
struct Stored {
    policy: Value,
    manifest: Value,
    parts_in_hex: BTreeMap<String, String>,
    real: Vec<u64>,
    absent: Vec<u64>,
}

#[tokio::test]
async fn a_bitmap_and_a_bloom_filter_still_answer() {
    for mut stored in serde_json::from_str::<Vec<Stored>>(include_str!("fixtures/v1-indexes.json")).unwrap() {
        let (site, _desk) = start_small(Backend::Redis, stored.policy).await;
        // They name the Redis that they were made in.
        let (redis, lineage) = (&site.redis[0], site.redis[0].info("master_replid").await);
        stored.manifest["lineage"] = lineage.clone().into();
        redis.run::<()>(&["SET", "ng1:default:index:{content}:manifest", &stored.manifest.to_string()]).await;
        for (key, hex) in &stored.parts_in_hex {
            let mut part = Vec::from_iter(
                (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()),
            );
            part[16..32].copy_from_slice(&lineage.as_bytes()[..16]);
            redis.run::<()>(&[b"SET", key.as_bytes(), &part]).await;
        }
        assert_eq!(
            [refused(&site, &stored.real).await, refused(&site, &stored.absent).await],
            [0, stored.absent.len()]
        );
    }
}
