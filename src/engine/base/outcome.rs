//! What became of a request at a gate, as metrics, logs and the console count it.

use super::gate::Mode;

/// One outcome. `docs/metrics.md` says what each means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Passed,
    Delayed,
    Waited,
    Held,
    NoVerdict,
    Refused,
    Challenged,
    Dropped,
    CacheOnly,
    Flagged,
    Allowed,
    Exempt,
    Warned,
    Tagged,
    Banned,
    ShadowRefused,
    ShadowChallenged,
    ShadowDropped,
    ShadowCacheOnly,
    ShadowFlagged,
    ShadowAllowed,
    ShadowExempt,
    ShadowWarned,
    ShadowTagged,
    ShadowBanned,
    MissingByIp,
    MissingSkipped,
    Empty,
    CacheOnlyMiss,
    PassGranted,
    AwaitedRound,
    Unknown,
    Overruled,
    FalsePositive,
    WronglyAbsent,
    /// A timed request got a 5xx, which may be Envoy's own.
    OriginError,
    /// How long the origin took over a timed request, as a position in [`LATENCY_BINS`].
    Latency(usize),
}

/// The outcomes of timed requests, by the most milliseconds that they took. The last has no bound.
pub const LATENCY_BINS: [&str; 16] = [
    "ms_1", "ms_2", "ms_4", "ms_8", "ms_16", "ms_32", "ms_64", "ms_128", "ms_256", "ms_512", "ms_1024",
    "ms_2048", "ms_4096", "ms_8192", "ms_16384", "ms_more",
];

pub fn latency_bound_ms(bin: usize) -> u64 {
    1 << bin
}

impl Outcome {
    /// All but the latencies.
    const NAMED: [Self; 36] = [
        Self::Passed,
        Self::Delayed,
        Self::Waited,
        Self::Held,
        Self::NoVerdict,
        Self::Refused,
        Self::Challenged,
        Self::Dropped,
        Self::CacheOnly,
        Self::Flagged,
        Self::Allowed,
        Self::Exempt,
        Self::ShadowExempt,
        Self::Warned,
        Self::Tagged,
        Self::Banned,
        Self::ShadowRefused,
        Self::ShadowChallenged,
        Self::ShadowDropped,
        Self::ShadowCacheOnly,
        Self::ShadowFlagged,
        Self::ShadowAllowed,
        Self::ShadowWarned,
        Self::ShadowTagged,
        Self::ShadowBanned,
        Self::MissingByIp,
        Self::MissingSkipped,
        Self::Empty,
        Self::CacheOnlyMiss,
        Self::PassGranted,
        Self::AwaitedRound,
        Self::Unknown,
        Self::Overruled,
        Self::FalsePositive,
        Self::WronglyAbsent,
        Self::OriginError,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Delayed => "delayed",
            Self::Waited => "waited",
            Self::Held => "held",
            Self::NoVerdict => "no_verdict",
            Self::Refused => "refused",
            Self::Challenged => "challenged",
            Self::Dropped => "dropped",
            Self::CacheOnly => "cache_only",
            Self::Flagged => "flagged",
            Self::Allowed => "allowed",
            Self::Exempt => "exempt",
            Self::ShadowExempt => "shadow_exempt",
            Self::Warned => "warned",
            Self::Tagged => "tagged",
            Self::Banned => "banned",
            Self::ShadowRefused => "shadow_refused",
            Self::ShadowChallenged => "shadow_challenged",
            Self::ShadowDropped => "shadow_dropped",
            Self::ShadowCacheOnly => "shadow_cache_only",
            Self::ShadowFlagged => "shadow_flagged",
            Self::ShadowAllowed => "shadow_allowed",
            Self::ShadowWarned => "shadow_warned",
            Self::ShadowTagged => "shadow_tagged",
            Self::ShadowBanned => "shadow_banned",
            Self::MissingByIp => "missing_by_ip",
            Self::MissingSkipped => "missing_skipped",
            Self::Empty => "empty",
            Self::CacheOnlyMiss => "cache_only_miss",
            Self::PassGranted => "pass_granted",
            Self::AwaitedRound => "awaited_round",
            Self::Unknown => "unknown",
            Self::Overruled => "overruled",
            Self::FalsePositive => "false_positive",
            Self::WronglyAbsent => "wrongly_absent",
            Self::OriginError => "origin_error",
            Self::Latency(bin) => LATENCY_BINS[bin.min(LATENCY_BINS.len() - 1)],
        }
    }

    /// Reads a label from the wire or from Redis. `None` if it comes from a later release.
    pub fn from_label(label: &str) -> Option<Self> {
        let latencies = (0..LATENCY_BINS.len()).map(Self::Latency);
        Self::NAMED.into_iter().chain(latencies).find(|outcome| outcome.label() == label)
    }

    /// What a gate in `mode` counts, where an enforced one would count this.
    #[must_use]
    pub fn in_mode(self, mode: Mode) -> Self {
        if mode == Mode::Enforce {
            return self;
        }
        match self {
            Self::Refused => Self::ShadowRefused,
            Self::Challenged => Self::ShadowChallenged,
            Self::Dropped => Self::ShadowDropped,
            Self::CacheOnly => Self::ShadowCacheOnly,
            Self::Flagged => Self::ShadowFlagged,
            Self::Allowed => Self::ShadowAllowed,
            Self::Exempt => Self::ShadowExempt,
            Self::Warned => Self::ShadowWarned,
            Self::Tagged => Self::ShadowTagged,
            Self::Banned => Self::ShadowBanned,
            other => other,
        }
    }
}
