//! Keeps a route's confirmed misses in SQL, and puts right those that exist after all.

mod log;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nilgate_engine::base::Span;
use nilgate_engine::id::{Format, canonical};
use nilgate_engine::policy::{Route, TableSource};
use nilgate_limiter::index::{Catalog, IndexName};
use tracing::info;

use self::log::{Log, ROWS};
use crate::database::{Connection, Database, Table, TableOptions};
use crate::flags::{choose, parse_span};
use crate::policy_file::PolicyFile;
use crate::process::supervise;
use crate::redis_options::RedisOptions;

const IDLE_PAUSE: Duration = Duration::from_millis(500);
/// Limiters stop adding misses when the ledger has been away for this long.
const STREAM_LIFE_MS: u64 = 86_400_000;

#[derive(clap::Args)]
#[command(after_help = "Where limiters have --index-redis, give that Redis.")]
pub struct LedgerOptions {
    /// The policy that the Envoys run
    #[arg(long, value_name = "FILE", env = "NILGATE_POLICY")]
    policy: PathBuf,
    /// A route with `id` and `empty.remember` [default: the only one]
    #[arg(long, value_name = "NAME")]
    route: Option<String>,
    #[command(flatten)]
    table: TableOptions,
    /// How long a row of fake_id_log is kept
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = parse_span)]
    retention: Span,
    /// The most rows that the route keeps there; past it the oldest go
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(1..))]
    max_rows: u32,
    #[command(flatten)]
    redis: RedisOptions,
}

struct Ledger<'a> {
    catalog: Arc<Catalog>,
    namespace: &'a Arc<str>,
    route: &'a Route,
    formats: &'a [Format],
    source: &'a TableSource,
    log: Log<'a>,
    max_rows: usize,
    /// Once this many rows have been added, there may be too many.
    room: usize,
}

/// Works until a signal asks it to stop.
pub async fn keep(options: LedgerOptions) -> anyhow::Result<()> {
    let LedgerOptions { policy, route, table, retention, max_rows, redis } = options;
    let policy = PolicyFile::load(&policy)?.policy;
    let routes = policy.routes.iter().filter(|route| route.remember().is_some());
    let routes = routes.filter_map(|route| Some((route, route.id.as_ref()?)));
    let (route, check) =
        choose("--route", "route with `id` and `empty.remember`", routes, |it| &it.0.name, route.as_deref())?;
    let source = table.over(&check.indexes.first().map(|index| index.source.clone()).unwrap_or_default());
    let work = format!("following `{}`", Table::names(&source)?.0);
    let database = Database::parse(&table.database)?;
    let mut ledger = Ledger {
        catalog: redis.catalog().await?,
        namespace: &policy.namespace,
        route,
        formats: &check.range.formats,
        source: &source,
        log: Log { namespace: &policy.namespace, route: &route.name },
        max_rows: max_rows.try_into()?,
        room: 0,
    };
    ledger.catalog.unledgered(ledger.namespace, &route.name).keep(STREAM_LIFE_MS).await?;
    let mut is_ready = false;
    let round = async |connection: &mut Connection| {
        // After a fault, nothing is assumed of the table.
        if !std::mem::take(&mut is_ready) {
            ledger.prepare(connection).await?;
        }
        let began = Instant::now();
        // In this order no row is added while none can be deleted, and none goes in the round that adds it.
        let counts = [
            ledger.log.expire(connection, retention).await?,
            ledger.trim(connection).await?,
            ledger.record(connection).await?,
            ledger.check(connection).await?,
        ];
        is_ready = true;
        // However long the queue, an attack keeps this one connection busy for only half of the time.
        Ok(if counts.iter().any(|count| *count >= ROWS) { began.elapsed() } else { IDLE_PAUSE })
    };
    supervise(async |_| database.repeat(&work, round).await).await
}

impl Ledger<'_> {
    async fn prepare(&mut self, connection: &mut Connection) -> anyhow::Result<()> {
        self.room = 0;
        Table::describe(connection, self.source, self.formats).await?;
        self.log.prepare(connection, self.is_for_text()).await
    }

    async fn record(&mut self, connection: &mut Connection) -> anyhow::Result<usize> {
        let stream = self.catalog.unledgered(self.namespace, &self.route.name);
        stream.keep(STREAM_LIFE_MS).await?;
        let entries = stream.page("-").await?;
        let mut ids = Vec::new();
        for id in entries.iter().flat_map(|entry| entry.values("id")) {
            if self.formats.iter().any(|format| format.fits(id.as_bytes())) {
                // Only the database knows which spellings of text it takes for the same.
                ids.push(if self.is_for_text() { id } else { canonical(&id).into_owned() });
            }
        }
        if !ids.is_empty() {
            self.room = self.room.saturating_sub(self.log.add(connection, &ids).await?);
        }
        if !entries.is_empty() {
            stream.delete(&entries).await?;
        }
        Ok(entries.len())
    }

    async fn check(&self, connection: &mut Connection) -> anyhow::Result<usize> {
        let due = self.log.due(connection).await?;
        if due.is_empty() {
            return Ok(0);
        }
        // First, so that an ID which the database cannot compare holds up no other for long.
        self.log.postpone(connection, &due).await?;
        let rows =
            Table::describe(connection, self.source, self.formats).await?.find(connection, &due).await?;
        let rows = HashSet::<_>::from_iter(rows.iter().map(|id| canonical(id)));
        let found = Vec::from_iter(due.iter().filter(|id| rows.contains(&canonical(id))).cloned());
        if !found.is_empty() {
            for index in self.route.indexes() {
                let index = IndexName { namespace: self.namespace.clone(), name: index.name.clone() };
                self.catalog.publish(&index, &found, None).await?;
            }
            self.catalog.end_misses(self.namespace, &found).await?;
            self.log.remove(connection, &found).await?;
            info!("published {} IDs that exist after all, such as {}", found.len(), found[0]);
        }
        Ok(due.len())
    }

    /// Deletes the oldest rows past `max_rows`.
    /// They have been looked up most often, so they are the least likely to exist after all.
    async fn trim(&mut self, connection: &mut Connection) -> anyhow::Result<usize> {
        if self.room > 0 {
            return Ok(0);
        }
        // Counting reads every row, so it makes room for a tenth and need not count again soon.
        let rows = self.log.count(connection).await?;
        let kept = rows.min(self.max_rows - self.max_rows / 10);
        for left in (kept..rows).step_by(ROWS) {
            self.log.remove_oldest(connection, "", ROWS.min(rows - left)).await?;
        }
        self.room = (self.max_rows - kept).saturating_add(1);
        Ok(rows - kept)
    }

    fn is_for_text(&self) -> bool {
        self.formats.contains(&Format::Text)
    }
}
