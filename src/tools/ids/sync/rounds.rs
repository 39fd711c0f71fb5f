//! Reads the table's new rows in rounds: now and then, and at once while requests wait.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use anyhow::bail;
use nilgate_engine::base::timestamp;
use nilgate_engine::id::decimal;
use nilgate_engine::index::{Extent, Following, Manifest};
use nilgate_limiter::index::MAX_PUBLISHED_IDS;
use nilgate_limiter::now_ms;
use tokio::time::Instant;
use tracing::warn;

use super::mending::{find_suspects, mend};
use super::serial_window::SerialWindow;
use super::time_window::TimeWindow;
use super::window::Window;
use super::{Described, Job, REST};
use crate::database::Connection;

/// How often Redis is asked whether requests wait.
const POLL: Duration = Duration::from_millis(15);
/// The least time from one round to the next while more requests wait than rows arrive, as under attack.
const SPACING: Duration = Duration::from_millis(250);
const MEND_EVERY: Duration = Duration::from_secs(2);
const DESCRIBE_EVERY: Duration = Duration::from_secs(60);
const LONGEST_REST: Duration = Duration::from_secs(60);
/// With its rest, a round this slow outlasts the wait of some requests.
const SLOW_ROUND: Duration = Duration::from_millis(400);
const WARN_EVERY: Duration = Duration::from_secs(600);
/// The most rows that are remembered as read. Redis is asked about the others in every round.
const MAX_SEEN: usize = 2_000_000;
/// No replica is this far behind, so a table that grows by such old IDs has another epoch.
const LONGEST_DELAY_MS: u64 = 30 * 86_400_000;

pub struct Rounds<'a> {
    job: &'a Job<'a>,
    /// `None` at the start and after a fault, when nothing is assumed of the database.
    described: Option<(Instant, Described)>,
    progress: Option<Progress>,
    next_round_at: Instant,
    next_mending_at: Instant,
    warned_at: Option<Instant>,
}

/// How far the table has been read since one load.
struct Progress {
    loaded_ms: u64,
    window: Window,
    /// The hashes of the rows in the window that are in the index.
    seen: HashSet<u64>,
    hasher: RandomState,
    /// When the last periodic round began.
    advanced_at: Option<Instant>,
}

impl<'a> Rounds<'a> {
    pub fn new(job: &'a Job<'a>) -> Self {
        let now = Instant::now();
        Self {
            job,
            described: None,
            progress: None,
            next_round_at: now,
            next_mending_at: now,
            warned_at: None,
        }
    }

    /// Makes a round if one is due. Returns how long to rest.
    pub async fn attend(&mut self, connection: &mut Connection) -> anyhow::Result<Duration> {
        let described = match self.described.take() {
            Some((at, described)) if at.elapsed() < DESCRIBE_EVERY => (at, described),
            earlier => {
                let described = self.job.describe(connection).await?;
                if described.is_replica && earlier.is_none_or(|(_, it)| !it.is_replica) {
                    warn!(
                        "the database is a replica, so no request waits for it, and IDs that might be new pass"
                    );
                }
                (Instant::now(), described)
            }
        };
        let rest = self.step(connection, &described.1).await?;
        self.described = Some(described);
        Ok(rest)
    }

    async fn step(&mut self, connection: &mut Connection, described: &Described) -> anyhow::Result<Duration> {
        let job = self.job;
        let (catalog, index) = (&job.target.catalog, &job.target.index);
        let waiting =
            if self.progress.is_some() && !described.is_replica { catalog.attend(index).await? } else { 0 };
        let mut found = Vec::new();
        if self.progress.is_some() && Instant::now() >= self.next_mending_at {
            self.next_mending_at = Instant::now() + MEND_EVERY;
            found = find_suspects(job, connection, &described.table).await?;
        }
        let began = Instant::now();
        let advanced_at = self.progress.as_ref().and_then(|progress| progress.advanced_at);
        let is_periodic = advanced_at.is_none_or(|at| began >= at + job.every());
        if !is_periodic && found.is_empty() && (waiting == 0 || began < self.next_round_at) {
            return Ok(POLL);
        }

        let number = catalog.begin_round(index).await?;
        let reading = catalog.manifest(index).await?;
        let Some(following) = job.own(&reading.manifest, &reading.lineage) else {
            self.progress = None;
            return Ok(SPACING.min(job.every()));
        };
        // After a fault it starts again from what the manifest says.
        let mut progress = match self.progress.take() {
            Some(progress) if progress.loaded_ms == reading.manifest.loaded_ms => progress,
            _ => Progress::start(job, connection, described, &reading.manifest, following).await?,
        };
        let is_periodic = is_periodic || progress.advanced_at.is_none();
        let arrivals = progress.read(job, connection, described, &reading.manifest, is_periodic).await?;
        catalog.end_round(index, number).await?;
        if is_periodic {
            progress.advance(job, connection, described, &reading.manifest, began).await?;
        }
        self.progress = Some(progress);
        if !found.is_empty() {
            mend(job, &found).await?;
        }

        let work = began.elapsed();
        self.next_round_at = if arrivals >= waiting { began } else { began + SPACING };
        if work >= SLOW_ROUND && !is_periodic && self.warned_at.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            self.warned_at = Some(began);
            warn!(
                "a round took {work:.1?}, so guesses at new IDs may pass; does the followed column have an index?"
            );
        }
        Ok((work * REST).min(LONGEST_REST))
    }
}

