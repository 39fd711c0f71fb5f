//! Why is this customer blocked, and until when?

use std::sync::Arc;

use nilgate_engine::base::{Action, Gate, Key, Mode, NO_NAME, Network, Time, timestamp};
use nilgate_engine::meter::{Algorithm, Counter, Meter};
use nilgate_engine::protocol::{
    Batch, Charge, FOR_GOOD_MS, LookupRequest, MAX_REPORTS, OPERATORS_GATE, Question, Reserve,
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
                None if self.network.is_some() => {}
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
        observations.extend(overrides(&probes, &record));
        for probes in probes.chunks(MAX_REPORTS) {
            observations.extend(self.counts(probes, &record)?);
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
        let record = self.record()?;
        for probes in probes.chunks(MAX_REPORTS) {
            if self.counts(probes, &record)?.iter().any(|observation| observation.blocks) {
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
            if let Some(Network(network)) = ban.network {
                detail += &format!(", with all of {network}");
            }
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

    fn counts(
        &self,
        probes: &[(Probe<'_>, Key)],
        record: &CustomerRecord,
    ) -> OperatorResult<Vec<Observation>> {
        let meters = self.meters(probes, record)?;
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
    fn meters(&self, probes: &[(Probe<'_>, Key)], record: &CustomerRecord) -> OperatorResult<Vec<Meter>> {
        let limits = || probes.iter().map(|(probe, _)| probe.limit);
        let reports =
            limits().filter_map(|it| Some(it.adaptive.as_ref()?.empty_report(it.meter()))).collect();
        let lookup = LookupRequest { batch: self.batch(), reports, ..LookupRequest::default() };
        let mut outlooks = (self.ask)(lookup)?.outlooks.into_iter();
        let meters = probes.iter().map(|(Probe { limit, .. }, key)| {
            let own = limit.meter_at(Time::from_ms(self.now_ms)).unwrap_or(*limit.meter());
            let mut meter = limit.adaptive.as_ref().map_or(own, |adaptive| {
                let outlook = outlooks.next().flatten().unwrap_or_default();
                adaptive.resize(&own, adaptive.learned(&own, &outlook, self.now_ms))
            });
            if let Some((entry, _)) = record.override_on(key.within(limit.override_id)) {
                meter = own.resized(entry.limit);
            }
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
            Action::Refuse | Action::Allow | Action::Exempt => "; refused",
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

fn overrides(probes: &[(Probe<'_>, Key)], record: &CustomerRecord) -> Vec<Observation> {
    let mut observations = Vec::new();
    for (Probe { route, limit, .. }, key) in probes {
        let Some((entry, left_ms)) = record.override_on(key.within(limit.override_id)) else { continue };
        let mut detail = format!("has its own limit of {} in place of {}", entry.limit, limit.meter().limit);
        if !entry.note.is_empty() {
            detail += &format!(": {}", entry.note);
        }
        let until_ms = if left_ms > FOR_GOOD_MS / 2 { None } else { Some(record.now_ms + left_ms) };
        observations.push(Observation::new("override", route, &limit.gate, detail, false, until_ms));
    }
    // A token has a key for each scheme that it may come with.
    observations.dedup_by(|one, other| {
        (&one.route, &one.gate, &one.detail) == (&other.route, &other.gate, &other.detail)
    });
    observations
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
