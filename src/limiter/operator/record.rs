//! What the feed entries about one customer add up to.

use std::collections::BTreeMap;

use nilgate_engine::base::Key;
use nilgate_engine::protocol::{
    BanEntry, FeedEvent, LookupResponse, OperatorOrder, OperatorTables, OverrideEntry, Tag,
};

const PARDON: &str = "pardon";
/// How long a pardon outlasts its tags, whose cookies and feed entries end by different clocks.
const PARDON_SLACK_MS: u64 = 2000;

#[derive(Default)]
pub struct CustomerRecord {
    /// When it was read. A look-up can take seconds.
    pub now_ms: u64,
    /// Envoys may hold more than it shows.
    pub is_partial: bool,
    /// For each ban's key, the latest entry and the life that it has left.
    latest: BTreeMap<Key, (BanEntry, u64)>,
    /// For each ban's or override's key, the longest life among its entries.
    lives_ms: BTreeMap<Key, u64>,
    /// Each tag with its address, and with `until_ms` counted from now.
    tags: Vec<(Key, Tag)>,
    /// As `latest`, for overrides.
    overrides: BTreeMap<Key, (OverrideEntry, u64)>,
}

impl CustomerRecord {
    pub fn read(found: &LookupResponse, asked_ms: u64) -> Self {
        let now_ms = asked_ms.max(found.now_ms);
        let mut record = Self { now_ms, is_partial: found.is_partial, ..Self::default() };
        for entry in &found.marks {
            let ttl_ms = entry.ttl_ms;
            match entry.event() {
                Some(FeedEvent::Ban(ban) | FeedEvent::Order(OperatorOrder::Ban(ban))) => {
                    let life_ms = record.lives_ms.entry(ban.entry).or_default();
                    *life_ms = ttl_ms.max(*life_ms);
                    if record.latest.get(&ban.entry).is_none_or(|(known, _)| known.at_ms < ban.at_ms) {
                        record.latest.insert(ban.entry, (ban, ttl_ms));
                    }
                }
                Some(FeedEvent::Override(it)) => {
                    let life_ms = record.lives_ms.entry(it.entry()).or_default();
                    *life_ms = ttl_ms.max(*life_ms);
                    if record.overrides.get(&it.entry()).is_none_or(|(known, _)| known.at_ms < it.at_ms) {
                        record.overrides.insert(it.entry(), (it, ttl_ms));
                    }
                }
                Some(FeedEvent::Tag(it)) => {
                    record.add_tag(it.address.unwrap_or(it.client), Tag { until_ms: ttl_ms, ..it.tag });
                }
                _ => {}
            }
        }
        record
    }

    /// The bans in force, each with the time that it has left.
    pub fn bans(&self) -> impl Iterator<Item = (&BanEntry, u64)> {
        let all = self.latest.values().map(|(ban, ttl_ms)| (ban, ban.left_ms(*ttl_ms)));
        all.filter(|(ban, left_ms)| *left_ms > 0 && &*ban.gate != PARDON)
    }

    /// The latest entry for each ban, be it in force, remembered or lifted.
    pub fn latest_entries(&self) -> impl Iterator<Item = &BanEntry> {
        self.latest.values().map(|(ban, _)| ban).filter(|it| &*it.gate != PARDON)
    }

    /// The override that is in force on `entry`, with the time that it has left.
    pub fn override_on(&self, entry: Key) -> Option<(&OverrideEntry, u64)> {
        let (found, ttl_ms) = self.overrides.get(&entry)?;
        if *ttl_ms > found.memory_ms { Some((found, ttl_ms - found.memory_ms)) } else { None }
    }

    /// The tags in force, each with the time that it has left.
    pub fn tags(&self, operator_tables: OperatorTables) -> impl Iterator<Item = (&Tag, u64)> {
        let pardon = move |address: Key| self.latest.get(&address.within(operator_tables.pardons));
        let is_pardoned =
            move |address| pardon(address).is_some_and(|(ban, ttl_ms)| ban.left_ms(*ttl_ms) > 0);
        self.tags.iter().filter(move |(client, _)| !is_pardoned(*client)).map(|(_, tag)| (tag, tag.until_ms))
    }

    /// What frees an address of its tags, and how long that must last; `None` if it has none.
    pub fn pardon(&self, address: Key, operator_tables: OperatorTables) -> Option<(BanEntry, u64)> {
        let left_ms =
            self.tags.iter().filter(|(client, _)| *client == address).map(|(_, tag)| tag.until_ms).max()?;
        Some((
            BanEntry { count: 1, ..Self::blank_pardon(address, operator_tables) },
            left_ms + PARDON_SLACK_MS,
        ))
    }

    pub fn blank_pardon(address: Key, operator_tables: OperatorTables) -> BanEntry {
        let entry = address.within(operator_tables.pardons);
        BanEntry { entry, subjects: vec![address], gate: PARDON.into(), ..BanEntry::default() }
    }

    /// The time and the life for a new order on `entry`. It follows and outlives the others, whatever the clocks.
    pub fn successor(&self, entry: Key, lasts_ms: u64, now_ms: u64) -> (u64, u64) {
        let of_ban = self.latest.get(&entry).map(|(known, _)| known.at_ms);
        let known_ms = of_ban.or(self.overrides.get(&entry).map(|(known, _)| known.at_ms));
        let at_ms = known_ms.map_or(now_ms, |known_ms| now_ms.max(known_ms + 1));
        (at_ms, self.lives_ms.get(&entry).map_or(lasts_ms, |life_ms| lasts_ms.max(*life_ms)))
    }

    /// Adds a tag once, though several Envoys may have published it.
    fn add_tag(&mut self, client: Key, tag: Tag) {
        match self.tags.iter_mut().find(|(holder, known)| *holder == client && known.is_like(&tag)) {
            Some((_, known)) => known.until_ms = known.until_ms.max(tag.until_ms),
            None => self.tags.push((client, tag)),
        }
    }
}
