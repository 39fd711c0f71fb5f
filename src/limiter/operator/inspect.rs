//! Why is this customer blocked, and until when?

use std::sync::Arc;

use nilgate_engine::base::{Action, Gate, Key, Mode, NO_NAME, Time, timestamp};
use nilgate_engine::meter::{Algorithm, Counter, Meter};
use nilgate_engine::protocol::{
    Batch, Charge, LookupRequest, MAX_REPORTS, OPERATORS_GATE, Question, Reserve,
};
use serde::Serialize;

use super::customer::Probe;
use super::query::{CustomerQuery, OperatorResult};
use super::record::CustomerRecord;

const PATIENCE_MS: u32 = 5000;

#[derive(Serialize)]
pub struct Inspection {
    pub blocked: bool,
    /// When the last of the blocks ends; null if one has no end.
    pub until: Option<String>,
    pub findings: Vec<Observation>,
    /// The limits whose keys need more than was given, the rules that can block, and what Redis has lost.
    pub unchecked: Vec<String>,
}

#[derive(Serialize)]
pub struct Observation {
    pub kind: &'static str,
    pub route: String,
    pub gate: String,
    pub blocks: bool,
    pub shadow: bool,
    pub detail: String,
    pub until: Option<String>,
    /// The time that `until` shows.
    #[serde(skip)]
    until_ms: Option<u64>,
}

