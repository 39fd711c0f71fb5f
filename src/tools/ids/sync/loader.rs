//! Loads the whole table whenever the index is lost, outgrown, or not what the policy asks for.

use std::time::Duration;

use anyhow::{bail, ensure};
use nilgate_engine::id::{decimal, uuid_version};
use nilgate_engine::index::{Export, Extent, Following};
use nilgate_limiter::index::{Reading, State};
use nilgate_limiter::now_ms;
use tokio::time::{Instant, sleep_until};
use tracing::info;

use super::serial_window::value_below_top;
use super::{Job, REST};
use crate::Output;
use crate::database::{Connection, Kind, Unfit};
use crate::ids::load::GatheredIds;

/// How many of `--every` lie between two looks at every part.
const ROUNDS_TO_A_REVIEW: u32 = 12;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(60);
/// With no history, so many of the newest rows are taken to cover every transaction that is open during a load.
const FIRST_WINDOW_ROWS: u32 = 10_000;
/// A floor that is older than this would have the first rounds read too much.
const LONGEST_ABSENCE_MS: u64 = 3_600_000;

pub struct Loader<'a> {
    job: &'a Job<'a>,
    output: &'a dyn Output,
    reviewed_at: Option<Instant>,
    /// After a load has failed: when to try again, and how long that pause was.
    retry: Option<(Instant, Duration)>,
}

impl<'a> Loader<'a> {
    pub fn new(job: &'a Job<'a>, output: &'a dyn Output) -> Self {
        Self { job, output, reviewed_at: None, retry: None }
    }

    /// Loads the table if that is needed. Returns how long to rest.
    pub async fn tend(&mut self, connection: &mut Connection) -> anyhow::Result<Duration> {
        if let Some((at, _)) = self.retry {
            sleep_until(at).await;
        }
        let target = self.job.target;
        let began = Instant::now();
        let reading = target.catalog.manifest(&target.index).await?;
        let is_current = self.job.own(&reading.manifest, &reading.lineage).is_some()
            && reading.manifest.live.as_ref().is_some_and(|live| live.plan.stems_from(&target.plan));
        let mut needs_load = !is_current;
        if needs_load
            || self.reviewed_at.is_none_or(|at| at.elapsed() >= self.job.every() * ROUNDS_TO_A_REVIEW)
        {
            // This also keeps the connection from being closed as idle.
            connection.is_replica().await?;
            let status = target.catalog.status(&target.index).await?;
            ensure!(status.parts.unreachable == 0, "a Redis node does not answer");
            needs_load |= status.state != State::Whole || (status.fill > 1.0 && !status.holds_time);
            self.reviewed_at = if needs_load { None } else { Some(Instant::now()) };
        }
        if needs_load {
            let began = Instant::now();
            let outcome = self.load(connection, &reading).await;
            // A load that fails has read the whole table too.
            let pause = self.retry.map_or(Duration::ZERO, |(_, pause)| pause * 2);
            let pause = pause.clamp(LONGEST_PAUSE, LONGEST_RETRY_PAUSE).max(began.elapsed() * REST);
            self.retry = outcome.is_err().then(|| (Instant::now() + pause, pause));
            outcome?;
        }
        Ok(self.job.every().min(LONGEST_PAUSE).max(began.elapsed() * REST))
    }

    async fn load(&self, connection: &mut Connection, reading: &Reading) -> anyhow::Result<()> {
        let job = self.job;
        let described = job.describe(connection).await?;
        info!("loading the whole table");
        let as_of_ms = now_ms().saturating_sub(job.pace.lag.ms);
        let is_recent = reading.manifest.watermark_ms + LONGEST_ABSENCE_MS > as_of_ms;
        let floor = match (&described.serial, job.own(&reading.manifest, &reading.lineage)) {
            (None, _) => None,
            (Some(_), Some(following)) if is_recent => following.floor.clone(),
            (Some(serial), _) => {
                value_below_top(connection, &described.table, serial, FIRST_WINDOW_ROWS).await?
            }
        };

        let mut gathered = GatheredIds::new(job.target, self.output)?;
        let mut rows = connection.rows(described.table.select(connection));
        // The IDs that are a UUID's bytes, and those of them with no version where it belongs.
        let mut uuids = 0u64;
        let mut unversioned = 0u64;
        while let Some(id) = rows.next().await? {
            // A thing may have no slug.
            if id.is_empty() {
                continue;
            }
            job.ensure_fits(&id)?;
            gathered.add(&id)?;
            if described.table.id.kind == Kind::Bytes && id.len() == 32 {
                uuids += 1;
                unversioned += u64::from(!matches!(uuid_version(id.as_bytes()), Some(1..=8)));
            }
        }
        if unversioned > uuids / 10 + 1 && !job.pace.force {
            bail!(Unfit(format!(
                "{unversioned} of {uuids} UUIDs have no version, so their bytes may be swapped, as by UUID_TO_BIN(id, 1). \
                 Follow a view that gives them as text; or if they are right, add --force"
            )));
        }

        let mut export = gathered.export(as_of_ms, job.pace.lag.ms);
        if !job.format.holds_time() {
            export.extent = Extent::up_to(floor.as_ref().and_then(|floor| decimal(floor.as_bytes())));
        }
        let following = Following {
            source: job.description.clone(),
            ids_grow: job.ids_grow(),
            is_replica: described.is_replica,
            floor,
        };
        let report = gathered.load(Export { following: Some(following), ..export }, job.pace.force).await?;
        info!("{}", report.lines().next().unwrap_or_default());
        Ok(())
    }
}
