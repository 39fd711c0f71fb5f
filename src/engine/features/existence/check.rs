//! The gates `index` and `remember`: one request's questions about the thing that it asks for, and their answers.

use std::sync::Arc;

use percent_encoding::percent_decode;

use super::memory::{LocalRecord, MissMemory};
use super::variants::{MissVariants, id_key, tidy_target, url_key};
use crate::base::{Gate, Key, KeyHasher, Mode, Problem, Reason, Response, Time};
use crate::decision::GateHit;
use crate::policy::{Index, Remember, RoutedRequest};
use crate::protocol::{Existence, ExistenceQuery, QueryTarget, RoundWait, Verdict};

pub struct ExistenceCheck {
    /// The ID as it was sent, if it passed the ID check.
    pub(super) id: Option<Arc<str>>,
    /// Where the thing's misses are kept.
    pub(super) key: Key,
    /// Set for a GET or a HEAD that met the route's `remember`.
    pub(super) remember: Option<Arc<Remember>>,
    /// `None` for a request that is neither remembered nor answered.
    pub(super) variants: Option<MissVariants>,
    /// What a miss is remembered under, once the response has said which requests it speaks for.
    pub(super) variant: Option<Key>,
    /// Whether the request is a GET. A HEAD may get a 404 where a GET would not.
    pub(super) is_get: bool,
    address: Key,
    /// The client has sent a write of late, which may have made the thing.
    pub(super) is_writer: bool,
    pub wait: RoundWait,
    /// The origin's answer is a redirect that any ID would get, so it does not show that this one exists.
    pub(super) is_passed_on: bool,
    local: LocalRecord,
    unasked: Vec<LookupSource>,
    pub(super) answers: Vec<(LookupSource, Existence)>,
}

/// A gate that knows whether things exist.
pub enum LookupSource {
    Index(Arc<Index>),
    Memory(Arc<Remember>),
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
    /// `None` if none of the `sources` that the request met has anything to say about it.
    pub fn begin(
        routed: &RoutedRequest<'_>,
        id: Option<Arc<str>>,
        sources: Vec<LookupSource>,
        memory: &MissMemory,
        now: Time,
    ) -> Option<Box<Self>> {
        let request = routed.request;
        let mut unasked = Vec::new();
        let mut remember = None;
        for source in sources {
            match source {
                // A PUT may be what makes the thing.
                LookupSource::Index(_)
                    if id.is_some() && request.method() != b"PUT" && !request.is_preflight() =>
                {
                    unasked.push(source);
                }
                LookupSource::Memory(met) if request.is_read() => remember = Some(met),
                _ => {}
            }
        }
        if unasked.is_empty() && remember.is_none() {
            return None;
        }

        let mut check = Box::new(Self {
            key: id.as_deref().map(id_key).unwrap_or_default(),
            id,
            remember,
            variants: None,
            variant: None,
            is_get: request.method() == b"GET",
            address: Key::default(),
            is_writer: false,
            wait: RoundWait::Possible,
            is_passed_on: false,
            local: LocalRecord::Nothing,
            unasked,
            answers: Vec::new(),
        });
        if let Some(remember) = &check.remember {
            let target = tidy_target(request.target(), &remember.ignored_parameters);
            if check.id.is_none() {
                check.key = url_key(routed.policy.hasher, request.authority(), &target);
            }
            let id = check.id.as_deref().unwrap_or_default();
            check.variants = MissVariants::of(routed, routed.route()?, remember, &target, id);
            check.address = routed.reader.address_key();
            check.is_writer = memory.is_writer(check.address, now);
        }
        check.local = memory.recall(check.key, check.variants.as_ref(), now);
        if let LocalRecord::Present(indexes) = check.local {
            if indexes == digest(check.unasked.iter()) {
                check.answers.extend(check.unasked.drain(..).map(|source| (source, Existence::Present)));
                return Some(check);
            }
            check.local = LocalRecord::Nothing;
        }
        match (check.local, &check.remember) {
            // In these two cases the limiter may not have been told yet.
            (LocalRecord::Published, _) => check.unasked.clear(),
            (LocalRecord::Found, _) => {}
            (_, Some(remember)) if check.variants.is_some() && !check.is_writer => {
                check.unasked.push(LookupSource::Memory(remember.clone()));
            }
            _ => {}
        }
        Some(check)
    }

    /// The gates whose answers are still to come.
    pub fn unasked(&self) -> impl Iterator<Item = &Gate> {
        self.unasked.iter().map(LookupSource::gate)
    }

    /// The index that may have the request wait for a round.
    pub fn enforced_index(&self) -> Option<&Arc<Index>> {
        self.unasked.iter().find_map(|source| match source {
            LookupSource::Index(index) if index.gate.mode == Mode::Enforce => Some(index),
            _ => None,
        })
    }

    /// What to ask the limiter.
    pub fn queries(&self) -> Vec<ExistenceQuery> {
        self.unasked.iter().filter_map(|source| self.query(source)).collect()
    }

    /// Takes the answers from `verdict`, or with none, from this Envoy's own memory. Returns the shadow gates' hits.
    pub fn take_answers(&mut self, verdict: Option<&Verdict>) -> Vec<GateHit> {
        for (position, source) in std::mem::take(&mut self.unasked).into_iter().enumerate() {
            let answer = match (verdict, &source) {
                (Some(verdict), _) => verdict.found.get(position).copied().unwrap_or(Existence::Unknown),
                (None, LookupSource::Memory(_)) if self.is_missing_here() => Existence::Absent,
                (None, _) => Existence::Unknown,
            };
            self.answers.push((source, answer));
        }
        self.absences(Mode::Shadow).map(LookupSource::hit).collect()
    }

