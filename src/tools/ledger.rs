//! Keeps a route's confirmed misses in SQL, and puts right those that exist after all.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nilgate_engine::base::Span;
use nilgate_engine::id::{canonical, is_plausible};
use nilgate_engine::policy::Route;
use nilgate_limiter::index::{Catalog, IndexName};
use sqlx::{MySql, MySqlConnection, QueryBuilder};
use tokio::time::timeout;
use tracing::info;

use crate::database::{PATIENCE, Table};
use crate::flags::{choose, parse_span};
use crate::policy_file::PolicyFile;
use crate::redis_options::RedisOptions;

const ROWS: usize = 1000;
const IDLE_PAUSE: Duration = Duration::from_millis(500);
/// Limiters stop adding misses when the ledger has been away for this long.
const STREAM_LIFE_MS: u64 = 86_400_000;
const CREATE: &str = "CREATE TABLE IF NOT EXISTS fake_id_log (
    namespace VARCHAR(64) NOT NULL,
    route VARCHAR(64) NOT NULL,
    id VARCHAR(36) NOT NULL,
    seen_at DATETIME NOT NULL,
    check_at DATETIME NOT NULL,
    PRIMARY KEY (namespace, route, id),
    KEY (namespace, route, check_at),
    KEY (namespace, route, seen_at)
) CHARACTER SET ascii COLLATE ascii_bin";
/// Sets the next check. Each doubles the wait, so a guess costs the database about twenty in a week.
const POSTPONE: &str = "UPDATE fake_id_log SET check_at = UTC_TIMESTAMP() \
    + INTERVAL GREATEST(2, TIMESTAMPDIFF(SECOND, seen_at, UTC_TIMESTAMP())) SECOND";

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
    table: Table,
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
    table: &'a Table,
    retention: Span,
    max_rows: usize,
    /// Once this many rows have been added, there may be too many.
    room: usize,
}

/// Works until a signal asks it to stop.
pub async fn keep(options: LedgerOptions) -> anyhow::Result<()> {
    let LedgerOptions { policy, route, table, retention, max_rows, redis } = options;
    let policy = PolicyFile::load(&policy)?.policy;
    let routes = policy.routes.iter().filter(|route| route.id.is_some() && route.remember().is_some());
    let route =
        choose("--route", "route with `id` and `empty.remember`", routes, |it| &it.name, route.as_deref())?;
    let mut ledger = Ledger {
        catalog: redis.catalog().await?,
        namespace: &policy.namespace,
        route,
        table: &table,
        retention,
        max_rows: max_rows.try_into()?,
        room: 0,
    };
    ledger.catalog.unledgered(ledger.namespace, &route.name).keep(STREAM_LIFE_MS).await?;
    let mut is_ready = false;
    let round = async |connection: &mut MySqlConnection| {
        // After a fault, nothing is assumed of the table.
        if !std::mem::take(&mut is_ready) {
            ledger.prepare(connection).await?;
        }
        let began = Instant::now();
        // In this order no row is added while none can be deleted, and none goes in the round that adds it.
        let counts = [
            ledger.expire(connection).await?,
            ledger.trim(connection).await?,
            ledger.record(connection).await?,
            ledger.check(connection).await?,
        ];
        is_ready = true;
        // However long the queue, an attack keeps this one connection busy for only half of the time.
        Ok(if counts.iter().any(|count| *count >= ROWS) { began.elapsed() } else { IDLE_PAUSE })
    };
    table.repeat(round).await
}

