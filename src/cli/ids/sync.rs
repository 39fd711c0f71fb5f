//! `nilgate ids sync`. IDs hold their own time, so it finds the new rows by the ID column alone.

use std::time::Duration;

use anyhow::{bail, ensure};
use futures_util::TryStreamExt;
use nilgate_engine::id::{Format, decimal};
use nilgate_engine::policy::Span;
use nilgate_engine::protocol::{About, Existence, Look};
use sqlx::{AssertSqlSafe, MySqlConnection};
use tokio::time::{Instant, timeout};
use tracing::info;

use super::load::Gathered;
use super::{Target, Which};
use crate::cli::database::{PATIENCE, Table, Unfit};
use crate::cli::span;
use crate::limiter::index::{MAX_PUBLISHED_IDS, State};
use crate::limiter::now_ms;

const REVIEW_EVERY: Duration = Duration::from_secs(60);
/// It rests for this many times as long as it has worked.
const REST: u32 = 4;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    table: Table,
    /// How often to look for new rows
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = span)]
    every: Span,
    /// The longest from the time in an ID to when its row can be read here
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = span)]
    lag: Span,
    /// Load the table even if it is empty, or has under half the IDs of the last load
    #[arg(long)]
    force: bool,
}

struct Follower<'a> {
    target: &'a Target,
    table: &'a Table,
    format: Format,
    lag_ms: u64,
    force: bool,
    reviewed: Option<Instant>,
}

pub async fn main(Arguments { which, table, every, lag, force }: Arguments) -> anyhow::Result<()> {
    crate::cli::log_to_stderr(tracing::Level::INFO);
    let target = which.open().await?;
    let [format] = target.plan.formats[..] else {
        bail!("`ids sync` follows IDs of one format, and the policy lists several")
    };
    let mut follower =
        Follower { target: &target, table: &table, format, lag_ms: lag.ms, force, reviewed: None };
    let round = async |connection: &mut MySqlConnection| {
        let began = Instant::now();
        follower.round(connection).await?;
        Ok(Duration::from_millis(every.ms).max((began.elapsed() * REST).min(REVIEW_EVERY)))
    };
    table.repeat(round).await
}

impl Follower<'_> {
    async fn round(&mut self, connection: &mut MySqlConnection) -> anyhow::Result<()> {
        let (Target { catalog, index, plan }, vouched_ms) =
            (self.target, now_ms().saturating_sub(self.lag_ms));
        let reading = catalog.manifest(index).await?;
        let mut needs_load = reading.manifest.trusted(&reading.lineage).is_none_or(|live| live.plan != *plan);
        if needs_load || self.reviewed.is_none_or(|at| at.elapsed() >= REVIEW_EVERY) {
            self.ensure_sorts_by_time(connection).await?;
            let status = catalog.status(index).await?;
            ensure!(status.parts.unreachable == 0, "a Redis node does not answer");
            needs_load |= status.state != State::Whole;
            self.reviewed = Some(Instant::now());
        }
        if needs_load {
            return self.load(connection, vouched_ms).await;
        }
        self.follow(connection, reading.manifest.watermark_ms).await?;
        catalog.vouch_unless_reloaded(index, &reading.manifest, vouched_ms).await
    }

    async fn load(&self, connection: &mut MySqlConnection, as_of_ms: u64) -> anyhow::Result<()> {
        info!("loading the whole table");
        let mut gathered = Gathered::new(self.target)?;
        let mut rows = sqlx::query_scalar::<_, String>(AssertSqlSafe(self.table.select())).fetch(connection);
        while let Some(id) = timeout(PATIENCE, rows.try_next()).await?? {
            gathered.add(self.readable(&id).map(|_| &id)?)?;
        }
        info!("{}", gathered.swap_in(as_of_ms, self.force).await?.lines().next().unwrap_or_default());
        Ok(())
    }

    /// Reads down from the highest ID. At one from before `since_ms` it skips to the next business line, if any.
    async fn follow(&self, connection: &mut MySqlConnection, since_ms: u64) -> anyhow::Result<()> {
        let mut below = None;
        loop {
            let page = self.table.highest(connection, below.as_deref(), MAX_PUBLISHED_IDS).await?;
            let Some(last) = page.last() else { return Ok(()) };
            let is_new = |id: &String| self.readable(id).map(|ends_ms| ends_ms > since_ms.into());
            let new = page.iter().filter_map(|id| is_new(id).map(|is_new| is_new.then_some(id)).transpose());
            self.publish(new.collect::<anyhow::Result<_>>()?).await?;
            below = if is_new(last)? { Some(last.clone()) } else { self.start_of_line(last) };
            if below.is_none() {
                return Ok(());
            }
        }
    }

    /// Only those that the index lacks, as each round reads the last one's IDs again.
    async fn publish(&self, ids: Vec<&String>) -> anyhow::Result<()> {
        let Target { catalog, index, .. } = self.target;
        let about = |id: &str| About::Index { name: index.name.clone(), id: id.into(), checks_fresh: true };
        let looks =
            Vec::from_iter(ids.iter().map(|id| Look { question: 0, refuses: false, about: about(id) }));
        let answers = catalog.look(&index.namespace, &looks, Instant::now() + PATIENCE).await;
        let lacking = ids.into_iter().zip(answers).filter(|(_, answer)| answer.0 != Existence::Present);
        catalog.publish(index, &Vec::from_iter(lacking.map(|(id, _)| id.clone())), None).await.map(drop)
    }

    /// When its period ends.
    fn readable(&self, id: &str) -> anyhow::Result<i128> {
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
        let collation = self.table.collation(connection).await?.unwrap_or_else(|| "binary".into());
        let wanted = match self.format {
            Format::Decimal(_) if collation != "binary" => "a numeric type",
            Format::Ksuid if !collation.contains("bin") => "a binary collation",
            _ => return Ok(()),
        };
        bail!(Unfit(format!("the column needs {wanted}, or its IDs do not sort by time")))
    }
}