impl CustomerQuery<'_> {
    pub fn inspect(&self) -> OperatorResult<Inspection> {
        let mut observations = self.listings();
        let mut unchecked = Vec::new();
        let record = self.record()?;
        observations.extend(self.penalties(&record));
        if record.is_partial {
            unchecked.push("other bans, tags and counts (the list from Redis is incomplete)".into());
        }
        let mut probes = Vec::new();
        for probe in self.customer().probes() {
            match probe.key {
                Some(key) => probes.push((probe, key)),
                None => {
                    let parts: Vec<_> = probe.limit.key.iter().map(ToString::to_string).collect();
                    let route = probe.route;
                    let gate = &probe.limit.gate.name;
                    unchecked.push(format!("{route}/{gate} (by {})", parts.join(" and ")));
                }
            }
        }
        let rules = self.customer().blocking_rules();
        unchecked.extend(rules.map(|(route, gate)| format!("{route}/{} (a rule)", gate.name)));
        for probes in probes.chunks(MAX_REPORTS) {
            observations.extend(self.counts(probes)?);
        }
        // The allow list beats all else.
        for (route, gate) in self.customer().listings() {
            if gate.action == Action::Allow {
                for observation in &mut observations {
                    observation.blocks &= route != NO_NAME && route != observation.route;
                }
            }
        }
        observations.sort_by_key(|observation| !observation.blocks);
        let blocked = observations.iter().any(|it| it.blocks);
        let until = end_of_blocks(&observations).map(show_end);
        Ok(Inspection { blocked, until, findings: observations, unchecked })
    }

    /// Whether the customer is blocked by a count that a reset would clear.
    pub fn needs_reset(&self) -> OperatorResult<bool> {
        let probes = self.customer().probes().into_iter().filter(Probe::can_be_reset);
        let probes = Vec::from_iter(probes.filter_map(|probe| probe.key.map(|key| (probe, key))));
        for probes in probes.chunks(MAX_REPORTS) {
            if self.counts(probes)?.iter().any(|observation| observation.blocks) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn listings(&self) -> Vec<Observation> {
        let listing = |(route, gate): (&str, &Gate)| match gate.action {
            Action::Allow => Observation::new("allow", route, gate, "on the allow list".into(), false, None),
            _ => Observation::new("deny", route, gate, "on the deny list".into(), true, None),
        };
        self.customer().listings().into_iter().map(listing).collect()
    }

    fn penalties(&self, record: &CustomerRecord) -> Vec<Observation> {
        let customer = self.customer();
        let mut observations = Vec::new();
        for (ban, left_ms) in record.bans() {
            if !customer.may_bear(ban) {
                continue;
            }
            let Some(gate) = customer.gate_of(ban) else { continue };
            let mut detail = match (ban.note.as_str(), ban.count) {
                ("", _) if &*ban.gate == OPERATORS_GATE => "banned by an operator".to_owned(),
                ("", 1) => "banned".to_owned(),
                ("", count) => format!("banned {count} times running"),
                (note, _) => format!("banned by an operator: {note}"),
            };
            if customer.is_elsewhere(ban) {
                detail += ", at one address that may be a stranger's";
            }
            let until_ms = Some(record.now_ms + left_ms);
            observations.push(Observation::new("ban", &ban.route, &gate, detail, true, until_ms));
        }
        for (tag, left_ms) in record.tags(customer.operator_tables()) {
            let route = self.policy.route(&tag.route).map(|route| &**route);
            let Some(gate) = tag.gate(self.policy, route, Time::from_ms(0)) else { continue };
            let whom = if tag.everyone { "every client" } else { "a client" };
            let detail = format!("{whom} at the address is tagged after empty results");
            let until_ms = Some(record.now_ms + left_ms);
            observations.push(Observation::new("tag", &tag.route, &gate, detail, true, until_ms));
        }
        observations
    }

    fn counts(&self, probes: &[(Probe<'_>, Key)]) -> OperatorResult<Vec<Observation>> {
        let meters = self.meters(probes)?;
        let mut batch: Batch = self.batch();
        for (counter, ((probe, key), meter)) in (0..).zip(probes.iter().zip(&meters)) {
            let charge = Charge {
                counter,
                key: *key,
                cost: probe.least_cost(),
                item: 0,
                group: 0,
                peek: true,
                personal: false,
                reserve: Reserve::None,
            };
            batch.counters.push(Arc::new(Counter { name: probe.limit.counter.name.clone(), meter: *meter }));
            batch.questions.push(Question { patience_ms: PATIENCE_MS, charges: vec![charge] });
        }
        let verdicts = (self.ask)(LookupRequest { batch, ..LookupRequest::default() })?.verdicts;
        let mut observations = Vec::new();
        for (((probe, _), meter), verdict) in probes.iter().zip(meters).zip(verdicts) {
            let verdict =
                verdict.ok_or_else(|| format!("Redis gave no answer for `{}`", probe.limit.gate.name))?;
            let wait_ms = verdict.wait_ms(0);
            let most = meter.capacity();
            let mut detail = match verdict.left.first().copied().flatten() {
                _ if wait_ms > 0 && meter.algorithm == Algorithm::Distinct => {
                    format!("has its {most} different values")
                }
                _ if wait_ms > 0 => format!("at its limit of {most}"),
                Some(left) => format!("{} of {most} used", most - left),
                None => continue,
            };
            if !probe.is_personal() {
                detail += ", shared by all clients";
            }
            if probe.limit.when.is_some() {
                detail += ", where its `when` holds";
            }
            if probe.limit.follows_load() {
                detail += "; under load the limit is lower";
            }
            let until_ms = if wait_ms > 0 { Some(self.now_ms + wait_ms) } else { None };
            observations.push(Observation::new(
                "limit",
                probe.route,
                &probe.limit.gate,
                detail,
                wait_ms > 0,
                until_ms,
            ));
        }
        Ok(observations)
    }

    /// Each limit at its present size, set to tell of any use at all.
    fn meters(&self, probes: &[(Probe<'_>, Key)]) -> OperatorResult<Vec<Meter>> {
        let limits = || probes.iter().map(|(probe, _)| probe.limit);
        let reports =
            limits().filter_map(|it| Some(it.adaptive.as_ref()?.empty_report(it.meter()))).collect();
        let lookup = LookupRequest { batch: self.batch(), reports, ..LookupRequest::default() };
        let mut outlooks = (self.ask)(lookup)?.outlooks.into_iter();
        let meters = limits().map(|limit| {
            let meter = limit.adaptive.as_ref().map_or(*limit.meter(), |adaptive| {
                let outlook = outlooks.next().flatten().unwrap_or_default();
                adaptive.resize(limit.meter(), adaptive.learned(limit.meter(), &outlook, self.now_ms))
            });
            Meter { low: meter.capacity(), ..meter }
        });
        Ok(meters.collect())
    }
}

impl Observation {
    fn new(
        kind: &'static str,
        route: &str,
        gate: &Gate,
        detail: String,
        catches: bool,
        until_ms: Option<u64>,
    ) -> Self {
        let treatment = match gate.action {
            _ if !catches => "",
            Action::Refuse | Action::Allow => "; refused",
            Action::Challenge => "; challenged",
            Action::Drop => "; dropped",
            Action::CacheOnly => "; served from cache only",
            Action::Flag => "; flagged",
        };
        Self {
            kind,
            route: route.into(),
            gate: gate.name.to_string(),
            blocks: catches && gate.mode == Mode::Enforce && gate.action != Action::Flag,
            shadow: gate.mode != Mode::Enforce,
            detail: detail + treatment,
            until: until_ms.map(show_end),
            until_ms,
        }
    }
}

/// When the last block ends. `None` if there is none, or one has no end.
fn end_of_blocks(observations: &[Observation]) -> Option<u64> {
    let mut latest_ms = None;
    for block in observations.iter().filter(|it| it.blocks) {
        latest_ms = latest_ms.max(Some(block.until_ms?));
    }
    latest_ms
}

/// An end as it is shown: rounded up to a second.
fn show_end(until_ms: u64) -> String {
    timestamp(until_ms + 999)
}
