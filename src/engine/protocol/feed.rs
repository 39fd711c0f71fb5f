//! The feeds, through which tags, bans and orders reach every Envoy.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::bans::{BanEntry, OperatorOrder};
use super::overrides::OverrideEntry;
use crate::base::{Action, Key, Scope};

/// The body of an entry in [`Feed::Tags`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TagEntry {
    pub client: Key,
    pub tag: Tag,
    /// Where the tag was earned, unless that is `client` itself. Operators find it by this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<Key>,
}

/// The body of an entry in [`Feed::Resets`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StreakEnd {
    pub entry: Key,
    pub reset_us: u64,
    pub within_ms: u64,
}

/// How many of its latest entries [`Feed::Bans`] keeps.
pub const MAX_BANS: u32 = 200_000;

/// How many of its latest entries [`Feed::Orders`] keeps.
pub const MAX_ORDERS: u32 = 100_000;

/// One of the feeds. Each is bounded by itself, so that a flood of one kind cannot push out another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Feed {
    Tags,
    Resets,
    Bans,
    /// What operators do.
    Orders,
    Overrides,
    /// From a later release; skipped.
    #[serde(other)]
    Unknown,
}

impl Feed {
    /// The feeds that say who is blocked, in which operators look a customer up.
    pub const ON_RECORD: [Self; 3] = [Self::Tags, Self::Bans, Self::Orders];
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FeedEntry {
    pub feed: Feed,
    /// The life that it has left, so that no two machines' clocks are compared.
    pub ttl_ms: u64,
    /// A [`FeedEvent`], as JSON. Limiters pass it on unread, so a new kind needs no new limiter.
    pub body: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tag {
    /// Where it was earned.
    pub route: Arc<str>,
    pub until_ms: u64,
    pub shadow: bool,
    /// It is on an address, and covers all its clients.
    pub everyone: bool,
    /// Set if the route is in Envoy's metadata, where other routes' requests cannot look it up.
    pub terms: Option<(Scope, Action)>,
}

/// What a [`FeedEntry`] says. There is one kind for each feed.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum FeedEvent {
    Tag(TagEntry),
    StreakEnd(StreakEnd),
    Ban(BanEntry),
    Order(OperatorOrder),
    Override(OverrideEntry),
}

impl FeedEntry {
    /// Whether it only asks the Envoys what they hold.
    pub fn is_recall(&self) -> bool {
        matches!(
            self.event(),
            Some(FeedEvent::Order(OperatorOrder::Recall(_) | OperatorOrder::RecallTags(_)))
        )
    }

    pub fn new(event: &FeedEvent, ttl_ms: u64) -> Self {
        let feed = match event {
            FeedEvent::Tag(_) => Feed::Tags,
            FeedEvent::StreakEnd(_) => Feed::Resets,
            FeedEvent::Ban(_) => Feed::Bans,
            FeedEvent::Order(_) => Feed::Orders,
            FeedEvent::Override(_) => Feed::Overrides,
        };
        Self { feed, ttl_ms, body: serde_json::to_string(event).unwrap_or_default() }
    }

    /// Reads the body. `None` if it comes from a later release.
    pub fn event(&self) -> Option<FeedEvent> {
        match self.feed {
            Feed::Tags => serde_json::from_str(&self.body).ok().map(FeedEvent::Tag),
            Feed::Resets => serde_json::from_str(&self.body).ok().map(FeedEvent::StreakEnd),
            Feed::Bans => serde_json::from_str(&self.body).ok().map(FeedEvent::Ban),
            Feed::Orders => serde_json::from_str(&self.body).ok().map(FeedEvent::Order),
            Feed::Overrides => serde_json::from_str(&self.body).ok().map(FeedEvent::Override),
            Feed::Unknown => None,
        }
    }
}

impl FeedEvent {
    /// The ban, or the lifting of one, that it tells of.
    pub fn into_ban(self) -> Option<BanEntry> {
        match self {
            Self::Ban(ban) | Self::Order(OperatorOrder::Ban(ban)) => Some(ban),
            _ => None,
        }
    }
}
