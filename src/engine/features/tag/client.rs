//! Who sent a request: the tags that it bears, and what its result will be counted against.

use std::sync::Arc;

use super::cookie::Visitor;
use super::streak::Streak;
use super::tagger::Tagger;
use crate::base::{Key, Mode, Signer, Time};
use crate::decision::GateHit;
use crate::policy::{RoutedRequest, TagRule};
use crate::protocol::Tag;
use crate::state::{ClientKeys, TagCandidate};

#[derive(Default)]
pub struct KnownClient {
    pub tags: Vec<Tag>,
    /// What the client is followed by.
    pub(super) own: Key,
    /// Set if its whole address is tagged.
    pub(super) tagged_address: Option<Key>,
    /// Set if the request's result will count.
    pub visit: Option<Visit>,
}

/// What a request's result needs to be counted.
pub struct Visit {
    pub(super) rule: Arc<TagRule>,
    pub(super) address: Key,
    /// The address and the User-Agent.
    pub(super) agent: Key,
    pub(super) cookie: Option<Visitor>,
    /// Set where a repeated resource counts once.
    pub(super) resource: Option<u32>,
    pub(super) is_cross_site: bool,
    is_https: bool,
}

impl Tagger {
    /// Finds who sent a request, and its tags. `is_pardoned` says whether an operator has freed an address of its
    /// tags.
    pub fn recognize(
        &self,
        routed: &RoutedRequest<'_>,
        is_pardoned: impl FnOnce(Key) -> bool,
        now: Time,
    ) -> KnownClient {
        let policy = routed.policy;
        if !policy.signer.can_sign() {
            return KnownClient::default();
        }
        let request = routed.request;
        let address = routed.reader.address_key();
        let user_agent = request.headers.get("user-agent").unwrap_or_default();
        let agent = policy.hasher.part(b'A', &address.0).part(b'h', user_agent).finish();
        let cookie = policy.signer.visitor(&request.headers, now);
        let own = cookie.as_ref().map_or(agent, |visitor| visitor.id);

        let mut tags = self.tags.tags(address, now);
        tags.retain(|tag| tag.until_ms > now.ms() && (tag.everyone || cookie.is_none()));
        let tagged_address = if tags.is_empty() { None } else { Some(address) };
        tags.extend(self.tags.tags(own, now));
        if let Some(Visitor { tag: Some(tag), .. }) = &cookie {
            tags.push(tag.clone());
        }
        if !tags.is_empty() && is_pardoned(address) {
            return KnownClient::default();
        }

        let Some(rule) = rule_to_count(routed, &tags, now) else {
            return KnownClient { tags, own, tagged_address, visit: None };
        };
        let resource = if rule.distinct {
            Some(policy.hasher.part(b'o', request.authority()).part(b'u', request.target()).finish().short())
        } else {
            None
        };
        let visit = Visit {
            rule: rule.clone(),
            address,
            agent,
            cookie,
            resource,
            is_cross_site: request.is_cross_site_subresource(),
            is_https: request.is_https(),
        };
        KnownClient { tags, own, tagged_address, visit: Some(visit) }
    }
}

/// The route's `tag`, unless the client bears one that does the same: a tag must not renew itself for as long as
/// its client keeps missing.
fn rule_to_count<'a>(routed: &'a RoutedRequest<'_>, tags: &[Tag], now: Time) -> Option<&'a Arc<TagRule>> {
    let rule = routed.route()?.tag_rule()?;
    let mut gates = tags.iter().filter_map(|tag| tag.gate(routed.policy, routed.route(), now));
    let is_borne = gates.any(|gate| gate.mode == rule.gate.mode && gate.action == rule.gate.action);
    if rule.gate.mode == Mode::Off || is_borne { None } else { Some(rule) }
}

impl Visit {
    /// Whether one of `hits` has allowed the request, so that its result does not count.
    pub fn is_allowed_by(&self, hits: &[GateHit]) -> bool {
        hits.iter().any(|hit| hit.gate.action.spares() && hit.gate.mode <= self.rule.gate.mode)
    }

    pub(super) fn candidate(&self) -> TagCandidate {
        let own = self.cookie.as_ref().map_or(self.agent, |visitor| visitor.id);
        TagCandidate { rule: self.rule.clone(), client: ClientKeys { address: self.address, own } }
    }

    /// What stands for the route in the cookie.
    pub(super) fn route_id(&self) -> u32 {
        self.rule.table_id.short()
    }

    pub(super) fn streak_in_cookie(&self) -> Streak {
        match &self.cookie {
            Some(Visitor { streak: (route_id, streak), .. }) if *route_id == self.route_id() => {
                streak.clone()
            }
            _ => Streak::default(),
        }
    }

    /// The Set-Cookie value for `visitor`. A tag in shadow sets none.
    pub(super) fn set_cookie(&self, signer: &Signer, visitor: &Visitor, now: Time) -> Option<String> {
        if self.rule.gate.mode == Mode::Enforce { signer.issue(visitor, self.is_https, now) } else { None }
    }
}
