//! The site's own table of things, in MySQL or MariaDB. IDs cross as text, so that none is rounded.

use std::fmt;
use std::time::Duration;

use anyhow::anyhow;
use sqlx::mysql::{MySqlConnectOptions, MySqlDatabaseError};
use sqlx::{AssertSqlSafe, ConnectOptions, MySql, MySqlConnection, QueryBuilder};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::run::children::supervise;

/// For one query.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// Too many connections, shutting down, a lock that was held too long, and a deadlock.
const PASSING_ERRORS: [u16; 4] = [1040, 1053, 1205, 1213];
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Table {
    /// mysql://USER:PASSWORD@HOST:PORT/DATABASE
    #[arg(long, value_name = "URL", env = "NILGATE_DATABASE", hide_env_values = true)]
    database: String,
    /// The table, or a view, with a row for each thing that exists
    #[arg(long, value_name = "NAME")]
    table: String,
    /// Its column of IDs
    #[arg(long, value_name = "NAME", default_value = "id")]
    column: String,
}

/// A fault of the table that no retry will mend.
#[derive(Debug)]
pub struct Unfit(pub String);

impl Table {
    /// Runs `round`, which says how long to rest, until a signal. It outlasts outages, but not wrong flags.
    pub async fn repeat(
        &self,
        mut round: impl AsyncFnMut(&mut MySqlConnection) -> anyhow::Result<Duration>,
    ) -> anyhow::Result<()> {
        // The parser's own error may quote the URL, password and all.
        let is_mysql = self.database.starts_with("mysql://") || self.database.starts_with("mariadb://");
        let options = self.database.parse::<MySqlConnectOptions>().ok().filter(|_| is_mysql);
        let options =
            options.ok_or_else(|| anyhow!("--database must be mysql://USER:PASSWORD@HOST:PORT/DATABASE"))?;
        let (mut has_worked, mut last_fault) = (false, None);
        supervise(async |_| {
            loop {
                let Err::<std::convert::Infallible, anyhow::Error>(error) = async {
                    let mut connection = timeout(PATIENCE, options.connect()).await??;
                    loop {
                        let rest = round(&mut connection).await?;
                        if !std::mem::replace(&mut has_worked, true) | last_fault.take().is_some() {
                            info!("following `{}`", self.table);
                        }
                        sleep(rest).await;
                    }
                }
                .await;
                if error.is::<Unfit>() || (is_lasting_refusal(&error) && !has_worked) {
                    return Err(anyhow!("{error}"));
                }
                if last_fault.replace(error.to_string()) != Some(error.to_string()) {
                    warn!("{error}; trying again");
                }
                sleep(RETRY_PAUSE).await;
            }
        })
        .await
    }

    /// Ends in a condition, to which more can be added.
    pub fn select(&self) -> String {
        let (table, column) = self.names();
        format!("SELECT CONVERT({column} USING utf8mb4) FROM {table} WHERE {column} IS NOT NULL")
    }

    /// In descending order.
    pub async fn highest(
        &self,
        connection: &mut MySqlConnection,
        below: Option<&str>,
        count: usize,
    ) -> anyhow::Result<Vec<String>> {
        let (mut query, (_, column)) = (QueryBuilder::<MySql>::new(self.select()), self.names());
        if let Some(id) = below {
            push_id(query.push(format_args!(" AND {column} < ")), id);
        }
        query.push(format_args!(" ORDER BY {column} DESC LIMIT {count}"));
        Ok(timeout(PATIENCE, query.build_query_scalar().fetch_all(connection)).await??)
    }

    /// Those of `ids` that it has.
    pub async fn find(
        &self,
        connection: &mut MySqlConnection,
        ids: &[String],
    ) -> anyhow::Result<Vec<String>> {
        let mut query =
            QueryBuilder::<MySql>::new(format!("{} AND {} IN (NULL", self.select(), self.names().1));
        ids.iter().for_each(|id| push_id(query.push(", "), id));
        Ok(timeout(PATIENCE, query.push(")").build_query_scalar().persistent(false).fetch_all(connection))
            .await??)
    }

    /// "binary" for a number; `None` while the table is empty.
    pub async fn collation(&self, connection: &mut MySqlConnection) -> anyhow::Result<Option<String>> {
        let (table, column) = self.names();
        let query =
            sqlx::query_scalar(AssertSqlSafe(format!("SELECT COLLATION({column}) FROM {table} LIMIT 1")));
        Ok(timeout(PATIENCE, query.fetch_optional(connection)).await??)
    }

    fn names(&self) -> (String, String) {
        let quote = |name: &str| format!("`{}`", name.replace('`', "``"));
        (Vec::from_iter(self.table.splitn(2, '.').map(quote)).join("."), quote(&self.column))
    }
}

/// A number and a string would be compared as doubles.
fn push_id(query: &mut QueryBuilder<MySql>, id: &str) {
    match id.parse::<u64>().ok().filter(|_| id.len() <= 20) {
        Some(number) => query.push_bind(number),
        None => query.push_bind(id),
    };
}

impl fmt::Display for Unfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unfit {}

fn is_lasting_refusal(error: &anyhow::Error) -> bool {
    let Some(sqlx::Error::Database(error)) = error.downcast_ref() else { return false };
    error.try_downcast_ref::<MySqlDatabaseError>().is_none_or(|it| !PASSING_ERRORS.contains(&it.number()))
}
