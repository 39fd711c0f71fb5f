//! What a sync brings back, and the bodies of the marks about tags.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::adaptive::Outlook;
use crate::ban::{Notice, Order, Suspect};
use crate::key::Key;
use crate::policy::Tagging;
use crate::protocol::{Feed, Mark};
use crate::tag::Tag;
use crate::tracker::Client;

pub enum News {
    Tracked(TagNews),
    /// With other Envoys' refusals, one of ours earns a ban.
    StruckOut {
        suspect: Suspect,
        address: IpAddr,
    },
    Banned {
        notice: Notice,
        ttl_ms: u64,
    },
    Ordered {
        order: Order,
        ttl_ms: u64,
    },
    Outlook {
        series: Arc<str>,
        outlook: Outlook,
    },
}

pub enum TagNews {
    /// With other Envoys' reports, one of ours earns a tag.
    Earned {
        tagging: Arc<Tagging>,
        client: Client,
        everyone: bool,
    },
    Tagged(Tagged),
    Ended(Ended),
}

/// The body of a mark in [`Feed::Tags`].
#[derive(Serialize, Deserialize)]
pub struct Tagged {
    pub client: Key,
    pub tag: Tag,
    /// Where the tag was earned, unless that is `client` itself. Operators find it by this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<Key>,
}

/// The body of a mark in [`Feed::Resets`].
#[derive(Serialize, Deserialize)]
pub struct Ended {
    pub entry: Key,
    pub reset_us: u64,
    pub within_ms: u64,
}

impl News {
    pub fn read(Mark { feed, ttl_ms, body }: &Mark, now_ms: u64) -> Option<Self> {
        let ttl_ms = *ttl_ms;
        Some(match feed {
            Feed::Tags => {
                let mut tagged: Tagged = serde_json::from_str(body).ok()?;
                tagged.tag.until_ms = now_ms.saturating_add(ttl_ms);
                Self::Tracked(TagNews::Tagged(tagged))
            }
            Feed::Resets => Self::Tracked(TagNews::Ended(serde_json::from_str(body).ok()?)),
            Feed::Bans => Self::Banned { notice: serde_json::from_str(body).ok()?, ttl_ms },
            Feed::Orders => Self::Ordered { order: serde_json::from_str(body).ok()?, ttl_ms },
            Feed::Unknown => return None,
        })
    }
}