    /// Notes which requests the origin's answer speaks for.
    pub fn on_response(&mut self, response: &Response<'_>) {
        if let Some(variants) = &self.variants
            && let Some(remember) = &self.remember
        {
            self.variant = variants.variant_for(remember, response);
        }
        if let Some(id) = &self.id
            && let Some(location) = response.headers.get("location")
        {
            self.is_passed_on = repeats(location, id);
        }
    }

    /// Whether the edge will answer that the thing does not exist.
    pub fn is_guess(&self) -> bool {
        self.absences(Mode::Enforce).next().is_some()
    }

    pub fn refusal(&self) -> Option<GateHit> {
        self.absences(Mode::Enforce).next().map(LookupSource::hit)
    }

    /// The digest of the indexes that were asked, if there were any, all have the ID, and no miss speaks against it.
    pub(super) fn indexes_with_id(&self) -> Option<u32> {
        let indexes = || self.answers.iter().filter(|(source, _)| matches!(source, LookupSource::Index(_)));
        let is_present =
            indexes().next().is_some() && indexes().all(|(_, answer)| *answer == Existence::Present);
        if is_present && !self.was_remembered() {
            Some(digest(indexes().map(|(source, _)| source)))
        } else {
            None
        }
    }

    pub(super) fn was_remembered(&self) -> bool {
        self.memory_answer() == Some(Existence::Absent)
    }

    pub(super) fn is_missing_here(&self) -> bool {
        self.local == LocalRecord::Missing
    }

    pub(super) fn stale_misses(&self) -> StaleMisses {
        if self.remember.is_none() {
            return StaleMisses::None;
        }
        match (self.local, self.memory_answer()) {
            // No miss would have answered this request, so it is how a thing that was hidden is found again.
            (LocalRecord::Present(_), _) if self.is_writer || self.variants.is_none() => {
                StaleMisses::Possible
            }
            (LocalRecord::Published | LocalRecord::Found | LocalRecord::Present(_), _) => StaleMisses::None,
            (LocalRecord::Missing | LocalRecord::MissingForOthers, _) => StaleMisses::Likely,
            (LocalRecord::Nothing, Some(Existence::Unknown)) => StaleMisses::None,
            (LocalRecord::Nothing, Some(_)) => StaleMisses::Likely,
            (LocalRecord::Nothing, None) => StaleMisses::Possible,
        }
    }

    fn query(&self, source: &LookupSource) -> Option<ExistenceQuery> {
        let about = match source {
            LookupSource::Index(index) => QueryTarget::Index {
                name: index.name.clone(),
                id: self.id.clone()?,
                checks_fresh: index.checks_fresh,
                wait: self.wait,
            },
            LookupSource::Memory(_) => QueryTarget::Miss {
                key: self.key,
                variants: self.variants.map(|variants| [variants.as_sent, variants.plain])?,
                address: Some(self.address),
                is_known: self.is_missing_here(),
            },
        };
        Some(ExistenceQuery { question: 0, refuses: source.gate().mode == Mode::Enforce, about })
    }

    fn memory_answer(&self) -> Option<Existence> {
        let (_, answer) =
            self.answers.iter().find(|(source, _)| matches!(source, LookupSource::Memory(_)))?;
        Some(*answer)
    }

    /// The gates in `mode` that found the thing absent.
    fn absences(&self, mode: Mode) -> impl Iterator<Item = &LookupSource> {
        let absent = self.answers.iter().filter(|(_, answer)| *answer == Existence::Absent);
        absent.map(|(source, _)| source).filter(move |source| source.gate().mode == mode)
    }
}

impl LookupSource {
    pub fn gate(&self) -> &Gate {
        match self {
            Self::Index(index) => &index.gate,
            Self::Memory(remember) => &remember.gate,
        }
    }

    fn hit(&self) -> GateHit {
        let problem = match self {
            Self::Index(_) => Problem::new(Reason::IdAbsent, "Nothing has this ID."),
            Self::Memory(_) => Problem::new(Reason::RememberedMiss, "This was not found a moment ago."),
        };
        GateHit::new(self.gate(), problem)
    }
}

/// Stands for the indexes among `sources`.
fn digest<'a>(sources: impl Iterator<Item = &'a LookupSource>) -> u32 {
    let mut hasher = KeyHasher::unkeyed();
    for source in sources {
        if let LookupSource::Index(index) = source {
            hasher = hasher.part(0, index.name.as_bytes());
        }
    }
    hasher.finish().short()
}

/// Whether a redirect's `location` has the whole ID in it, as one to HTTPS, to a final slash or to a login has.
fn repeats(location: &[u8], id: &str) -> bool {
    // A login's `next` is encoded twice.
    let once = Vec::from_iter(percent_decode(location));
    let location = percent_decode(&once).decode_utf8_lossy().to_lowercase();
    let id = id.to_lowercase();
    let is_part_of_name = |letter: char| letter.is_alphanumeric() || letter == '-' || letter == '_';
    location.match_indices(&id).any(|(at, _)| {
        !location[..at].ends_with(is_part_of_name) && !location[at + id.len()..].starts_with(is_part_of_name)
    })
}
