//! Why a gate caught a request.

use std::borrow::Cow;
use std::fmt::Display;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    AmbiguousPath,
    AmbiguousMethod,
    PathTooLong,
    TooLongToMatch,
    BadRoute,
    Listed,
    Rule,
    Tagged,
    Banned,
    IdMalformed,
    IdFuture,
    IdTooOld,
    IdField,
    IdAbsent,
    RememberedMiss,
    ValueMissing,
    ValueConflict,
    ValueTooLong,
    ValueMalformed,
    BodyMalformed,
    BodyTooLarge,
    BodyTooSlow,
    TooManyBodies,
    BodyUnsupported,
    CostTooHigh,
    Limit,
    NoVerdict,
    CacheOnlyMiss,
}

/// A reason, and a sentence for the client. The sentence never quotes the request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub reason: Reason,
    pub detail: Cow<'static, str>,
}

impl Problem {
    pub fn new(reason: Reason, detail: impl Into<Cow<'static, str>>) -> Self {
        Self { reason, detail: detail.into() }
    }

    pub fn missing(source: impl Display) -> Self {
        Self::new(Reason::ValueMissing, format!("The request has no {source}."))
    }

    pub fn ambiguous_method() -> Self {
        Self::new(Reason::AmbiguousMethod, "Send the request with its real method, and no override.")
    }

    pub fn conflict(source: impl Display) -> Self {
        Self::new(Reason::ValueConflict, format!("The request gives different values for {source}."))
    }
}

impl Reason {
    /// Its name in replies and logs.
    pub fn code(self) -> &'static str {
        self.code_and_status().0
    }

    /// The status of a refusal, unless the gate gives one.
    pub fn status(self) -> u16 {
        self.code_and_status().1
    }

    fn code_and_status(self) -> (&'static str, u16) {
        match self {
            Self::AmbiguousPath => ("ambiguous_path", 400),
            Self::AmbiguousMethod => ("ambiguous_method", 400),
            Self::PathTooLong => ("path_too_long", 414),
            Self::TooLongToMatch => ("too_long_to_match", 414),
            Self::BadRoute => ("bad_route", 503),
            Self::Listed => ("listed", 403),
            Self::Rule => ("rule", 403),
            Self::Tagged => ("tagged", 403),
            Self::Banned => ("banned", 403),
            Self::IdMalformed => ("id_malformed", 400),
            Self::IdFuture => ("id_future", 400),
            Self::IdTooOld => ("id_too_old", 400),
            Self::IdField => ("id_field", 400),
            Self::IdAbsent => ("id_absent", 404),
            Self::RememberedMiss => ("remembered_miss", 404),
            Self::ValueMissing => ("value_missing", 400),
            Self::ValueConflict => ("value_conflict", 400),
            Self::ValueTooLong => ("value_too_long", 400),
            Self::ValueMalformed => ("value_malformed", 400),
            Self::BodyMalformed => ("body_malformed", 400),
            Self::BodyTooLarge => ("body_too_large", 413),
            Self::BodyTooSlow => ("body_too_slow", 408),
            Self::TooManyBodies => ("too_many_bodies", 429),
            Self::BodyUnsupported => ("body_unsupported", 415),
            Self::CostTooHigh => ("cost_too_high", 400),
            Self::Limit => ("limit", 429),
            Self::NoVerdict => ("no_verdict", 503),
            Self::CacheOnlyMiss => ("cache_only_miss", 503),
        }
    }
}
