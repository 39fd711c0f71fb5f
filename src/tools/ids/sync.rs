//! Keeps an index up to date with a table. IDs hold their own time, so the ID column alone shows the new rows.

use std::time::Duration;

use anyhow::{bail, ensure};
use futures_util::TryStreamExt;
use nilgate_engine::base::{Span, timestamp};
use nilgate_engine::id::{Format, decimal};
use nilgate_engine::index::{Export, Newest};
use nilgate_engine::protocol::Existence;
use nilgate_limiter::index::{MAX_PUBLISHED_IDS, State};
use nilgate_limiter::now_ms;
use sqlx::{AssertSqlSafe, MySqlConnection};
use tokio::time::{Instant, timeout};
use tracing::info;

use super::load::GatheredIds;
use super::{IndexOptions, OpenIndex};
use crate::Output;
use crate::database::{PATIENCE, Table, Unfit};
use crate::flags::parse_span;

const REVIEW_EVERY: Duration = Duration::from_secs(60);
/// It rests for this many times as long as it has worked.
const REST: u32 = 4;
/// No replica is this far behind, so a table that grows by such old IDs has another epoch.
const LONGEST_DELAY_MS: u64 = 30 * 86_400_000;

#[derive(clap::Args)]
pub struct SyncOptions {
    #[command(flatten)]
    index: IndexOptions,
    #[command(flatten)]
    table: Table,
    /// How often to look for new rows
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_span)]
    every: Span,
    /// The longest from the time in an ID to when its row can be read here
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = parse_span)]
    lag: Span,
    /// Load the table even if it is empty, has under half the IDs of the last load, or looks of another format
    #[arg(long)]
    force: bool,
}

struct Follower<'a> {
    target: &'a OpenIndex,
    table: &'a Table,
    output: &'a dyn Output,
    format: Format,
    lag_ms: u64,
    force: bool,
    reviewed: Option<Instant>,
    /// The watermark that the last round's rows bore out. It waits for one more reading, as a replica that is catching
    /// up may have got rows of one business line after that line was read.
    proven_ms: u64,
    has_followed: bool,
}

/// What one round has read.
#[derive(Default)]
struct RoundRows {
    rows: Newest,
    /// The newest of the rows that the index lacked, with its time. It has just come, so it is no stray of long standing.
    arrival: Option<(u64, String)>,
    /// The newest time among the others.
    known_ms: u64,
}

/// Follows the table until a signal asks it to stop.
pub async fn sync(options: SyncOptions, output: &dyn Output) -> anyhow::Result<()> {
    let SyncOptions { index, table, every, lag, force } = options;
    let target = index.open().await?;
    let [format] = target.plan.formats[..] else {
        bail!("`ids sync` follows IDs of one format, and the policy lists several")
    };
    let mut follower = Follower {
        target: &target,
        table: &table,
        output,
        format,
        lag_ms: lag.ms,
        force,
        reviewed: None,
        proven_ms: 0,
        has_followed: false,
    };
    let round = async |connection: &mut MySqlConnection| {
        let began = Instant::now();
        follower.round(connection).await?;
        Ok(Duration::from_millis(every.ms).max((began.elapsed() * REST).min(REVIEW_EVERY)))
    };
    table.repeat(round).await
}

