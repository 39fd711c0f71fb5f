//! The statistics in a [`SyncRequest`](super::SyncRequest). They name a client only by its address.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::sync::Tally;
use crate::base::{Grouping, Key, Network};
use crate::policy::Outline;

/// The most items in each list of a [`StatsReport`] but its tallies.
pub const MAX_STATS_ITEMS: usize = 128;
pub const MAX_ENVOY_NAME_BYTES: usize = 96;
/// The size of the networks that are counted.
pub const SHOWN_NETWORK: Grouping = Grouping { v4_prefix: 24, v6_prefix: 48 };

/// What one worker saw since its last report. It is sent until it is stored, and stored once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StatsReport {
    pub sender: Key,
    /// Rises from 1 for each sender, and none is sent until the one before is stored.
    pub number: u64,
    /// Every decision, and the origin's answers to the requests that were timed.
    pub tallies: Vec<Tally>,
    /// The addresses that sent most, each with a number of requests that it sent at least.
    pub heavy: Vec<(IpAddr, u64)>,
    /// Likewise for the requests that were stopped.
    pub refused: Vec<(IpAddr, u64)>,
    /// Likewise for groups of clients.
    pub groups: Vec<(GroupCount, u64)>,
    /// A sample of the stopped requests, each with its Unix time in milliseconds.
    pub incidents: Vec<(Incident, u64)>,
    pub sizes: Vec<LimitSize>,
    pub anomalies: Vec<Anomaly>,
    /// One of an Envoy's workers adds this every few seconds.
    pub envoy: Option<Announcement>,
    /// The outline of the announced policy, once a limiter has asked for it.
    pub outline: Option<Outline>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Announcement {
    /// The same for as long as the Envoy runs.
    pub id: Key,
    pub name: Arc<str>,
    /// [`Policy::digest`](crate::policy::Policy::digest).
    pub policy: Key,
    pub version: Arc<str>,
}

/// The requests of a group that passed, or those that were stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupCount {
    #[serde(rename = "g")]
    pub group: ClientGroup,
    #[serde(rename = "r")]
    pub is_refused: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClientGroup {
    Network(Network),
    Asn(u32),
    Country([char; 2]),
    /// One client's requests that a rule exempted.
    Exempt(IpAddr),
}

/// A request that was stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    pub address: IpAddr,
    pub route: Arc<str>,
    pub gate: Arc<str>,
    pub outcome: Arc<str>,
    pub reason: Arc<str>,
}

/// An adaptive limit's size at present.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LimitSize {
    /// [`NO_NAME`](crate::base::NO_NAME) at the top level.
    pub route: Arc<str>,
    pub gate: Arc<str>,
    pub size: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Anomaly {
    pub route: Arc<str>,
    pub sign: Arc<str>,
}

/// The route and the gate of what found no room under its own.
pub const OTHER: &str = "_other";
