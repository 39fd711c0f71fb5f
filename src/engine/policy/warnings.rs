//! What is valid in a policy, but unlikely to do what its author meant.

use std::sync::Arc;

use super::Policy;
use super::gates::Gates;
use super::id::IdCheck;
use super::limit::{Count, Limit, OnMissing};
use super::route::Route;
use crate::base::Mode;
use crate::id::Format;
use crate::request::Source;

/// An ID layout that ends sooner than this gets a warning.
const LAYOUT_WARNING_MS: i128 = 2 * 366 * 86_400_000;
/// The longest window that suits a limit which follows the load. It recovers from a tenth in 58 windows: with this
/// one, ten minutes.
const LONGEST_LOAD_WINDOW_MS: u64 = 10_000;

impl Policy {
    pub fn warnings(&self, now_ms: u64) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.mode == Mode::Off {
            warnings.push("mode: the policy is off, so nothing is checked".to_owned());
        }
        for (index, route) in self.routes.iter().enumerate() {
            let found = [
                self.hidden(index),
                self.forgeable(route),
                self.solvable(route),
                layout_ending(route, now_ms),
            ];
            warnings.extend(found.into_iter().flatten().map(|warning| format!("routes[{index}].{warning}")));
        }
        for name in self.indexes.keys() {
            let grows =
                |(_, check): (usize, &IdCheck)| check.range.holds_time() && check.range.max_age_ms.is_none();
            let cause = match self.users(name).map(grows).max() {
                None => "no route in `routes` uses it, so it cannot be loaded",
                Some(true) => {
                    "with no `max_age` it grows for ever, and passes guesses older than its oldest ID"
                }
                Some(false) => continue,
            };
            warnings.push(format!("indexes.{name}: {cause}"));
        }
        let knows_empty = self.routes.iter().any(|route| route.empty.is_some());
        for (path, limit) in self.limits() {
            if limit.sources().any(|source| source.is_phone_with_no_country()) {
                warnings.push(format!("{path}: with no `country`, a number's national form is another key"));
            }
            let is_lacking =
                |route: &Arc<Route>| limit.sources().any(|source| source.check(Some(route)).is_err());
            if limit.gate.is_top_level() && !self.routes.is_empty() && self.routes.iter().all(is_lacking) {
                warnings.push(format!("{path}: it reads a capture that no route's `match` has"));
            }
            if limit.follows_load()
                && !limit.holds_slots()
                && limit.meter().window_ms > LONGEST_LOAD_WINDOW_MS
            {
                let advice = "write the same rate with a `window` of 1s";
                warnings.push(format!(
                    "{path}.window: by `load` it takes dozens of windows to recover; {advice}"
                ));
            }
            if matches!(limit.count, Count::EmptyResults) && !knows_empty {
                warnings.push(format!("{path}.count: no route has `empty`, so nothing is counted"));
            }
        }
        warnings
    }

    /// What to add, if the policy sends phone numbers or e-mail addresses to Redis and says nothing of `key_secret`.
    pub fn missing_key_secret(&self) -> Option<String> {
        if self.states_key_secret || self.limiter.is_none() {
            return None;
        }
        let has_contact = |limit: &Limit| {
            let ban_key = limit.ban.iter().flat_map(|ban| &ban.key);
            limit.key.iter().chain(&limit.distinct).chain(ban_key).any(Source::is_contact)
        };
        let (path, _) =
            self.limits().find(|(_, limit)| limit.gate.mode != Mode::Off && has_contact(limit))?;
        Some(format!(
            "key_secret: {path} counts phone numbers or e-mail addresses in Redis, and whoever reads Redis or the \
             audit log could recover them. Add \"key_secret\": {{\"env\": \"NILGATE_KEY_SECRET\"}}, which starts \
             every count and ban afresh, or \"key_secret\": false to keep the hashes unkeyed"
        ))
    }

    fn hidden(&self, index: usize) -> Option<String> {
        let (earlier, [route, ..]) = self.routes.split_at(index) else { return None };
        let later = route.matcher.as_ref()?;
        let first =
            earlier.iter().find(|route| route.matcher.as_ref().is_some_and(|first| first.covers(later)))?;
        Some(format!(
            "match: the earlier route `{}` takes all of these requests; put this one before it",
            first.name.0
        ))
    }

    /// Warns if only challenges guard a route's guesses, since a script can solve them for more.
    fn solvable(&self, route: &Route) -> Option<String> {
        let counts_guesses = |limit: &&Arc<Limit>| matches!(limit.count, Count::Statuses(_));
        let guards: Vec<_> = route.gates.limits().filter(counts_guesses).collect();
        let challenge = self.challenge_on(Some(route));
        let gain = u64::from(challenge.budget.meter().limit) * u64::from(challenge.cap.meter().limit);
        if guards.is_empty() || !guards.iter().all(|limit| limit.gate.challenges()) {
            return None;
        }
        let advice = "add a higher limit that refuses";
        Some(format!("limits: by solving challenges an address gets {gain} more tries an hour; {advice}"))
    }

    fn forgeable(&self, route: &Route) -> Option<String> {
        route.gates.limits().next()?;
        let are_dodged = |gates: &Gates| gates.limits().all(|limit| can_be_dodged(limit));
        if !are_dodged(&route.gates) || (route.inherit && !are_dodged(&self.gates)) {
            return None;
        }
        let advice = "add a limit on `ip` or on a verified claim";
        Some(format!(
            "limits: every key rests on something that the client can make up, for a fresh quota; {advice}"
        ))
    }
}

fn can_be_dodged(limit: &Limit) -> bool {
    let can_be_left_out =
        limit.on_missing == OnMissing::Skip && limit.key.iter().any(|part| part.can_be_missing(None));
    limit.gate.mode == Mode::Off || can_be_left_out || limit.key.iter().any(|part| part.can_be_made_up())
}

fn layout_ending(route: &Route, now_ms: u64) -> Option<String> {
    let ends = route.id.as_ref()?.range.formats.iter().map(|format| match format {
        Format::Decimal(layout) => layout.end_ms(),
        _ => i128::MAX,
    });
    let left_ms = ends.max()?.saturating_sub(now_ms.into());
    if left_ms >= LAYOUT_WARNING_MS {
        return None;
    }
    let when = if left_ms > 0 {
        format!("run out in {} days", left_ms / 86_400_000)
    } else {
        "have run out".to_owned()
    };
    Some(format!("id.format: the time bits {when}; list the next layout beside this one"))
}
