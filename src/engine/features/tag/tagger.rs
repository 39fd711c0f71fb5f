//! Follows clients' empty results, and tags the clients that keep getting them.

use std::sync::Arc;

use super::cookie::Visitor;
use super::streak::Streak;
use super::streak_table::StreakTable;
use super::tag_table::TagTable;
use crate::base::{Key, Mode, Random, Time};
use crate::features::ban::Bans;
use crate::limit::LocalCounts;
use crate::meter::Meter;
use crate::policy::{Policy, TagRule};
use crate::protocol::{StreakMiss, Tag, TagEntry};
use crate::request::Reader;
use crate::state::{Outbox, Store, TagEvent};

const VISITOR_LIFE_MS: u64 = 86_400_000;

pub struct Tagger {
    streaks: StreakTable,
    strikes: LocalCounts,
    marks: TagTable,
    random: Random,
    /// `None` with no limiter.
    pub outbox: Option<Outbox>,
}

#[derive(Clone, Copy)]
pub struct ClientKeys {
    pub address: Key,
    /// What it is followed by: its cookie if it has one, and otherwise its address and User-Agent.
    pub own: Key,
}

/// What is known of a request's client.
#[derive(Default)]
pub struct KnownClient {
    pub tags: Vec<Tag>,
    /// What the client is followed by.
    pub own: Key,
    /// Set if its whole address is tagged.
    pub tagged_address: Option<Key>,
    /// Set if the request's result will count.
    pub visit: Option<Visit>,
}

/// What a request's result needs to be counted.
pub struct Visit {
    pub tag_rule: Arc<TagRule>,
    address: Key,
    /// The address and the User-Agent.
    agent: Key,
    cookie: Option<Visitor>,
    /// Set where a repeated resource counts once.
    resource: Option<u32>,
    cross_site: bool,
    https: bool,
}

#[derive(Default)]
pub struct TagResult {
    pub set_cookie: Option<String>,
    pub tagged: bool,
}

impl Tagger {
    pub fn new(store: &Store, policy: &Policy, random: Random) -> Self {
        Self {
            streaks: StreakTable::new(store),
            strikes: LocalCounts::new(store),
            marks: TagTable::new(store, &policy.namespace),
            random,
            outbox: policy.limiter.as_ref().map(|_| Outbox::default()),
        }
    }

    pub fn recognize(&self, reader: &Reader<'_>, bans: &Bans, now: Time) -> KnownClient {
        let (policy, request, route) = (reader.policy, reader.request, reader.choice.route.as_deref());
        if !policy.signer.can_sign() {
            return KnownClient::default();
        }
        let address = reader.address_key();
        let user_agent = request.headers.get("user-agent").unwrap_or_default();
        let agent = policy.hasher.part(b'A', &address.0).part(b'h', user_agent).finish();
        let cookie = policy.signer.visitor(&request.headers, now);
        let own = cookie.as_ref().map_or(agent, |visitor| visitor.id);

        let mut tags = self.marks.tags(address, now);
        tags.retain(|tag| tag.until_ms > now.ms() && (tag.everyone || cookie.is_none()));
        let tagged_address = if tags.is_empty() { None } else { Some(address) };
        tags.extend(self.marks.tags(own, now));
        tags.extend(cookie.as_ref().and_then(|visitor| visitor.tag.clone()));
        if !tags.is_empty() && bans.is_pardoned(address, now) {
            return KnownClient::default();
        }
        // Otherwise a tag would renew itself for as long as the client kept missing.
        let is_served = |tag_rule: &Arc<TagRule>| {
            let gates = tags.iter().filter_map(|tag| tag.gate(policy, route, now));
            gates
                .into_iter()
                .any(|gate| (gate.mode, gate.action) == (tag_rule.gate.mode, tag_rule.gate.action))
        };
        let tag_rule =
            route.and_then(|route| route.tag_rule()).filter(|it| it.gate.mode != Mode::Off && !is_served(it));
        let resource =
            || policy.hasher.part(b'o', request.authority()).part(b'u', request.target()).finish().short();
        let visit = tag_rule.map(|tag_rule| Visit {
            tag_rule: tag_rule.clone(),
            address,
            agent,
            cookie,
            resource: tag_rule.distinct.then(resource),
            cross_site: request.is_cross_site_subresource(),
            https: request.is_https(),
        });
        KnownClient { tags, own, tagged_address, visit }
    }

    /// The tags that this Envoy holds on an address, and those that clients there have earned.
    pub fn tags_at(&self, address: Key, now: Time) -> Vec<TagEntry> {
        let mut all = Vec::new();
        for client in [address, earned_at(address)] {
            let tags = self.marks.tags(client, now).into_iter();
            all.extend(tags.map(|tag| TagEntry { client, tag, address: Some(address) }));
        }
        all
    }

    pub fn hit(&mut self, policy: &Policy, visit: Visit, now: Time) -> TagResult {
        let ended = Streak::ended_at(now.us());
        self.merge(&visit.tag_rule, visit.client(), &ended, now);
        // Its first miss came before it had the cookie.
        if visit.cookie.is_some() {
            self.merge(&visit.tag_rule, ClientKeys { address: visit.address, own: visit.agent }, &ended, now);
        }
        // Else the cookie would carry the old misses to an Envoy that has not heard of the hit.
        let stale = visit.cookie.as_ref().filter(|_| !visit.streak_in_cookie().misses.is_empty());
        let visitor = stale.map(|visitor| Visitor { streak: (visit.route_id(), ended), ..visitor.clone() });
        TagResult { set_cookie: visitor.and_then(|it| visit.set_cookie(policy, &it, now)), tagged: false }
    }

