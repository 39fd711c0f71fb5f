//! Adds up the engine's decisions: in all, by gate, by client and over time.

mod chart;
mod clients;
mod distinct;

use std::net::IpAddr;

use nilgate_engine::base::Outcome;
use smallvec::SmallVec;

pub use self::chart::Bar;
use self::chart::Chart;
use self::clients::Clients;
use self::distinct::Distinct;
pub use self::distinct::client_hash;
use crate::offline::Label;

/// What is kept of a request once the engine has seen it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestSummary {
    pub client: IpAddr,
    pub start_us: u64,
    pub took_us: u64,
    pub status: Option<u16>,
}

/// Decisions on their way to the tally, which has a thread of its own.
#[derive(Default)]
pub struct Journal {
    /// The kinds of the new labels, which follow those of earlier journals.
    kinds: Vec<OutcomeKind>,
    known_labels: usize,
    /// Each request, with whether it is new and the labels of its decisions.
    notes: Vec<(RequestSummary, bool, SmallVec<[usize; 3]>)>,
}

#[derive(Default)]
pub struct Tally {
    /// A row for each label, by the label's index.
    pub rows: Vec<Row>,
    pub clients: Clients,
    pub everyone: Distinct,
    pub refused: Distinct,
    pub chart: Chart,
    pub span_us: Option<(u64, u64)>,
}

pub struct Row {
    pub kind: OutcomeKind,
    pub requests: u64,
    pub succeeded: u64,
    /// The different clients. They are not counted for requests that only passed.
    pub clients: Distinct,
}

/// How the tally counts an outcome.
#[derive(Clone, Copy, PartialEq)]
pub enum OutcomeKind {
    Passed,
    Refused,
    ShadowRefused,
    /// An outcome that changes how the client is served.
    Marked,
    Noted,
}

impl RequestSummary {
    pub fn succeeded(&self) -> bool {
        matches!(self.status, Some(200..300 | 304))
    }
}

impl OutcomeKind {
    fn of(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Passed => Self::Passed,
            Outcome::Refused | Outcome::Challenged | Outcome::Dropped => Self::Refused,
            Outcome::ShadowRefused | Outcome::ShadowChallenged | Outcome::ShadowDropped => {
                Self::ShadowRefused
            }
            Outcome::Allowed
            | Outcome::ShadowAllowed
            | Outcome::Exempt
            | Outcome::ShadowExempt
            | Outcome::Empty
            | Outcome::MissingByIp
            | Outcome::MissingSkipped => Self::Noted,
            _ => Self::Marked,
        }
    }
}

impl Journal {
    /// Records a new request, with the decisions that were made at once.
    pub fn request(&mut self, summary: &RequestSummary, decisions: &[usize]) {
        self.notes.push((*summary, true, SmallVec::from_slice(decisions)));
    }

    /// Records later decisions on a request.
    pub fn note(&mut self, summary: &RequestSummary, decisions: &[usize]) {
        if !decisions.is_empty() {
            self.notes.push((*summary, false, SmallVec::from_slice(decisions)));
        }
    }

    /// Hands over what has been noted, and begins anew.
    pub fn take(&mut self, labels: &[Label]) -> Self {
        self.kinds.extend(labels[self.known_labels..].iter().map(|label| OutcomeKind::of(label.outcome)));
        let notes = Vec::with_capacity(self.notes.len());
        std::mem::replace(self, Self { kinds: Vec::new(), known_labels: labels.len(), notes })
    }
}

impl Tally {
    pub fn add(&mut self, journal: &Journal) {
        self.rows.extend(journal.kinds.iter().copied().map(Row::new));
        // The clients are fetched first and in a row, so that the waits for memory overlap.
        for (summary, ..) in &journal.notes {
            self.clients.prefetch(summary.client);
        }
        for (summary, is_new, decisions) in &journal.notes {
            if *is_new {
                let (first_us, last_us) = self.span_us.unwrap_or((summary.start_us, summary.start_us));
                self.span_us = Some((first_us.min(summary.start_us), last_us.max(summary.start_us)));
            }
            self.count(summary, (*is_new).into(), decisions);
        }
    }

    fn count(&mut self, summary: &RequestSummary, requests: u64, decisions: &[usize]) {
        let last = |kind| decisions.iter().copied().rfind(|label| self.rows[*label].kind == kind);
        let refusal = last(OutcomeKind::Refused);
        let mark = last(OutcomeKind::Marked);
        let shadow_refusal = if refusal.is_none() { last(OutcomeKind::ShadowRefused) } else { None };
        let bar = Bar {
            requests,
            refused: refusal.is_some().into(),
            shadow_refused: shadow_refusal.is_some().into(),
        };
        self.chart.add(summary.start_us / 1_000_000, bar);
        if refusal.is_some() {
            self.refused.add(summary.client);
        }

        let client = self.clients.get(summary.client);
        // A client that was forgotten is added again, which does not count it twice.
        if client.requests == 0 {
            self.everyone.add(summary.client);
        }
        let was_refused = client.refused + client.shadow_refused > 0;
        if let Some(label) = refusal.or(shadow_refusal) {
            client.label = Some(label);
        } else if mark.is_some() && !was_refused {
            client.label = mark;
        }
        client.requests += requests;
        client.refused += bar.refused;
        client.shadow_refused += bar.shadow_refused;
        client.marked += u64::from(mark.is_some());

        for label in decisions {
            let row = &mut self.rows[*label];
            row.requests += 1;
            row.succeeded += u64::from(summary.succeeded());
            if row.kind != OutcomeKind::Passed {
                row.clients.add(summary.client);
            }
        }
    }
}

impl Row {
    fn new(kind: OutcomeKind) -> Self {
        Self { kind, requests: 0, succeeded: 0, clients: Distinct::default() }
    }
}
