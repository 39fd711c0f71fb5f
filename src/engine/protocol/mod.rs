//! What filters and limiters say to each other: JSON over POST, with `authorization: Bearer TOKEN`.
//!
//! The version is in the path. Both sides ignore fields that they do not know.

mod admin;
mod batch;
mod sync;

pub use self::admin::*;
pub use self::batch::*;
pub use self::sync::*;

/// Takes a [`Batch`] and answers [`Verdicts`]. An empty batch is a probe of Redis.
pub const BATCH_PATH: &str = "/v1/batch";
/// Takes a [`Sync`] and answers [`Synced`].
pub const SYNC_PATH: &str = "/v1/sync";
/// Takes a [`Lookup`] and answers [`Found`]. It needs the admin token, as does [`ACT_PATH`].
pub const LOOKUP_PATH: &str = "/v1/admin/lookup";
/// Takes an [`Act`].
pub const ACT_PATH: &str = "/v1/admin/act";

/// Then `/NAMESPACE/INDEX`, or with no index `/NAMESPACE`. It needs the publisher's token.
pub const IDS_PATH: &str = "/v1/ids";

/// The longest body of a request or a reply.
pub const MAX_BODY_BYTES: usize = 1 << 20;
/// Charges in one question.
pub const MAX_QUESTION_CHARGES: usize = 130;
/// Charges and settlements together in one batch; also the most questions, and the most counters.
pub const MAX_BATCH_CHARGES: usize = 1024;
/// Items in each list of a [`Sync`], and marks in a [`Synced`].
pub const MAX_SYNC_ITEMS: usize = 512;
/// Reports in a [`Sync`]. Each costs Redis two calls.
pub const MAX_REPORTS: usize = 64;
/// The longest name of a counter, a streak or a namespace.
pub const MAX_NAME_BYTES: usize = 160;
/// The longest [`Mark::body`].
pub const MAX_MARK_BYTES: usize = 1024;
/// Misses in one [`StreakReport`].
pub const MAX_REPORTED_MISSES: usize = 8;
/// The longest streak that a policy may ask for.
pub const MAX_STREAK: u32 = 1000;

/// The longest that a miss is remembered.
pub const MAX_REMEMBER_MS: u64 = 3_600_000;
/// Misses that are kept for one ID.
pub const MAX_MISS_VARIANTS: usize = 8;
/// No miss of an ID is remembered for this long after it is published.
pub const TOMBSTONE_MS: u64 = 30_000;

/// Names go into Redis keys, so they hold no braces, spaces or colons.
pub fn is_name(text: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./~@".contains(&byte))
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
