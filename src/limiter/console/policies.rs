//! The policy that a site's Envoys run, from the outline that they left in Redis.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use nilgate_engine::base::Key;
use nilgate_engine::policy::{MAX_OUTLINE_BYTES, Outline, OutlineError, Policy};
use serde_json::Value;

use super::fleet::{self, Envoy, Rule, Sighting, Table};
use super::off_thread;
use crate::{Service, lock};

/// The variable that holds a policy's `key_secret`. For several sites, any whose name starts so.
pub const KEY_SECRET_VARIABLE: &str = "NILGATE_KEY_SECRET";
/// How long an Envoy may be silent and still have a say in which policy is the site's.
pub const SILENCE_MS: u64 = 12_000;
const MAX_CACHED: usize = 16;

pub struct Policies {
    key_secrets: Vec<String>,
    /// Policies by digest, so none is ever stale.
    cache: Mutex<HashMap<Key, Arc<Opened>>>,
}

/// A policy, as read from its outline.
pub struct Opened {
    pub digest: Key,
    pub policy: Policy,
    /// Each route's `match`, as it was written.
    pub matches: BTreeMap<String, Value>,
    pub lacks_lists: bool,
    /// Why it cannot make clients' keys.
    pub keyless: Option<String>,
}

impl Policies {
    pub fn new(key_secrets: Vec<String>) -> Self {
        Self { key_secrets, cache: Mutex::default() }
    }

    fn open(&self, digest: Key, outline: &Outline) -> Result<Arc<Opened>, String> {
        let (policy, keys) = outline.open(&self.key_secrets).map_err(explain)?;
        let document: Value = serde_json::from_str(&outline.text).unwrap_or_default();
        let routes = document["routes"].as_array().into_iter().flatten();
        let matches =
            routes.filter_map(|it| Some((it["name"].as_str()?.into(), it["match"].clone()))).collect();
        let lacks_lists = outline.lacks_lists;
        let keyless = keys.err().map(explain);
        let opened = Arc::new(Opened { digest, policy, matches, lacks_lists, keyless });
        let mut cache = lock(&self.cache);
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        cache.insert(digest, opened.clone());
        Ok(opened)
    }
}

/// The policy that most of `envoys` run. The error is for the operator.
pub async fn current(
    service: &Arc<Service>,
    namespace: &str,
    envoys: &[Sighting<Envoy>],
) -> Result<Arc<Opened>, String> {
    let latest_ms = envoys.iter().map(|envoy| envoy.seen_ms).max().unwrap_or_default();
    let mut votes = BTreeMap::<Key, usize>::new();
    for envoy in envoys.iter().filter(|envoy| envoy.seen_ms + SILENCE_MS > latest_ms) {
        *votes.entry(envoy.thing.announced.policy).or_default() += 1;
    }
    let unannounced =
        "No Envoy has announced its policy lately. The `nilgate` commands work from the policy's file.";
    let (digest, _) = votes.into_iter().max_by_key(|(_, votes)| *votes).ok_or(unannounced)?;
    if let Some(opened) = lock(&service.policies.cache).get(&digest) {
        return Ok(opened.clone());
    }
    let stored = fleet::fetch(&service.store, [Table::outline(namespace, digest, Rule::Set)]).await;
    let outline: Outline = stored.and_then(|stored| stored.first()?.value()).ok_or(unannounced)?;
    let service = service.clone();
    off_thread(move || service.policies.open(digest, &outline)).await.map_err(|_| unannounced)?
}

fn explain(cause: OutlineError) -> String {
    let commands = "The `nilgate` commands work from the policy's file.";
    match cause {
        OutlineError::TooLarge => {
            format!("The policy is over {} KiB, too large to announce. {commands}", MAX_OUTLINE_BYTES >> 10)
        }
        OutlineError::Unreadable(cause) => {
            format!("This limiter cannot read the Envoys' policy ({cause}). Upgrade it.")
        }
        OutlineError::NeedsKeySecret => format!(
            "The policy has a `key_secret`, without which no client's key can be made. \
             Start this limiter with that value in {KEY_SECRET_VARIABLE}."
        ),
        OutlineError::WrongKeySecret => {
            format!("This limiter's {KEY_SECRET_VARIABLE} is not the policy's `key_secret`.")
        }
    }
}
