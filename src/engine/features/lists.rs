//! How named lists reach the workers of an Envoy with no reload.
//!
//! `nilgate run` packs them as the configuration of an entry of their own. That stores them in shared data, and each
//! worker takes a copy from there, so a look-up needs no host call.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_bytes::Bytes;

use crate::base::{Host, Networks, Time};
use crate::policy::{ListSource, Policy};
use crate::state::{Store, Telemetry, cell_name};

/// The start of a package, which holds its number and whether a list is stale.
pub const HEAD_BYTES: usize = 21;
const REFRESH: Duration = Duration::from_millis(100);
const REMINDER: Duration = Duration::from_secs(10);

/// Each list's name and ranges.
type Contents<'a> = Vec<(&'a str, [&'a Bytes; 2])>;

/// Keeps one worker's lists up to date.
pub(crate) struct ListReader {
    store: Store,
    /// That of the package which this worker has.
    number: u64,
    read_at: Time,
    reminded_at: Time,
}

/// Packs lists as text. `number` rises with each package. `is_stale` says that some list could not be refreshed.
pub fn pack<'a>(number: u64, is_stale: bool, lists: impl Iterator<Item = (&'a str, &'a Networks)>) -> String {
    let contents: Contents<'_> =
        lists.map(|(name, networks)| (name, networks.bytes().map(Bytes::new))).collect();
    let mut text = format!("{number:020}{}", u8::from(is_stale));
    BASE64_STANDARD.encode_string(postcard::to_allocvec(&contents).unwrap_or_default(), &mut text);
    text
}

/// Stores a package, unless it or a later one is there. Every worker is given each, so `whole` is seldom called.
pub fn unpack(host: &dyn Host, head: &[u8], whole: impl FnOnce() -> Vec<u8>) -> Option<()> {
    let (stored, version) = host.load(&head_cell());
    if *head <= *stored {
        return Some(());
    }
    let contents = BASE64_STANDARD.decode(whole().get(HEAD_BYTES..)?).ok()?;
    host.store(&contents_cell(), &contents, host.load(&contents_cell()).1);
    host.store(&head_cell(), head, version);
    Some(())
}

impl ListReader {
    /// Gives `policy` the lists that are there now. `None` if it needs none from outside.
    pub fn new(policy: &mut Policy, store: &Store) -> Option<Self> {
        if policy.list_sources.values().all(|source| *source == ListSource::Policy) {
            return None;
        }
        let mut reader =
            Self { store: store.clone(), number: 0, read_at: Time::default(), reminded_at: Time::default() };
        reader.read(policy);
        Some(reader)
    }

    pub fn refresh(&mut self, policy: &mut Policy, telemetry: &mut Telemetry, now: Time) {
        if now.distance(self.read_at) < REFRESH {
            return;
        }
        self.read_at = now;
        let is_stale = self.read(policy);
        let missing = policy.list_sources.keys().find(|name| !policy.lists.contains_key(*name));
        if (missing.is_none() && !is_stale) || now.distance(self.reminded_at) < REMINDER {
            return;
        }
        self.reminded_at = now;
        match missing {
            Some(name) => {
                let line =
                    format!("the list `{name}` has not loaded, so the gates that need it do not apply");
                telemetry.complain("list_missing", &line, now);
            }
            None => telemetry.event("list_stale"),
        }
    }

    /// Takes in a new package, if there is one. Returns whether a list is stale.
    fn read(&mut self, policy: &mut Policy) -> bool {
        let head = self.store.bytes(&head_cell());
        let Some((is_stale, number)) = head.split_last() else { return false };
        let number = String::from_utf8_lossy(number).parse().unwrap_or_default();
        if number != self.number {
            self.number = number;
            let bytes = self.store.bytes(&contents_cell());
            for (name, ranges) in postcard::from_bytes::<Contents<'_>>(&bytes).unwrap_or_default() {
                if policy.list_sources.get(name).is_some_and(|source| *source != ListSource::Policy) {
                    // The old one goes first, as the VM never gives memory back.
                    policy.lists.remove(name);
                    policy.lists.insert(name.into(), Networks::from_bytes(ranges.map(|bytes| &**bytes)));
                }
            }
        }
        *is_stale == b'1'
    }
}

fn head_cell() -> String {
    cell_name("lists", "head")
}

fn contents_cell() -> String {
    cell_name("lists", "contents")
}
