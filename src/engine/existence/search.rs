//! One request's questions about the thing that it asks for, and their answers.

use std::sync::Arc;

use super::memory::{Memory, Recollection};
use super::subject::{Subject, id_key};
use crate::policy::{Gate, Index, Mode, Remember, Route};
use crate::protocol::{About, Existence, Look, Verdict};
use crate::reason::{Problem, Reason};
use crate::ruling::Finding;
use crate::source::Reader;

pub struct Search {
    route: Arc<Route>,
    /// As it was sent, if it passed the ID check.
    pub id: Option<Arc<str>>,
    pub subject: Option<Subject>,
    /// A HEAD may get a 404 where a GET would not.
    pub is_get: bool,
    /// Those that are yet to be asked, and those that have answered.
    unasked: Vec<Witness>,
    pub answers: Vec<(Witness, Existence)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Witness {
    /// By its position in the ID check.
    Index(usize),
    Memory,
}

impl Search {
    /// `None` if the route has no such gate, or `findings` have settled the request.
    pub fn begin(
        reader: &Reader<'_>,
        id: Option<Arc<str>>,
        findings: &mut Vec<Finding>,
        memory: &Memory,
        now_ms: u64,
    ) -> Option<Box<Self>> {
        let (request, route) = (reader.request, reader.choice.route.as_ref()?);
        let is_met = |gate: &Gate| {
            gate.mode != Mode::Off
                && !findings.iter().any(|it| it.gate.action.settles() && it.gate.mode <= gate.mode)
        };
        let remember = route.remember().filter(|remember| is_met(&remember.gate));
        let subject = remember.and_then(|remember| Subject::of(reader, route, remember, id.as_deref()));
        // A PUT may be what makes the thing.
        let needs_it = id.is_some() && request.method() != b"PUT" && !request.is_preflight();
        let indexes = route.indexes().iter().enumerate().filter(|(_, index)| needs_it && is_met(&index.gate));
        let mut unasked: Vec<_> = indexes.map(|(at, _)| Witness::Index(at)).collect();
        unasked.extend(subject.map(|_| Witness::Memory));
        if unasked.is_empty() {
            return None;
        }
        let key = subject.map(|it| it.key).or_else(|| id.as_deref().map(id_key))?;
        let is_get = request.method() == b"GET";
        let mut search = Self { route: route.clone(), id, subject, is_get, unasked, answers: Vec::new() };
        match memory.recall(key, subject.as_ref(), now_ms) {
            // The limiter may not have heard yet.
            Recollection::Published => search.unasked.clear(),
            Recollection::Missing => {
                search.unasked.pop();
                search.hear(Witness::Memory, Existence::Absent, findings);
            }
            Recollection::Nothing => {}
        }
        Some(Box::new(search))
    }

    pub fn has_questions(&self) -> bool {
        !self.unasked.is_empty()
    }

    pub fn looks(&self) -> Vec<Look> {
        let look = |witness: &Witness| {
            let about = match witness {
                Witness::Index(at) => {
                    let Index { name, checks_fresh, .. } = self.route.indexes().get(*at)?;
                    About::Index { name: name.clone(), id: self.id.clone()?, checks_fresh: *checks_fresh }
                }
                Witness::Memory => {
                    self.subject.map(|it| About::Miss { key: it.key, variants: [it.as_sent, it.plain] })?
                }
            };
            Some(Look { question: 0, refuses: self.gate(*witness)?.mode == Mode::Enforce, about })
        };
        self.unasked.iter().filter_map(look).collect()
    }

    /// Returns whether the request is refused, in which case the limiter has charged nothing.
    pub fn on_verdict(&mut self, verdict: Option<&Verdict>, findings: &mut Vec<Finding>) -> bool {
        let before = findings.len();
        for (at, witness) in std::mem::take(&mut self.unasked).into_iter().enumerate() {
            let answer = verdict.and_then(|verdict| verdict.found.get(at).copied());
            self.hear(witness, answer.unwrap_or(Existence::Unknown), findings);
        }
        findings[before..].iter().any(Finding::stops)
    }

    pub fn gate(&self, witness: Witness) -> Option<&Gate> {
        match witness {
            Witness::Index(at) => self.route.indexes().get(at).map(|index| &index.gate),
            Witness::Memory => self.remember().map(|remember| &remember.gate),
        }
    }

    pub fn remember(&self) -> Option<&Remember> {
        self.route.remember()
    }

    pub fn was_remembered(&self) -> bool {
        self.answers.contains(&(Witness::Memory, Existence::Absent))
    }

    fn hear(&mut self, witness: Witness, answer: Existence, findings: &mut Vec<Finding>) {
        self.answers.push((witness, answer));
        let problem = match witness {
            Witness::Index(_) => Problem::new(Reason::IdAbsent, "Nothing has this ID."),
            Witness::Memory => Problem::new(Reason::RememberedMiss, "This was not found a moment ago."),
        };
        findings.extend(
            self.gate(witness)
                .filter(|_| answer == Existence::Absent)
                .map(|gate| Finding::new(gate, problem)),
        );
    }
}
