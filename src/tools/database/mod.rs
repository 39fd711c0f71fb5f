//! The site's own database: PostgreSQL, MySQL or MariaDB. Values cross as text, so that none is rounded.

mod column;
mod connection;
mod table;

use std::fmt;
use std::time::Duration;

use anyhow::{anyhow, bail};
use sqlx::mysql::{MySqlConnectOptions, MySqlDatabaseError};
use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, raw_sql};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

pub use self::column::{Column, Kind};
pub use self::connection::{Connection, Dialect, Query};
pub use self::table::{Table, TableOptions};

/// How long one query may take.
const PATIENCE: Duration = Duration::from_secs(30);
/// MySQL's errors for too many connections, shutting down, a lock that was held too long, and a deadlock.
const PASSING_ERRORS: [u16; 4] = [1040, 1053, 1205, 1213];
/// PostgreSQL's classes for connections, rollbacks, resources, locks and operators' interventions.
const PASSING_CLASSES: [&str; 5] = ["08", "40", "53", "55", "57"];
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// A MySQL server's settings could pin a snapshot, not commit, or cut results short.
const MYSQL_SESSION: &str = "SET autocommit = 1, sql_select_limit = 18446744073709551615";

#[derive(Clone)]
pub enum Database {
    MySql(Box<MySqlConnectOptions>),
    Postgres(Box<PgConnectOptions>),
}

/// A fault of the table that no retry will mend.
#[derive(Debug)]
pub struct Unfit(pub String);

impl Database {
    /// The parser's own error is not shown, as it may quote the password.
    pub fn parse(url: &str) -> anyhow::Result<Self> {
        let parsed = match url.split_once("://").map(|(scheme, _)| scheme) {
            Some("mysql" | "mariadb") => url
                .parse()
                .map(|options: MySqlConnectOptions| Self::MySql(options.disable_statement_logging().into()))
                .ok(),
            // PgBouncer refuses a connection that sets `extra_float_digits`.
            Some("postgres" | "postgresql") => url
                .parse()
                .map(|options: PgConnectOptions| {
                    Self::Postgres(options.extra_float_digits(None).disable_statement_logging().into())
                })
                .ok(),
            _ => None,
        };
        let Some(database) = parsed else {
            bail!("--database must be postgres://USER:PASSWORD@HOST:PORT/DATABASE, or the same with mysql://")
        };
        Ok(database)
    }

    /// Runs `round` for ever, resting for as long as it says. It outlasts outages, but not wrong flags. `work` is
    /// logged when it starts or resumes.
    pub async fn repeat(
        &self,
        work: &str,
        mut round: impl AsyncFnMut(&mut Connection) -> anyhow::Result<Duration>,
    ) -> anyhow::Result<()> {
        let mut has_worked = false;
        let mut last_fault = None;
        loop {
            let mut began = Instant::now();
            let Err::<std::convert::Infallible, anyhow::Error>(error) = async {
                let mut connection = timeout(PATIENCE, self.connect()).await??;
                loop {
                    began = Instant::now();
                    let rest = round(&mut connection).await?;
                    if !has_worked || last_fault.is_some() {
                        info!("{work}");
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
            // Work that fails at its end must not keep the database busy.
            sleep(began.elapsed().max(SHORTEST_PAUSE)).await;
        }
    }

    async fn connect(&self) -> anyhow::Result<Connection> {
        match self {
            Self::MySql(options) => {
                let mut connection = options.connect().await?;
                raw_sql(MYSQL_SESSION).execute(&mut connection).await?;
                Ok(Connection::MySql(connection))
            }
            Self::Postgres(options) => Ok(Connection::Postgres(options.connect().await?)),
        }
    }
}

impl fmt::Display for Unfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unfit {}

/// Whether the database is there, and has refused a statement for good.
pub fn is_lasting_refusal(error: &anyhow::Error) -> bool {
    let Some(sqlx::Error::Database(error)) = error.downcast_ref() else { return false };
    match error.try_downcast_ref::<MySqlDatabaseError>() {
        Some(error) => !PASSING_ERRORS.contains(&error.number()),
        None => error.code().is_none_or(|code| !PASSING_CLASSES.iter().any(|class| code.starts_with(class))),
    }
}
