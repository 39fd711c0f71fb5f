//! One request's questions about the thing that it asks for, and their answers.

use std::sync::Arc;

use super::memory::{Memory, Recollection};
use super::subject::{Subject, id_key, tidy_target, url_key};
use crate::http::Response;
use crate::key::Key;
use crate::policy::{Gate, Index, Mode, Remember, Route};
use crate::protocol::{About, Existence, Look, Verdict};
use crate::reason::{Problem, Reason};
use crate::ruling::Finding;
use crate::source::Reader;

pub struct Search {
    route: Arc<Route>,
    /// As it was sent, if it passed the ID check.
    pub id: Option<Arc<str>>,
    /// Where the thing's misses are kept.
    pub key: Key,
    /// `None` for a request that is neither remembered nor answered.
    pub subject: Option<Subject>,
    /// What a miss is remembered under, once the response has said which requests it speaks for.
    pub variant: Option<Key>,
    /// A HEAD may get a 404 where a GET would not.
    pub is_get: bool,
    /// It is a GET or a HEAD on a route that remembers misses.
    is_read: bool,
    address: Key,
    /// The client has sent a write of late, which may have made the thing.
    pub is_writer: bool,
    /// What this Envoy's own memory holds.
    recollection: Recollection,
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

/// Whether the thing has misses that a successful answer proves wrong.
#[derive(Clone, Copy, PartialEq)]
pub enum Doubt {
    None,
    /// The limiter was not asked.
    Possible,
    Likely,
}

impl Search {
    /// `None` if the route has no such gate, or `findings` have settled the request.
    pub fn begin(
        reader: &Reader<'_>,
        id: Option<Arc<str>>,
        findings: &[Finding],
        memory: &Memory,
        now_ms: u64,
    ) -> Option<Box<Self>> {
        let (request, route) = (reader.request, reader.choice.route.as_ref()?);
        let is_met = |gate: &Gate| {
            gate.mode != Mode::Off
                && !findings.iter().any(|it| it.gate.action.settles() && it.gate.mode <= gate.mode)
        };
        // A PUT may be what makes the thing.
        let needs_it = id.is_some() && request.method() != b"PUT" && !request.is_preflight();
        let indexes = route.indexes().iter().enumerate().filter(|(_, index)| needs_it && is_met(&index.gate));
        let unasked: Vec<_> = indexes.map(|(at, _)| Witness::Index(at)).collect();
        let remember = route.remember().filter(|remember| request.is_read() && is_met(&remember.gate));
        if unasked.is_empty() && remember.is_none() {
            return None;
        }
        let mut search = Self {
            route: route.clone(),
            key: id.as_deref().map(id_key).unwrap_or_default(),
            id,
            subject: None,
            variant: None,
            is_get: request.method() == b"GET",
            is_read: remember.is_some(),
            address: Key::default(),
            is_writer: false,
            recollection: Recollection::Nothing,
            unasked,
            answers: Vec::new(),
        };
        if let Some(remember) = remember {
            let target = tidy_target(request.target(), &remember.ignored_parameters);
            if search.id.is_none() {
                search.key = url_key(reader.policy.hasher, request.authority(), &target);
            }
            let id = search.id.as_deref().unwrap_or_default();
            search.subject = Subject::of(reader, route, remember, &target, id);
            search.address = reader.address_key();
            search.is_writer = memory.is_writer(search.address, now_ms);
        }
        search.recollection = memory.recall(search.key, search.subject.as_ref(), now_ms);
        // In these two cases the limiter may not have heard yet.
        match search.recollection {
            Recollection::Published => search.unasked.clear(),
            Recollection::Found => {}
            _ if search.subject.is_some() && !search.is_writer => search.unasked.push(Witness::Memory),
            _ => {}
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
                Witness::Memory => About::Miss {
                    key: self.key,
                    variants: self.subject.map(|it| [it.as_sent, it.plain])?,
                    address: Some(self.address),
                    is_known: self.is_missing_here(),
                },
            };
            Some(Look { question: 0, refuses: self.gate(*witness)?.mode == Mode::Enforce, about })
        };
        self.unasked.iter().filter_map(look).collect()
    }

    /// Takes the answers from `verdict`, or with none, from this Envoy's own memory. Adds the shadow gates' findings.
    pub fn on_verdict(&mut self, verdict: Option<&Verdict>, findings: &mut Vec<Finding>) {
        for (at, witness) in std::mem::take(&mut self.unasked).into_iter().enumerate() {
            let answer = match verdict {
                Some(verdict) => verdict.found.get(at).copied().unwrap_or(Existence::Unknown),
                None if witness == Witness::Memory && self.is_missing_here() => Existence::Absent,
                None => Existence::Unknown,
            };
            self.answers.push((witness, answer));
        }
        findings.extend(self.absences(Mode::Shadow).map(|(witness, gate)| witness.finding(gate)));
    }

    /// Notes which requests the origin's answer speaks for.
    pub fn on_response(&mut self, response: &Response<'_>) {
        if let (Some(subject), Some(remember)) = (&self.subject, self.route.remember()) {
            self.variant = subject.variant_for(remember, response);
        }
    }

    /// Whether the edge will answer that the thing does not exist.
    pub fn is_guess(&self) -> bool {
        self.absences(Mode::Enforce).next().is_some()
    }

    pub fn refusal(&self) -> Option<Finding> {
        self.absences(Mode::Enforce).next().map(|(witness, gate)| witness.finding(gate))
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

    pub fn is_missing_here(&self) -> bool {
        self.recollection == Recollection::Missing
    }

    pub fn doubt(&self) -> Doubt {
        let answer = self.answers.iter().find(|(witness, _)| *witness == Witness::Memory);
        match (self.recollection, answer) {
            _ if !self.is_read => Doubt::None,
            (Recollection::Published | Recollection::Found, _) => Doubt::None,
            (Recollection::Missing | Recollection::MissingForOthers, _) => Doubt::Likely,
            (Recollection::Nothing, Some((_, Existence::Unknown))) => Doubt::None,
            (Recollection::Nothing, Some(_)) => Doubt::Likely,
            (Recollection::Nothing, None) => Doubt::Possible,
        }
    }

    /// The gates in `mode` that found the thing absent.
    fn absences(&self, mode: Mode) -> impl Iterator<Item = (Witness, &Gate)> {
        let absent = self.answers.iter().filter(|(_, answer)| *answer == Existence::Absent);
        let gates = absent.filter_map(|(witness, _)| Some((*witness, self.gate(*witness)?)));
        gates.filter(move |(_, gate)| gate.mode == mode)
    }
}

impl Witness {
    fn finding(self, gate: &Gate) -> Finding {
        let problem = match self {
            Self::Index(_) => Problem::new(Reason::IdAbsent, "Nothing has this ID."),
            Self::Memory => Problem::new(Reason::RememberedMiss, "This was not found a moment ago."),
        };
        Finding::new(gate, problem)
    }
}
