//! One request's questions about the thing that it asks for, and their answers.

use std::sync::Arc;

use super::memory::{LocalRecord, MissMemory};
use super::variants::{MissVariants, id_key, tidy_target, url_key};
use crate::base::{Gate, Key, Mode, Problem, Reason, Response, Time};
use crate::decision::GateHit;
use crate::policy::{Index, Remember, Route};
use crate::protocol::{Existence, ExistenceQuery, QueryTarget, Verdict};
use crate::request::Reader;

pub struct ExistenceCheck {
    route: Arc<Route>,
    /// As it was sent, if it passed the ID check.
    pub id: Option<Arc<str>>,
    /// Where the thing's misses are kept.
    pub key: Key,
    /// `None` for a request that is neither remembered nor answered.
    pub subject: Option<MissVariants>,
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
    recollection: LocalRecord,
    /// Those that are yet to be asked, and those that have answered.
    unasked: Vec<LookupSource>,
    pub answers: Vec<(LookupSource, Existence)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum LookupSource {
    /// By its position in the ID check.
    Index(usize),
    Memory,
}

/// Whether the thing has misses that a successful answer proves wrong.
#[derive(Clone, Copy, PartialEq)]
pub enum StaleMisses {
    None,
    /// The limiter was not asked.
    Possible,
    Likely,
}

impl ExistenceCheck {
    /// `None` if the route has no such gate, or `findings` have settled the request.
    pub fn begin(
        reader: &Reader<'_>,
        id: Option<Arc<str>>,
        hits: &[GateHit],
        memory: &MissMemory,
        now: Time,
    ) -> Option<Box<Self>> {
        let (request, route) = (reader.request, reader.choice.route.as_ref()?);
        let is_met = |gate: &Gate| {
            gate.mode != Mode::Off
                && !hits.iter().any(|it| it.gate.action.settles() && it.gate.mode <= gate.mode)
        };
        // A PUT may be what makes the thing.
        let needs_it = id.is_some() && request.method() != b"PUT" && !request.is_preflight();
        let indexes = route.indexes().iter().enumerate().filter(|(_, index)| needs_it && is_met(&index.gate));
        let unasked: Vec<_> = indexes.map(|(at, _)| LookupSource::Index(at)).collect();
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
            recollection: LocalRecord::Nothing,
            unasked,
            answers: Vec::new(),
        };
        if let Some(remember) = remember {
            let target = tidy_target(request.target(), &remember.ignored_parameters);
            if search.id.is_none() {
                search.key = url_key(reader.policy.hasher, request.authority(), &target);
            }
            let id = search.id.as_deref().unwrap_or_default();
            search.subject = MissVariants::of(reader, route, remember, &target, id);
            search.address = reader.address_key();
            search.is_writer = memory.is_writer(search.address, now);
        }
        search.recollection = memory.recall(search.key, search.subject.as_ref(), now);
        // In these two cases the limiter may not have heard yet.
        match search.recollection {
            LocalRecord::Published => search.unasked.clear(),
            LocalRecord::Found => {}
            _ if search.subject.is_some() && !search.is_writer => search.unasked.push(LookupSource::Memory),
            _ => {}
        }
        Some(Box::new(search))
    }

    pub fn has_questions(&self) -> bool {
        !self.unasked.is_empty()
    }

    pub fn looks(&self) -> Vec<ExistenceQuery> {
        let look = |witness: &LookupSource| {
            let about = match witness {
                LookupSource::Index(at) => {
                    let Index { name, checks_fresh, .. } = self.route.indexes().get(*at)?;
                    QueryTarget::Index {
                        name: name.clone(),
                        id: self.id.clone()?,
                        checks_fresh: *checks_fresh,
                    }
                }
                LookupSource::Memory => QueryTarget::Miss {
                    key: self.key,
                    variants: self.subject.map(|it| [it.as_sent, it.plain])?,
                    address: Some(self.address),
                    is_known: self.is_missing_here(),
                },
            };
            Some(ExistenceQuery { question: 0, refuses: self.gate(*witness)?.mode == Mode::Enforce, about })
        };
        self.unasked.iter().filter_map(look).collect()
    }

    /// Takes the answers from `verdict`, or with none, from this Envoy's own memory. Adds the shadow gates' findings.
    pub fn on_verdict(&mut self, verdict: Option<&Verdict>, hits: &mut Vec<GateHit>) {
        for (at, witness) in std::mem::take(&mut self.unasked).into_iter().enumerate() {
            let answer = match verdict {
                Some(verdict) => verdict.found.get(at).copied().unwrap_or(Existence::Unknown),
                None if witness == LookupSource::Memory && self.is_missing_here() => Existence::Absent,
                None => Existence::Unknown,
            };
            self.answers.push((witness, answer));
        }
        hits.extend(self.absences(Mode::Shadow).map(|(witness, gate)| witness.hit(gate)));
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

    pub fn refusal(&self) -> Option<GateHit> {
        self.absences(Mode::Enforce).next().map(|(witness, gate)| witness.hit(gate))
    }

    pub fn gate(&self, witness: LookupSource) -> Option<&Gate> {
        match witness {
            LookupSource::Index(at) => self.route.indexes().get(at).map(|index| &index.gate),
            LookupSource::Memory => self.remember().map(|remember| &remember.gate),
        }
    }

    pub fn remember(&self) -> Option<&Remember> {
        self.route.remember()
    }

    pub fn was_remembered(&self) -> bool {
        self.answers.contains(&(LookupSource::Memory, Existence::Absent))
    }

    pub fn is_missing_here(&self) -> bool {
        self.recollection == LocalRecord::Missing
    }

    pub fn doubt(&self) -> StaleMisses {
        let answer = self.answers.iter().find(|(witness, _)| *witness == LookupSource::Memory);
        match (self.recollection, answer) {
            _ if !self.is_read => StaleMisses::None,
            (LocalRecord::Published | LocalRecord::Found, _) => StaleMisses::None,
            (LocalRecord::Missing | LocalRecord::MissingForOthers, _) => StaleMisses::Likely,
            (LocalRecord::Nothing, Some((_, Existence::Unknown))) => StaleMisses::None,
            (LocalRecord::Nothing, Some(_)) => StaleMisses::Likely,
            (LocalRecord::Nothing, None) => StaleMisses::Possible,
        }
    }

    /// The gates in `mode` that found the thing absent.
    fn absences(&self, mode: Mode) -> impl Iterator<Item = (LookupSource, &Gate)> {
        let absent = self.answers.iter().filter(|(_, answer)| *answer == Existence::Absent);
        let gates = absent.filter_map(|(witness, _)| Some((*witness, self.gate(*witness)?)));
        gates.filter(move |(_, gate)| gate.mode == mode)
    }
}

impl LookupSource {
    fn hit(self, gate: &Gate) -> GateHit {
        let problem = match self {
            Self::Index(_) => Problem::new(Reason::IdAbsent, "Nothing has this ID."),
            Self::Memory => Problem::new(Reason::RememberedMiss, "This was not found a moment ago."),
        };
        GateHit::new(gate, problem)
    }
}
