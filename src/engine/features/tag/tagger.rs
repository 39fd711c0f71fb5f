//! Counts each client's results, and tags it when they are empty too often.

use std::time::Duration;

use super::client::Visit;
use super::cookie::Visitor;
use super::streak::Streak;
use super::streak_table::{MergedStreak, StreakTable};
use super::tag_table::TagTable;
use crate::base::{Key, Outcome, Random, Signer, Time};
use crate::limit::LocalCounts;
use crate::meter::Meter;
use crate::policy::TagRule;
use crate::protocol::{FeedEvent, StreakEnd, StreakMiss, StreakReport, Strike, Tag, TagEntry};
use crate::state::{ClientKeys, Outbox, PenaltyCandidate, QueuedStreak, Reporting, Store, TagCandidate};

const VISITOR_LIFE_MS: u64 = 86_400_000;
/// How long the end of a streak stays in its feed. Only running Envoys hold streaks, and they read it often.
const STREAK_END_LIFE: Duration = Duration::from_secs(10);

pub struct Tagger {
    streaks: StreakTable,
    strikes: LocalCounts,
    pub(super) tags: TagTable,
    random: Random,
}

impl Tagger {
    pub fn new(store: &Store, namespace: &str, random: Random) -> Self {
        Self {
            streaks: StreakTable::new(store),
            strikes: LocalCounts::new(store),
            tags: TagTable::new(store, namespace),
            random,
        }
    }

    /// Counts a result that was not empty, which ends the client's streak. Returns the cookie to set.
    pub fn on_found(&self, visit: &Visit, signer: &Signer, outbox: &mut Outbox, now: Time) -> Option<String> {
        let ended = Streak::ended_at(now.us());
        self.merge(&visit.candidate(), &ended, outbox, now);
        let visitor = visit.cookie.as_ref()?;
        // Its first miss came before it had the cookie.
        let client = ClientKeys { address: visit.address, own: visit.agent };
        self.merge(&TagCandidate { rule: visit.rule.clone(), client }, &ended, outbox, now);
        if visit.streak_in_cookie().misses.is_empty() {
            return None;
        }
        // Else the cookie would carry the old misses to an Envoy that does not know of this result.
        visit.set_cookie(signer, &Visitor { streak: (visit.route_id(), ended), ..visitor.clone() }, now)
    }

    /// Counts an empty result. Returns the cookie to set.
    pub fn on_empty(
        &mut self,
        visit: &Visit,
        signer: &Signer,
        reporting: &mut Reporting,
        now: Time,
    ) -> Option<String> {
        let candidate = visit.candidate();
        let is_address_tagged = self.strike(&candidate, &mut reporting.outbox, now);
        if visit.is_cross_site {
            if is_address_tagged {
                count_tag(&visit.rule, reporting);
            }
            return None;
        }

        let miss =
            StreakMiss { at_us: now.us(), id: visit.resource.unwrap_or_else(|| self.random.key().short()) };
        let this_miss = Streak { reset_us: 0, misses: vec![miss] };
        let mut carried = visit.streak_in_cookie();
        carried.rewind(now);
        carried.merge(&this_miss, 0);
        let merged = self.merge(&candidate, &carried, &mut reporting.outbox, now);

        let mut visitor =
            visit.cookie.clone().unwrap_or_else(|| Visitor { id: self.random.key(), ..Visitor::default() });
        visitor.tag.take_if(|tag| tag.until_ms <= now.ms());
        if merged.completed {
            self.tag(&candidate, false, &mut reporting.outbox, now);
            visitor.tag = Some(Tag::new(&visit.rule, false, now));
            visitor.streak = (visit.route_id(), Streak::ended_at(now.us()));
            visitor.expires_ms = now.ms() + visit.rule.lasts_ms;
        } else {
            // A new visitor does not answer for the others at its address.
            let streak = if visit.cookie.is_some() { merged.streak.abridged() } else { this_miss };
            visitor.streak = (visit.route_id(), streak);
            visitor.expires_ms = now.ms() + VISITOR_LIFE_MS;
        }
        if is_address_tagged || merged.completed {
            count_tag(&visit.rule, reporting);
        }
        visit.set_cookie(signer, &visitor, now)
    }

    /// Tags a client, or `everyone` at its address, that the limiter has found to deserve it.
    pub fn on_earned(&self, candidate: &TagCandidate, everyone: bool, reporting: &mut Reporting, now: Time) {
        if self.tag(candidate, everyone, &mut reporting.outbox, now) {
            count_tag(&candidate.rule, reporting);
        }
    }

    /// Takes in a tag from the feed.
    pub fn apply_tag(&self, mut entry: TagEntry, ttl_ms: u64, now: Time) {
        entry.tag.until_ms = now.ms().saturating_add(ttl_ms);
        self.store(&entry, now);
    }

