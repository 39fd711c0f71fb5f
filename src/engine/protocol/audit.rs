//! One line of the audit log.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::{Key, is_default, timestamp};

/// Something that the audit log records. An address is the only client key that it holds in the clear.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AuditEvent {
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
    /// Who did it, as they name themselves.
    #[serde(skip_serializing_if = "is_default")]
    pub operator: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub detail: Option<String>,
}

impl AuditEvent {
    pub fn new(event: &str, now_ms: u64) -> Self {
        Self { time: timestamp(now_ms), event: event.into(), ..Self::default() }
    }
}