impl Progress {
    async fn start(
        job: &Job<'_>,
        connection: &mut Connection,
        described: &Described,
        manifest: &Manifest,
        following: &Following,
    ) -> anyhow::Result<Self> {
        let window = match described.serial {
            Some(_) => Window::Serial(SerialWindow::new(following.floor.clone())),
            None => Window::Time(
                TimeWindow::seek(job, connection, &described.table, manifest.watermark_ms).await?.into(),
            ),
        };
        Ok(Self {
            loaded_ms: manifest.loaded_ms,
            window,
            seen: HashSet::new(),
            hasher: RandomState::new(),
            advanced_at: None,
        })
    }

    /// Reads the window, and publishes what the index lacks of it. Returns how many rows no round has read before.
    async fn read(
        &mut self,
        job: &Job<'_>,
        connection: &mut Connection,
        described: &Described,
        manifest: &Manifest,
        is_periodic: bool,
    ) -> anyhow::Result<u64> {
        let mut query = described.table.select(connection);
        match (&mut self.window, &described.serial) {
            (Window::Serial(window), Some(serial)) => window.narrow(&mut query, &described.table, serial),
            (Window::Time(window), _) => {
                window.narrow(&mut query, &described.table, manifest.watermark_ms, is_periodic)
            }
            (Window::Serial(_), None) => {}
        }
        // A periodic round forgets the rows that have left the window.
        let earlier = if is_periodic { std::mem::take(&mut self.seen) } else { HashSet::new() };
        let mut arrivals = 0;
        let mut unseen = Vec::new();
        let mut rows = connection.rows(query);
        while let Some(id) = rows.next().await? {
            let hash = self.hasher.hash_one(&id);
            let is_seen = earlier.contains(&hash) || self.seen.contains(&hash);
            if self.seen.len() < MAX_SEEN {
                self.seen.insert(hash);
            }
            if is_periodic && let Window::Time(window) = &mut self.window {
                window.add_row(&id);
            }
            if is_seen {
                continue;
            }
            job.ensure_fits(&id)?;
            if job.format.fits(id.as_bytes()) {
                arrivals += 1;
                unseen.push(id);
            }
            if unseen.len() == MAX_PUBLISHED_IDS {
                self.publish(job, std::mem::take(&mut unseen)).await?;
            }
        }
        self.publish(job, unseen).await?;
        Ok(arrivals)
    }

    async fn publish(&mut self, job: &Job<'_>, unseen: Vec<String>) -> anyhow::Result<()> {
        let (catalog, index) = (&job.target.catalog, &job.target.index);
        if unseen.is_empty() {
            return Ok(());
        }
        let held = catalog.holds(index, &unseen).await?;
        let mut lacking = Vec::new();
        for (id, held) in unseen.into_iter().zip(held) {
            if let Window::Time(window) = &mut self.window {
                window.add_unseen(job, &id, held == Some(false));
            }
            // After the first round each is a new row, which may have misses even if its bits are set.
            let is_new = self.advanced_at.is_some() && self.seen.len() < MAX_SEEN;
            if held != Some(true) || is_new {
                lacking.push(id);
            }
        }
        catalog.publish(index, &lacking, None).await.map(drop)
    }

    /// Moves the window on after a periodic round, and records how far the index is complete.
    async fn advance(
        &mut self,
        job: &Job<'_>,
        connection: &mut Connection,
        described: &Described,
        manifest: &Manifest,
        began: Instant,
    ) -> anyhow::Result<()> {
        let mut watermark_ms = now_ms().saturating_sub((began.elapsed() + job.lag()).as_millis() as u64);
        let mut floor = None;
        // The first round may find rows that came long ago, while nothing followed the table.
        let is_first = self.advanced_at.replace(began).is_none();
        match (&mut self.window, &described.serial) {
            (Window::Serial(window), Some(serial)) => {
                window.advance(connection, &described.table, serial, began, job.lag()).await?;
                floor.clone_from(&window.floor);
            }
            (Window::Time(window), _) => {
                let mut proven_ms = window.advance(began, job.lag());
                if let Some((at_ms, id, is_newest)) = window.take_arrival() {
                    if is_newest && at_ms + LONGEST_DELAY_MS < now_ms() && !is_first && !job.pace.force {
                        let cause = format!(
                            "{id} has only just come, but would be from {}. The `format` may have the wrong epoch",
                            timestamp(at_ms)
                        );
                        bail!(job.target.refuse(&cause, &id).await?);
                    }
                    proven_ms = proven_ms.max(at_ms.saturating_sub(job.pace.lag.ms));
                }
                watermark_ms = watermark_ms.min(proven_ms);
            }
            (Window::Serial(_), None) => {}
        }
        let record = |manifest: &mut Manifest| {
            // A load from a file has begun.
            let Some(following) = &mut manifest.following else { return };
            following.is_replica = described.is_replica;
            following.floor.clone_from(&floor);
            if !job.format.holds_time() {
                manifest.extent = Extent::up_to(floor.as_ref().and_then(|floor| decimal(floor.as_bytes())));
            }
            manifest.vouch(watermark_ms, now_ms());
        };
        job.target.catalog.amend_unless_reloaded(&job.target.index, manifest, record).await
    }
}
