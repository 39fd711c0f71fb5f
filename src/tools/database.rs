//! The site's own table of things, in MySQL or MariaDB. IDs cross as text, so that none is rounded.

use std::fmt;
use std::time::Duration;

use anyhow::{anyhow, bail};
use nilgate_engine::id::decimal;
use sqlx::mysql::{MySqlConnectOptions, MySqlDatabaseError};
use sqlx::{AssertSqlSafe, Column as _, ConnectOptions, MySql, MySqlConnection, QueryBuilder, Row, TypeInfo};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::process::supervise;

/// How long one query may take.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// Too many connections, shutting down, a lock that was held too long, and a deadlock.
const PASSING_ERRORS: [u16; 4] = [1040, 1053, 1205, 1213];
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// Run on each connection. A server's settings could pin a snapshot, not commit, or cut results short.
const SESSION: &str = "SET autocommit = 1, sql_select_limit = 18446744073709551615";
/// The most digits in a 64-bit number.
const MAX_DIGITS: usize = 20;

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

pub struct Column {
    pub is_integer: bool,
    pub collation: String,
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
        let options = match self.database.parse::<MySqlConnectOptions>() {
            Ok(options) if is_mysql => options,
            _ => bail!("--database must be mysql://USER:PASSWORD@HOST:PORT/DATABASE"),
        };
        let mut has_worked = false;
        let mut last_fault = None;
        supervise(async |_| {
            loop {
                let Err::<std::convert::Infallible, anyhow::Error>(error) = async {
                    let mut connection = timeout(PATIENCE, options.connect()).await??;
                    timeout(PATIENCE, sqlx::raw_sql(SESSION).execute(&mut connection)).await??;
                    loop {
                        let rest = round(&mut connection).await?;
                        if !has_worked || last_fault.is_some() {
                            info!("following `{}`", self.table);
                        }
                        has_worked = true;
                        last_fault = None;
                        sleep(rest).await;
                    }
                }
                .await;
                if error.is::<Unfit>() || (is_lasting_refusal(&error) && !has_worked) {
                    return Err(anyhow!("{error}"));
                }
                let fault = Some(error.to_string());
                if fault != last_fault {
                    warn!("{error}; trying again");
                }
                last_fault = fault;
                sleep(RETRY_PAUSE).await;
            }
        })
        .await
    }

    /// The query for every ID. It ends in a condition, to which more can be added.
    pub fn select(&self) -> String {
        let (table, column) = self.names();
        format!("SELECT CONVERT({column} USING utf8mb4) FROM {table} WHERE {column} IS NOT NULL")
    }

    /// The highest IDs under `below`, in descending order. A column of decimal IDs must be numeric.
    pub async fn highest(
        &self,
        connection: &mut MySqlConnection,
        below: Option<&str>,
        count: usize,
    ) -> anyhow::Result<Vec<String>> {
        let mut query = QueryBuilder::<MySql>::new(self.select());
        let (_, column) = self.names();
        if let Some(id) = below {
            query.push(format_args!(" AND {column} < "));
            match decimal(id.as_bytes()) {
                Some(number) => query.push_bind(number),
                None => query.push_bind(id),
            };
        }
        query.push(format_args!(" ORDER BY {column} DESC LIMIT {count}"));
        Ok(timeout(PATIENCE, query.build_query_scalar().fetch_all(connection)).await??)
    }

    /// Those of `ids` that it has.
    ///
    /// Each is sent as the column's type: a number and a string would be compared as doubles, and with no index.
    pub async fn find(
        &self,
        connection: &mut MySqlConnection,
        ids: &[String],
    ) -> anyhow::Result<Vec<String>> {
        let Some(column) = self.describe(connection).await? else { return Ok(Vec::new()) };
        let mut query =
            QueryBuilder::<MySql>::new(format!("{} AND {} IN (NULL", self.select(), self.names().1));
        for id in ids {
            match (decimal(id.as_bytes()), column.is_integer) {
                (Some(number), true) => _ = query.push(", ").push_bind(number),
                // Text may be padded with zeros, so that it sorts.
                (Some(_), false) => {
                    for width in id.len()..=MAX_DIGITS {
                        query.push(", ").push_bind(format!("{id:0>width$}"));
                    }
                }
                (None, false) => _ = query.push(", ").push_bind(id),
                (None, true) => {}
            }
        }
        Ok(timeout(PATIENCE, query.push(")").build_query_scalar().persistent(false).fetch_all(connection))
            .await??)
    }

    /// The ID column's type, or `None` while the table is empty.
    pub async fn describe(&self, connection: &mut MySqlConnection) -> anyhow::Result<Option<Column>> {
        let (table, column) = self.names();
        let query =
            sqlx::query(AssertSqlSafe(format!("SELECT {column}, COLLATION({column}) FROM {table} LIMIT 1")));
        let Some(row) = timeout(PATIENCE, query.persistent(false).fetch_optional(connection)).await?? else {
            return Ok(None);
        };
        let kind = row.try_column(0)?.type_info().name();
        Ok(Some(Column { is_integer: kind.contains("INT") || kind == "DECIMAL", collation: row.try_get(1)? }))
    }

    fn names(&self) -> (String, String) {
        let quote = |name: &str| format!("`{}`", name.replace('`', "``"));
        (Vec::from_iter(self.table.splitn(2, '.').map(quote)).join("."), quote(&self.column))
    }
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
