//! What filters and limiters say to each other: JSON over POST, with `authorization: Bearer TOKEN`.
//!
//! The version is in the path. Both sides ignore fields that they do not know.

mod admin;
mod allowance;
mod audit;
mod bans;
mod batch;
mod feed;
mod overrides;
mod series;
mod stats;
mod sync;

pub use self::admin::{
    ActRequest, LookupRequest, LookupResponse, MAX_ACT_ENTRIES, MAX_FOUND_ENTRIES, SPREAD_MS,
};
pub(crate) use self::allowance::LEASE_MS;
pub use self::allowance::{
    AdmissionReport, Closing, Lease, LeasePoll, LeaseRequest, LeaseResponse, MAX_ADMISSIONS, MAX_CLOSINGS,
    MAX_REPORT_AGE_MS, MEMBER_LIFE_MS, ReportReceipt, ReportedAdmission, Reserve, WHOLE_SHARE, reserve_of,
};
pub use self::audit::AuditEvent;
pub use self::bans::{
    BRIEF_MS, BanEntry, MAX_SUBJECTS, OPERATORS_GATE, OperatorOrder, OperatorTables, WIDEST_BAN, network_key,
};
pub(crate) use self::batch::GRACE_MS;
pub use self::batch::{
    Batch, Change, Charge, Existence, ExistenceQuery, QueryTarget, Question, RoundWait, Rounds, Settlement,
    Verdict, Verdicts,
};
pub use self::feed::{Feed, FeedEntry, FeedEvent, MAX_BANS, MAX_ORDERS, Tag};
pub(crate) use self::feed::{StreakEnd, TagEntry};
pub use self::overrides::{FOR_GOOD_MS, OverrideEntry};
pub(crate) use self::series::{ClientUsage, Norm, Onset};
pub use self::series::{MAX_SAMPLED_CLIENTS, MINUTE_MS, Outlook, SeriesReport, SeriesSample};
pub use self::stats::{
    Announcement, Anomaly, ClientGroup, GroupCount, Incident, LimitSize, MAX_ENVOY_NAME_BYTES,
    MAX_STATS_ITEMS, OTHER, SHOWN_NETWORK, StatsReport,
};
pub use self::sync::{
    FeedHorizon, MissReport, Publication, StreakMiss, StreakReport, Strike, SyncRequest, SyncResponse, Tally,
    Writer,
};

/// Takes a [`Batch`] and answers [`Verdicts`]. An empty batch is a probe of Redis.
pub const BATCH_PATH: &str = "/v1/batch";
/// Takes a [`SyncRequest`] and answers [`SyncResponse`].
pub const SYNC_PATH: &str = "/v1/sync";
/// Takes an [`AdmissionReport`] and answers [`ReportReceipt`].
pub const REPORT_PATH: &str = "/v1/report";
/// Takes a [`LeaseRequest`] and answers [`LeaseResponse`].
pub const LEASE_PATH: &str = "/v1/lease";
/// Takes a [`LookupRequest`] and answers [`LookupResponse`]. It needs the admin token, as does [`ACT_PATH`].
pub const LOOKUP_PATH: &str = "/v1/admin/lookup";
/// Takes an [`ActRequest`].
pub const ACT_PATH: &str = "/v1/admin/act";

/// Publishes IDs. It is followed by `/NAMESPACE/INDEX`, or with no index `/NAMESPACE`. It needs the publisher's token.
pub const IDS_PATH: &str = "/v1/ids";

/// The longest body of a request or a reply.
pub const MAX_BODY_BYTES: usize = 1 << 20;
/// Charges in one question.
pub const MAX_QUESTION_CHARGES: usize = 130;
/// Charges and settlements together in one batch; also the most questions, and the most counters.
pub const MAX_BATCH_CHARGES: usize = 1024;
/// Items in each list of a [`SyncRequest`], and feed entries in a [`SyncResponse`].
pub const MAX_SYNC_ITEMS: usize = 512;
/// Reports in a [`SyncRequest`]. Each costs Redis two calls.
pub const MAX_REPORTS: usize = 64;
/// The longest name of a counter, a streak or a namespace.
pub const MAX_NAME_BYTES: usize = 160;
/// The longest [`FeedEntry::body`].
pub const MAX_ENTRY_BYTES: usize = 1024;
/// Misses in one [`StreakReport`].
pub const MAX_REPORTED_MISSES: usize = 8;

/// Misses that are kept for one ID.
pub const MAX_MISS_VARIANTS: usize = 8;
/// No miss of an ID is remembered for this long after it is published.
pub const TOMBSTONE_MS: u64 = 30_000;

/// Whether `text` can be a name. Names go into Redis keys, so they hold no braces, spaces or colons.
pub fn is_name(text: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./~@".contains(&byte))
}
