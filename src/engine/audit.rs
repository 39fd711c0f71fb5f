//! One line of the audit log.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::key::Key;
use crate::protocol::is_default;

/// An address is the only client key that it holds in the clear.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Event {
    pub time: String,
    pub event: String,
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: Arc<str>,
    #[serde(skip_serializing_if = "is_default")]
    pub route: Option<Arc<str>>,
    #[serde(skip_serializing_if = "is_default")]
    pub gate: Option<Arc<str>>,
    #[serde(skip_serializing_if = "is_default")]
    pub shadow: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub address: Option<IpAddr>,
    /// Hashes of the parts of the client's key.
    #[serde(skip_serializing_if = "is_default")]
    pub subjects: Vec<Key>,
    #[serde(skip_serializing_if = "is_default")]
    pub seconds: Option<u64>,
    /// Who did it, by their own word.
    #[serde(skip_serializing_if = "is_default")]
    pub operator: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub detail: Option<String>,
}

impl Event {
    pub fn new(event: &str, now_ms: u64) -> Self {
        Self { time: timestamp(now_ms), event: event.into(), ..Self::default() }
    }
}

/// RFC 3339, to the second.
pub fn timestamp(unix_ms: u64) -> String {
    /// The formatter fails after the year 9999.
    const LATEST_MS: u64 = 253_402_300_799_000;
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(unix_ms.min(LATEST_MS))).to_string()
}
