//! `nilgate inspect`: why is this customer blocked, and until when?

use std::fmt::Write;
use std::sync::Arc;

use anyhow::Context;
use nilgate_engine::audit::timestamp;
use nilgate_engine::key::Key;
use nilgate_engine::meter::{Algorithm, Meter};
use nilgate_engine::operator::{Probe, Record};
use nilgate_engine::policy::{Action, Gate, Mode};
use nilgate_engine::protocol::{Batch, Charge, Counter, Lookup, MAX_REPORTS, Question};
use serde::Serialize;

use super::{Case, Target};
use crate::limiter::now_ms;

const PATIENCE_MS: u32 = 5000;

#[derive(Serialize)]
struct Answer {
    blocked: bool,
    /// When the last of the blocks ends; null if one has no end.
    until: Option<String>,
    findings: Vec<Finding>,
    /// The limits whose keys need more than was given.
    unchecked: Vec<String>,
}

#[derive(Serialize)]
struct Finding {
    kind: &'static str,
    route: String,
    gate: String,
    blocks: bool,
    shadow: bool,
    detail: String,
    until: Option<String>,
}

pub fn inspect(target: Target) -> anyhow::Result<()> {
    let case = Case::open(target)?;
    let (mut findings, mut unchecked) = (case.listings(), Vec::new());
    findings.extend(case.penalties(&Record::read(&case.marks()?)));
    let mut probes = Vec::new();
    for probe in case.customer().probes() {
        match probe.key {
            Some(key) => probes.push((probe, key)),
            None => {
                let parts: Vec<_> = probe.limit.key.iter().map(ToString::to_string).collect();
                unchecked.push(format!(
                    "{}/{} (by {})",
                    probe.route,
                    probe.limit.gate.name,
                    parts.join(" and ")
                ));
            }
        }
    }
    for probes in probes.chunks(MAX_REPORTS) {
        findings.extend(case.counts(probes)?);
    }
    // The allow list beats all else.
    let allowed: Vec<_> =
        findings.iter().filter(|it| it.kind == "allow").map(|it| it.route.clone()).collect();
    for finding in &mut findings {
        finding.blocks &= !allowed.iter().any(|route| route == "-" || *route == finding.route);
    }
    findings.sort_by_key(|finding| !finding.blocks);
    let ends: Option<Vec<_>> = findings.iter().filter(|it| it.blocks).map(|it| it.until.clone()).collect();
    let (blocked, until) =
        (findings.iter().any(|it| it.blocks), ends.and_then(|ends| ends.into_iter().max()));
    let answer = Answer { blocked, until, findings, unchecked };
    crate::cli::print(&if case.json {
        serde_json::to_string(&answer)? + "\n"
    } else {
        answer.text(&case.names)?
    })
}

impl Case {
    fn listings(&self) -> Vec<Finding> {
        let listing = |(route, gate): (&str, &Gate)| match gate.action {
            Action::Allow => Finding::new("allow", route, gate, "on the allow list".into(), false, None),
            _ => Finding::new("deny", route, gate, "on the deny list".into(), true, None),
        };
        self.customer().listings().into_iter().map(listing).collect()
    }

    fn penalties(&self, record: &Record) -> Vec<Finding> {
        let customer = self.customer();
        let bans =
            record.bans().filter(|(notice, _)| customer.may_bear(notice)).filter_map(|(notice, left_ms)| {
                let mut detail = match (notice.note.as_str(), notice.count) {
                    ("", _) if &*notice.gate == "ban" => "banned by an operator".to_owned(),
                    ("", 1) => "banned".to_owned(),
                    ("", count) => format!("banned {count} times running"),
                    (note, _) => format!("banned by an operator: {note}"),
                };
                if customer.is_elsewhere(notice) {
                    detail += ", at one address that may be a stranger's";
                }
                Some(Finding::new(
                    "ban",
                    &notice.route,
                    &customer.gate_of(notice)?,
                    detail,
                    true,
                    Some(left_ms),
                ))
            });
        let tags = record.tags(customer.desk()).filter_map(|(tag, left_ms)| {
            let gate = tag.gate(&self.policy, self.policy.route(&tag.route).map(|route| &**route), 0)?;
            let detail = "tagged after empty results".to_owned();
            Some(Finding::new("tag", &tag.route, &gate, detail, true, Some(left_ms)))
        });
        bans.chain(tags).collect()
    }