impl Ledger<'_> {
    /// Creates the log table if it is missing. A user who may not create tables can still use one that is there.
    async fn prepare(&mut self, connection: &mut MySqlConnection) -> anyhow::Result<()> {
        self.room = 0;
        self.table.find(connection, &[]).await?;
        if run(connection, QueryBuilder::new("SELECT 1 FROM fake_id_log LIMIT 1")).await.is_err() {
            run(connection, QueryBuilder::new(CREATE)).await?;
        }
        Ok(())
    }

    async fn record(&mut self, connection: &mut MySqlConnection) -> anyhow::Result<usize> {
        let stream = self.catalog.unledgered(self.namespace, &self.route.name);
        stream.keep(STREAM_LIFE_MS).await?;
        let entries = stream.page("-").await?;
        let ids =
            Vec::from_iter(entries.iter().flat_map(|entry| entry.values("id")).filter(|id| is_plausible(id)));
        if !ids.is_empty() {
            let mut query = QueryBuilder::new(
                "INSERT IGNORE INTO fake_id_log (namespace, route, id, seen_at, check_at) ",
            );
            query.push_values(&ids, |mut row, id| {
                row.push_bind(&**self.namespace).push_bind(&*self.route.name).push_bind(id);
                row.push("UTC_TIMESTAMP()").push("UTC_TIMESTAMP()");
            });
            self.room = self.room.saturating_sub(run(connection, query).await?);
        }
        if !entries.is_empty() {
            stream.delete(&entries).await?;
        }
        Ok(entries.len())
    }

    async fn check(&self, connection: &mut MySqlConnection) -> anyhow::Result<usize> {
        let mut query = self.on_own_rows("SELECT CONVERT(id USING utf8mb4) FROM fake_id_log");
        query.push(format_args!(" AND check_at <= UTC_TIMESTAMP() ORDER BY check_at LIMIT {ROWS}"));
        let due: Vec<String> =
            timeout(PATIENCE, query.build_query_scalar().fetch_all(&mut *connection)).await??;
        if due.is_empty() {
            return Ok(0);
        }
        let found = self.table.find(connection, &due).await?;
        let found =
            Vec::from_iter(found.iter().map(|id| canonical(id).into_owned()).filter(|id| due.contains(id)));
        if !found.is_empty() {
            for index in self.route.indexes() {
                let index = IndexName { namespace: self.namespace.clone(), name: index.name.clone() };
                self.catalog.publish(&index, &found, None).await?;
            }
            self.catalog.end_misses(self.namespace, &found).await?;
            run(connection, self.on_ids("DELETE FROM fake_id_log", &found)).await?;
            info!("published {} IDs that exist after all, such as {}", found.len(), found[0]);
        }
        run(connection, self.on_ids(POSTPONE, &due)).await?;
        Ok(due.len())
    }

    async fn expire(&self, connection: &mut MySqlConnection) -> anyhow::Result<usize> {
        let mut query = self.on_own_rows("DELETE FROM fake_id_log");
        let seconds = self.retention.ms.div_ceil(1000);
        query.push(format_args!(" AND seen_at < UTC_TIMESTAMP() - INTERVAL {seconds} SECOND LIMIT {ROWS}"));
        run(connection, query).await
    }

    /// Deletes the oldest rows past `max_rows`.
    /// They have been looked up most often, so they are the least likely to exist after all.
    async fn trim(&mut self, connection: &mut MySqlConnection) -> anyhow::Result<usize> {
        if self.room > 0 {
            return Ok(0);
        }
        let mut query = self.on_own_rows("SELECT COUNT(*) FROM fake_id_log");
        let rows: i64 = timeout(PATIENCE, query.build_query_scalar().fetch_one(&mut *connection)).await??;
        // Counting reads every row, so it makes room for a tenth and need not count again soon.
        let rows = usize::try_from(rows)?;
        let kept = rows.min(self.max_rows - self.max_rows / 10);
        for left in (kept..rows).step_by(ROWS) {
            let mut query = self.on_own_rows("DELETE FROM fake_id_log");
            query.push(format_args!(" ORDER BY seen_at LIMIT {}", ROWS.min(rows - left)));
            run(connection, query).await?;
        }
        self.room = (self.max_rows - kept).saturating_add(1);
        Ok(rows - kept)
    }

    fn on_own_rows(&self, statement: &str) -> QueryBuilder<MySql> {
        let mut query = QueryBuilder::new(statement);
        query
            .push(" WHERE namespace = ")
            .push_bind(&**self.namespace)
            .push(" AND route = ")
            .push_bind(&*self.route.name);
        query
    }

    fn on_ids(&self, statement: &str, ids: &[String]) -> QueryBuilder<MySql> {
        let mut query = self.on_own_rows(statement);
        let mut list = query.push(" AND id IN (").separated(", ");
        ids.iter().for_each(|id| _ = list.push_bind(id));
        query.push(")");
        query
    }
}

/// Returns how many rows it changed.
async fn run(connection: &mut MySqlConnection, mut query: QueryBuilder<MySql>) -> anyhow::Result<usize> {
    Ok(timeout(PATIENCE, query.build().persistent(false).execute(connection)).await??.rows_affected()
        as usize)
}
