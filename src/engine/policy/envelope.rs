//! A policy as one string, for a gateway's resource. An API server would drop its nulls and round its numbers.

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Envelope {
    /// If the policy is refused, requests pass unchecked. Otherwise a new Envoy answers them all with 503.
    #[serde(default)]
    pub fail_open: bool,
    pub policy: String,
}

impl Envelope {
    /// Reads the filter's configuration, which is an envelope or else a bare policy.
    pub fn open(configuration: &str) -> Self {
        serde_json::from_str(configuration)
            .unwrap_or_else(|_| Self { fail_open: false, policy: configuration.into() })
    }
}