    fn counts(&self, probes: &[(Probe<'_>, Key)]) -> anyhow::Result<Vec<Finding>> {
        let meters = self.meters(probes)?;
        let mut batch: Batch = self.batch();
        for (counter, ((probe, key), meter)) in (0..).zip(probes.iter().zip(&meters)) {
            let charge =
                Charge { counter, key: *key, cost: probe.least_cost(), item: 0, group: 0, peek: true };
            batch.counters.push(Arc::new(Counter { name: probe.limit.counter.name.clone(), meter: *meter }));
            batch.questions.push(Question { patience_ms: PATIENCE_MS, charges: vec![charge] });
        }
        let verdicts = self.look_up(&Lookup { batch, ..Lookup::default() })?.verdicts;
        let mut findings = Vec::new();
        for (((probe, _), meter), verdict) in probes.iter().zip(meters).zip(verdicts) {
            let verdict =
                verdict.with_context(|| format!("Redis gave no answer for `{}`", probe.limit.gate.name))?;
            let (wait_ms, most) = (verdict.wait_ms(0), meter.capacity());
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
            let left_ms = (wait_ms > 0).then_some(wait_ms);
            findings.push(Finding::new(
                "limit",
                probe.route,
                &probe.limit.gate,
                detail,
                wait_ms > 0,
                left_ms,
            ));
        }
        Ok(findings)
    }

    /// Each limit at its present size, set to tell of any use at all.
    fn meters(&self, probes: &[(Probe<'_>, Key)]) -> anyhow::Result<Vec<Meter>> {
        let limits = || probes.iter().map(|(probe, _)| probe.limit);
        let reports = limits().filter_map(|it| Some(it.adaptive.as_ref()?.inquiry(it.meter()))).collect();
        let mut outlooks = self
            .look_up(&Lookup { batch: self.batch(), subjects: Vec::new(), reports })?
            .outlooks
            .into_iter();
        let meters = limits().map(|limit| {
            let meter = limit.adaptive.as_ref().map_or(*limit.meter(), |adaptive| {
                let outlook = outlooks.next().flatten().unwrap_or_default();
                adaptive.resize(limit.meter(), adaptive.learned(limit.meter(), &outlook, now_ms()))
            });
            Meter { low: meter.capacity(), ..meter }
        });
        Ok(meters.collect())
    }
}

impl Finding {
    fn new(
        kind: &'static str,
        route: &str,
        gate: &Gate,
        detail: String,
        catches: bool,
        left_ms: Option<u64>,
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
            until: left_ms.map(|left_ms| timestamp(now_ms() + left_ms + 999)),
        }
    }
}

impl Answer {
    fn text(&self, names: &[String]) -> anyhow::Result<String> {
        let until =
            |time: &Option<String>| time.as_ref().map(|time| format!(" until {time}")).unwrap_or_default();
        let state = if self.blocked { "blocked" } else { "not blocked" };
        let mut text = format!("{}: {state}{}\n", names.join(", "), until(&self.until));
        for Finding { route, gate, shadow, detail, until: end, .. } in &self.findings {
            let shadow = if *shadow { " (shadow: not enforced)" } else { "" };
            writeln!(text, "  {route}/{gate}: {detail}{}{shadow}", until(end))?;
        }
        if !self.unchecked.is_empty() {
            writeln!(text, "Not checked, as their keys need more: {}", self.unchecked.join(", "))?;
        }
        Ok(text)
    }
}
