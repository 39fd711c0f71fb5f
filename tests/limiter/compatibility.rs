//! Every later release must read version 1 of the protocol and of the data in Redis. Add fixtures; change none.

use std::collections::BTreeMap;

use nilgate_engine::protocol::{BATCH_PATH, Batch, SYNC_PATH, SyncRequest, SyncResponse, Verdicts};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::rig::Rig;

pub const BATCH: &str = include_str!("fixtures/v1-batch.json");
pub const SYNC: &str = include_str!("fixtures/v1-sync.json");
const VERDICTS: &str = include_str!("fixtures/v1-verdicts.json");
const SYNCED: &str = include_str!("fixtures/v1-synced.json");

#[derive(Deserialize)]
pub struct Stored {
    /// When the fixtures' callouts arrive.
    pub now_ms: u64,
    strings_in_hex: BTreeMap<String, String>,
    /// Each entry is its ID, then its fields and values.
    streams: BTreeMap<String, Vec<Vec<String>>>,
}

impl Stored {
    pub fn read() -> Self {
        parse(include_str!("fixtures/v1-redis.json"))
    }

    pub fn strings(&self) -> impl Iterator<Item = (&str, Vec<u8>)> {
        self.strings_in_hex.iter().map(|(key, hex)| {
            let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
            (&**key, (0..hex.len()).step_by(2).map(byte).collect())
        })
    }
}

fn parse<T: DeserializeOwned>(text: &str) -> T {
    serde_json::from_str(text).unwrap()
}

#[tokio::test]
async fn old_callouts_on_old_data_get_the_same_answers() {
    let ((rig, clock), stored) = (Rig::with_clock().await, Stored::read());
    clock.set_clock(stored.now_ms);
    for (key, value) in stored.strings() {
        rig.redis.run::<()>(&[b"SET", key.as_bytes(), &value]).await;
    }
    for (key, entries) in &stored.streams {
        for entry in entries {
            rig.redis.run::<()>(&[&["XADD".into(), key.clone()], &entry[..]].concat()).await;
        }
    }
    assert_eq!(parse::<Verdicts>(&rig.caller.post(BATCH_PATH, BATCH).await.text()), parse(VERDICTS));
    assert_eq!(parse::<SyncResponse>(&rig.caller.post(SYNC_PATH, SYNC).await.text()), parse(SYNCED));
}

#[test]
fn no_field_is_renamed_or_dropped() {
    fn check<T: DeserializeOwned + Serialize>(text: &str) {
        assert_eq!(serde_json::to_value(parse::<T>(text)).unwrap(), parse::<serde_json::Value>(text));
    }
    check::<Batch>(BATCH);
    check::<Verdicts>(VERDICTS);
    check::<SyncRequest>(SYNC);
    check::<SyncResponse>(SYNCED);
}