    pub fn miss(&mut self, policy: &Policy, visit: Visit, now: Time) -> TagResult {
        let (tag_rule, client) = (&visit.tag_rule, visit.client());
        let struck_out = self.strike(policy, tag_rule, client, now);
        if visit.cross_site {
            return TagResult { set_cookie: None, tagged: struck_out };
        }
        let miss =
            StreakMiss { at_us: now.us(), id: visit.resource.unwrap_or_else(|| self.random.key().short()) };
        let this_miss = Streak { reset_us: 0, misses: vec![miss] };
        let mut carried = visit.streak_in_cookie();
        carried.rewind(now);
        carried.merge(&this_miss, 0);
        let streak = self.merge(tag_rule, client, &carried, now);

        let mut visitor =
            visit.cookie.clone().unwrap_or_else(|| Visitor { id: self.random.key(), ..Visitor::default() });
        visitor.tag = visitor.tag.filter(|tag| tag.until_ms > now.ms());
        let completed = streak.is_none();
        let streak = match streak {
            // A new visitor does not answer for the others at its address.
            Some(streak) => {
                if visit.cookie.is_some() {
                    streak.abridged()
                } else {
                    this_miss
                }
            }
            None => {
                visitor.tag = Some(self.tag(policy, tag_rule, client, false, now).0);
                Streak::ended_at(now.us())
            }
        };
        visitor.streak = (visit.route_id(), streak);
        visitor.expires_ms = now.ms() + if completed { tag_rule.lasts_ms } else { VISITOR_LIFE_MS };
        TagResult { set_cookie: visit.set_cookie(policy, &visitor, now), tagged: struck_out || completed }
    }

    /// Applies what the limiter knows. Returns the tagging if that tags a client for the first time.
    pub fn hear(&mut self, policy: &Policy, news: TagEvent, now: Time) -> Option<Arc<TagRule>> {
        match news {
            TagEvent::Earned { tag_rule, client, everyone } => {
                let is_new = self.tag(policy, &tag_rule, client, everyone, now).1;
                return is_new.then_some(tag_rule);
            }
            TagEvent::Tagged(tagged) => _ = self.mark(&tagged, now),
            TagEvent::Ended(ended) => {
                self.streaks.end(ended.entry, ended.reset_us, now.ms() + ended.within_ms, now)
            }
        }
        None
    }

    /// Returns the client's streak, or `None` if `news` completes it.
    fn merge(
        &mut self,
        tag_rule: &Arc<TagRule>,
        client: ClientKeys,
        news: &Streak,
        now: Time,
    ) -> Option<Streak> {
        let may_complete = !news.misses.is_empty();
        let merged = self.streaks.merge(tag_rule, client.own, news, may_complete, now);
        if let Some(outbox) = &mut self.outbox {
            outbox.streak(tag_rule, client.own, may_complete.then_some(client), &merged);
        }
        if merged.completed { None } else { Some(merged.streak) }
    }

    fn strike(&mut self, policy: &Policy, tag_rule: &Arc<TagRule>, client: ClientKeys, now: Time) -> bool {
        if let Some(outbox) = &mut self.outbox {
            outbox.strike(tag_rule, client);
        }
        let meter = Meter::sliding_window(tag_rule.per_address, tag_rule.within_ms);
        self.strikes.strike(tag_rule.table_id, client.address.within(tag_rule.table_id), &meter, 1, now)
            && self.tag(policy, tag_rule, client, true, now).1
    }

    /// Tags a client, or `everyone` at its address. Says whether it is new.
    fn tag(
        &mut self,
        policy: &Policy,
        tag_rule: &Arc<TagRule>,
        client: ClientKeys,
        everyone: bool,
        now: Time,
    ) -> (Tag, bool) {
        let tag = Tag::new(policy, tag_rule, everyone, now);
        let tagged = if everyone {
            TagEntry { client: client.address, tag, address: None }
        } else {
            let entry = client.own.within(tag_rule.table_id);
            self.streaks.end(entry, now.ms() * 1000, now.ms() + tag_rule.within_ms, now);
            TagEntry { client: client.own, tag, address: Some(client.address) }
        };
        let is_new = self.mark(&tagged, now);
        if is_new && let Some(outbox) = &mut self.outbox {
            outbox.tagged(tag_rule, &tagged, now);
        }
        (tagged.tag, is_new)
    }

    /// Returns whether the tag is new.
    fn mark(&self, tagged: &TagEntry, now: Time) -> bool {
        let is_new = self.marks.add(tagged.client, &tagged.tag, now);
        if is_new && let Some(address) = tagged.address {
            self.marks.extend(earned_at(address), &tagged.tag, now);
        }
        is_new
    }
}

/// The entry that notes the tags of single clients at an address. Only operators read it, once Redis has lost them.
fn earned_at(address: Key) -> Key {
    address.inverse()
}

impl Visit {
    fn client(&self) -> ClientKeys {
        ClientKeys {
            address: self.address,
            own: self.cookie.as_ref().map_or(self.agent, |visitor| visitor.id),
        }
    }

    fn route_id(&self) -> u32 {
        self.tag_rule.table_id.short()
    }

    fn streak_in_cookie(&self) -> Streak {
        let on_this_route = self.cookie.as_ref().filter(|visitor| visitor.streak.0 == self.route_id());
        on_this_route.map(|visitor| visitor.streak.1.clone()).unwrap_or_default()
    }

    fn set_cookie(&self, policy: &Policy, visitor: &Visitor, now: Time) -> Option<String> {
        (self.tag_rule.gate.mode == Mode::Enforce).then(|| policy.signer.issue(visitor, self.https, now))?
    }
}