    /// Takes in the end of a streak from the feed.
    pub fn apply_streak_end(&self, end: &StreakEnd, now: Time) {
        self.streaks.end(end.entry, end.reset_us, now.ms() + end.within_ms, now);
    }

    /// Answers a [`RecallTags`](crate::protocol::OperatorOrder::RecallTags) order, by publishing the tags on
    /// `address` and those earned there.
    pub fn republish(&self, address: Key, outbox: &mut Outbox, now: Time) {
        for client in [address, earned_at(address)] {
            for tag in self.tags.tags(client, now) {
                publish_tag(TagEntry { client, tag, address: Some(address) }, outbox);
            }
        }
    }

    /// Adds `update` to the client's streak, and reports the result.
    fn merge(
        &self,
        candidate: &TagCandidate,
        update: &Streak,
        outbox: &mut Outbox,
        now: Time,
    ) -> MergedStreak {
        let TagCandidate { rule, client } = candidate;
        let completes = !update.misses.is_empty();
        let merged = self.streaks.merge(rule, client.own, update, completes, now);
        if outbox.is_connected() {
            let Streak { reset_us, misses } = merged.streak.clone().abridged();
            // Most results that are not empty change nothing elsewhere.
            let is_urgent = merged.had_misses || !misses.is_empty();

            let report = StreakReport {
                name: rule.streak.clone(),
                key: client.own,
                after: rule.after,
                within_ms: rule.within_ms,
                reset_us,
                misses,
                completes,
            };
            let client = if completes { Some(*client) } else { None };
            outbox.add_streak(QueuedStreak { report, rule: rule.clone(), client }, is_urgent);
        }
        merged
    }

    /// Counts an empty result against the client's address. Returns whether that tags the address.
    fn strike(&self, candidate: &TagCandidate, outbox: &mut Outbox, now: Time) -> bool {
        let rule = &candidate.rule;
        let address = candidate.client.address;
        let strike = Strike {
            name: rule.streak.clone(),
            key: address,
            after: rule.per_address,
            within_ms: rule.within_ms,
        };
        outbox.add_strike(strike, PenaltyCandidate::Tag(candidate.clone()));
        let meter = Meter::sliding_window(rule.per_address, rule.within_ms);
        self.strikes.strike(rule.table_id, address.within(rule.table_id), &meter, 1, now)
            && self.tag(candidate, true, outbox, now)
    }

    /// Tags a client, or `everyone` at its address. Returns whether the tag is new.
    fn tag(&self, candidate: &TagCandidate, everyone: bool, outbox: &mut Outbox, now: Time) -> bool {
        let TagCandidate { rule, client } = candidate;
        let tag = Tag::new(rule, everyone, now);
        let start_us = now.ms() * 1000;
        let entry = if everyone {
            TagEntry { client: client.address, tag, address: None }
        } else {
            self.streaks.end(client.own.within(rule.table_id), start_us, now.ms() + rule.within_ms, now);
            TagEntry { client: client.own, tag, address: Some(client.address) }
        };
        if !self.store(&entry, now) {
            return false;
        }
        publish_tag(entry, outbox);
        if !everyone {
            // The misses that earned it are used up, on the other Envoys too.
            publish_streak_end(rule, client.own, start_us, outbox, now);
        }
        true
    }

    /// Puts a tag in this Envoy's table. Returns whether it is new.
    fn store(&self, entry: &TagEntry, now: Time) -> bool {
        let is_new = self.tags.add(entry.client, &entry.tag, now);
        if is_new && let Some(address) = entry.address {
            self.tags.extend(earned_at(address), &entry.tag, now);
        }
        is_new
    }
}

/// Tells the other Envoys that a client's misses up to `reset_us` no longer count.
pub fn publish_streak_end(rule: &TagRule, client: Key, reset_us: u64, outbox: &mut Outbox, now: Time) {
    let end = StreakEnd { entry: client.within(rule.table_id), reset_us, within_ms: rule.within_ms };
    outbox.publish(FeedEvent::StreakEnd(end), now + STREAK_END_LIFE);
}

fn publish_tag(entry: TagEntry, outbox: &mut Outbox) {
    let until = Time::from_ms(entry.tag.until_ms);
    outbox.publish(FeedEvent::Tag(entry), until);
}

fn count_tag(rule: &TagRule, reporting: &mut Reporting) {
    reporting.telemetry.decision(&rule.route, &rule.gate.name, Outcome::Tagged.in_mode(rule.gate.mode));
}

/// The entry that notes the tags of single clients at an address. Only operators read it, once Redis has lost them.
fn earned_at(address: Key) -> Key {
    address.inverse()
}
