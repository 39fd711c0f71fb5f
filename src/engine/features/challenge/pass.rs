//! How a pass lets its request by. It is charged once, in place of every gate that would challenge the request.

use super::prompt::Prompt;
use crate::base::Time;
use crate::limit::{ExceededCharge, LimitHits, PendingCharge};
use crate::policy::RoutedRequest;

/// A request's pass, while it meets its gates. The pass is looked for only once some gate may challenge it.
#[derive(Default)]
pub struct PassCheck {
    prompt: Option<Box<Prompt>>,
    state: PassState,
}

#[derive(Default)]
enum PassState {
    #[default]
    Lacking,
    /// The request has a valid pass. This holds what using it would cost.
    Held(Vec<PendingCharge>),
    /// It has been charged, or the request is for the site's own check.
    Excused,
}

/// A request's pass, while its limits are counted. It is used only if nothing but a challenge would stop the request.
#[derive(Default)]
pub enum PassOffer {
    #[default]
    None,
    /// The request's charges, with the pass in place of the limits that challenge.
    Ready(Vec<PendingCharge>),
    /// Those are being counted. This is what the challenges would have meant.
    Made { wait_ms: Option<u64>, exceeded: Vec<PendingCharge> },
}

impl PassCheck {
    /// Whether the request is already excused from challenges. Call it for each limit that might challenge.
    pub fn is_excused(&mut self, routed: &RoutedRequest<'_>, now: Time) -> bool {
        if self.prompt.is_none() {
            self.look_for_pass(routed, now);
        }
        matches!(self.state, PassState::Excused)
    }

    /// Excuses the request from a challenge if it can, adding the cost of that to `charges`.
    pub fn excuse(
        &mut self,
        routed: &RoutedRequest<'_>,
        charges: &mut Vec<PendingCharge>,
        now: Time,
    ) -> bool {
        if self.is_excused(routed, now) {
            return true;
        }
        let PassState::Held(cost) = &mut self.state else { return false };
        charges.append(cost);
        self.state = PassState::Excused;
        true
    }

    /// What the pass could do for a request with these `charges`, if it is still unused.
    pub fn offer(&self, charges: &[PendingCharge]) -> PassOffer {
        let PassState::Held(cost) = &self.state else { return PassOffer::None };
        let others = charges.iter().filter(|charge| !charge.limit.gate.challenges());
        let mut with_pass = Vec::from_iter(cost.iter().chain(others).cloned());
        PendingCharge::arrange(&mut with_pass);
        PassOffer::Ready(with_pass)
    }

    /// `None` if the request met no gate that may challenge it.
    pub fn into_prompt(self) -> Option<Box<Prompt>> {
        self.prompt
    }

    fn look_for_pass(&mut self, routed: &RoutedRequest<'_>, now: Time) {
        let policy = routed.policy;
        let prompt = Prompt::new(policy.challenge_on(routed.route()), routed);
        if policy.granted.iter().any(|challenge| challenge.is_own_page(routed.request.target())) {
            self.state = PassState::Excused;
        } else if let Some(cost) = prompt.holder.charges(routed, now) {
            self.state = PassState::Held(cost.into());
        }
        self.prompt = Some(Box::new(prompt));
    }
}

impl PassOffer {
    /// The charges with the pass. Empty unless it is [`Self::Ready`].
    pub fn charges(&mut self) -> &mut [PendingCharge] {
        match self {
            Self::Ready(charges) => charges,
            _ => &mut [],
        }
    }

    /// The charges to count in place of those that gave `found`, if only challenges among that would stop the request.
    pub fn make(&mut self, found: &LimitHits) -> Option<Vec<PendingCharge>> {
        let Self::Ready(charges) = self else { return None };
        let stops = || found.hits.iter().filter(|hit| hit.stops());
        if stops().next().is_none() || !stops().all(|hit| hit.gate.challenges()) {
            return None;
        }
        let charges = std::mem::take(charges);
        let exceeded = found.exceeded.iter().map(|exceeded| &exceeded.charge);
        *self = Self::Made {
            wait_ms: stops().filter_map(|hit| hit.wait_ms).max(),
            exceeded: exceeded.filter(|charge| charge.limit.gate.challenges()).cloned().collect(),
        };
        Some(charges)
    }

    /// Amends `found` if it says that the pass is no good. Its client is then as one with none: it waits no longer
    /// than the challenges asked, and its refusal is a strike.
    pub fn answer_for_bad_pass(&mut self, found: &mut LimitHits) {
        let Self::Made { wait_ms, exceeded } = self else { return };
        for hit in found.hits.iter_mut().filter(|hit| hit.gate.counts_passes()) {
            hit.wait_ms = hit.wait_ms.min(*wait_ms);
            for charge in exceeded.drain(..) {
                found.exceeded.push(ExceededCharge { charge, gate: hit.gate.id });
            }
        }
    }
}