impl Follower<'_> {
    async fn round(&mut self, connection: &mut MySqlConnection) -> anyhow::Result<()> {
        let OpenIndex { catalog, index, plan, .. } = self.target;
        let as_of_ms = now_ms().saturating_sub(self.lag_ms);
        let proven_ms = std::mem::take(&mut self.proven_ms);
        let reading = catalog.manifest(index).await?;
        let mut needs_load = reading.manifest.trusted(&reading.lineage).is_none_or(|live| live.plan != *plan);
        // What others have vouched for may lack rows that this would never read.
        needs_load |= !self.has_followed && !reading.manifest.is_from_table;
        if needs_load || self.reviewed.is_none_or(|at| at.elapsed() >= REVIEW_EVERY) {
            self.ensure_sorts_by_time(connection).await?;
            let status = catalog.status(index).await?;
            ensure!(status.parts.unreachable == 0, "a Redis node does not answer");
            needs_load |= status.state != State::Whole;
            self.reviewed = Some(Instant::now());
        }
        if needs_load {
            return self.load(connection, as_of_ms).await;
        }
        let seen = self.follow(connection, reading.manifest.watermark_ms).await?;
        // The first round may find rows that came long ago, while nothing followed the table.
        if std::mem::replace(&mut self.has_followed, true) && !self.force {
            self.ensure_arrival_is_recent(&seen).await?;
        }
        catalog.amend_unless_reloaded(index, &reading.manifest, |it| it.vouch(proven_ms, now_ms())).await?;
        let arrived_ms = seen.arrival.map_or(0, |(at_ms, _)| at_ms.saturating_sub(self.lag_ms));
        self.proven_ms = seen.rows.watermark_ms(self.lag_ms).max(arrived_ms).min(as_of_ms);
        Ok(())
    }

    async fn load(&self, connection: &mut MySqlConnection, as_of_ms: u64) -> anyhow::Result<()> {
        info!("loading the whole table");
        let mut gathered = GatheredIds::new(self.target, self.output)?;
        let mut rows = sqlx::query_scalar::<_, String>(AssertSqlSafe(self.table.select())).fetch(connection);
        while let Some(id) = timeout(PATIENCE, rows.try_next()).await?? {
            self.period_end_ms(&id)?;
            gathered.add(&id)?;
        }
        let export = Export { is_from_table: true, ..gathered.export(as_of_ms, self.lag_ms) };
        info!("{}", gathered.load(export, self.force).await?.lines().next().unwrap_or_default());
        Ok(())
    }

    /// Reads down from the highest ID. At one from before `since_ms` it skips to the next business line, if any.
    async fn follow(&self, connection: &mut MySqlConnection, since_ms: u64) -> anyhow::Result<RoundRows> {
        let mut seen = RoundRows::default();
        let mut below = None;
        loop {
            let page = self.table.highest(connection, below.as_deref(), MAX_PUBLISHED_IDS).await?;
            let Some(last) = page.last() else { return Ok(seen) };
            self.publish(&page, since_ms, &mut seen).await?;
            let is_new = self.period_end_ms(last)? > since_ms.into();
            below = if is_new { Some(last.clone()) } else { self.start_of_line(last) };
            if below.is_none() {
                return Ok(seen);
            }
        }
    }

    /// Publishes only the new IDs that the index lacks, as each round reads the last one's again.
    async fn publish(&self, page: &[String], since_ms: u64, seen: &mut RoundRows) -> anyhow::Result<()> {
        let OpenIndex { catalog, index, plan, .. } = self.target;
        let now_ms = now_ms();
        let mut new = Vec::new();
        for id in page {
            if self.period_end_ms(id)? > since_ms.into() {
                new.push(id);
            }
            if let Some((_, issued)) = plan.find(id, now_ms) {
                seen.rows.add(&issued, now_ms);
            }
        }
        let mut lacking = Vec::new();
        for (id, existence) in new.iter().copied().zip(self.target.look(&new).await) {
            if existence != Existence::Present {
                lacking.push(id.clone());
            }
            // An application's clock may be a little ahead of this one.
            match plan.find(id, now_ms).map(|(_, issued)| issued.start) {
                Some(at_ms) if at_ms <= now_ms + self.lag_ms => seen.note(id, at_ms, existence),
                _ => {}
            }
        }
        catalog.publish(index, &lacking, None).await.map(drop)
    }

    /// Fails if the table grows by old rows. One whose rows are merely all old may only be quiet.
    async fn ensure_arrival_is_recent(&self, seen: &RoundRows) -> anyhow::Result<()> {
        let Some((at_ms, id)) = &seen.arrival else { return Ok(()) };
        if *at_ms <= seen.known_ms || at_ms + LONGEST_DELAY_MS >= now_ms() {
            return Ok(());
        }
        let cause = format!(
            "{id} has only just come, but would be from {}. The `format` may have the wrong epoch",
            timestamp(*at_ms)
        );
        bail!(self.target.refuse(&cause, id).await?)
    }

    /// When an ID's period ends. It fails for an ID of another format.
    fn period_end_ms(&self, id: &str) -> anyhow::Result<i128> {
        let period = self.format.period_ms(id.as_bytes());
        Ok(period
            .ok_or_else(|| {
                Unfit(format!("the table has {id:.40?}, which is not an ID in the policy's format"))
            })?
            .end)
    }

    fn start_of_line(&self, id: &str) -> Option<String> {
        let time = self.format.layout()?.time;
        let line = decimal(id.as_bytes())?.checked_shr(time.shift + time.count)?;
        Some((line << (time.shift + time.count)).to_string())
    }

    async fn ensure_sorts_by_time(&self, connection: &mut MySqlConnection) -> anyhow::Result<()> {
        let Some(column) = self.table.describe(connection).await? else { return Ok(()) };
        let wanted = match self.format {
            Format::Decimal(_) if !column.is_integer => "a numeric type",
            Format::Ksuid if !column.collation.contains("bin") => "a binary collation",
            _ => return Ok(()),
        };
        bail!(Unfit(format!("the column needs {wanted}, or its IDs do not sort by time")))
    }
}

impl RoundRows {
    fn note(&mut self, id: &str, at_ms: u64, existence: Existence) {
        if existence != Existence::Absent {
            self.known_ms = self.known_ms.max(at_ms);
        } else if self.arrival.as_ref().is_none_or(|(newest_ms, _)| at_ms > *newest_ms) {
            self.arrival = Some((at_ms, id.to_owned()));
        }
    }
}
