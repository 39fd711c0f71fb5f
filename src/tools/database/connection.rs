//! One connection to either kind of database. Every parameter and every result is text.

use std::fmt::{Display, Write};

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use sqlx::{AssertSqlSafe, MySqlConnection, PgConnection, Row};
use tokio::time::timeout;

use super::PATIENCE;

pub enum Connection {
    MySql(MySqlConnection),
    Postgres(PgConnection),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    MySql,
    Postgres,
}

/// A statement. It is never kept prepared, so that it works through a connection pooler.
pub struct Query {
    pub dialect: Dialect,
    text: String,
    parameters: Vec<String>,
}

/// The first column of a result, as it arrives.
pub struct Rows<'a>(BoxStream<'a, sqlx::Result<String>>);

impl Connection {
    pub fn dialect(&self) -> Dialect {
        match self {
            Self::MySql(_) => Dialect::MySql,
            Self::Postgres(_) => Dialect::Postgres,
        }
    }

    /// Starts a statement with text that holds nothing of a client's.
    pub fn query(&self, text: impl Into<String>) -> Query {
        Query { dialect: self.dialect(), text: text.into(), parameters: Vec::new() }
    }

    pub fn rows(&mut self, query: Query) -> Rows<'_> {
        Rows(match self {
            Self::MySql(connection) => query.bound().fetch(connection).map(|row| row?.try_get(0)).boxed(),
            Self::Postgres(connection) => query.bound().fetch(connection).map(|row| row?.try_get(0)).boxed(),
        })
    }

    pub async fn all(&mut self, query: Query) -> anyhow::Result<Vec<String>> {
        Ok(timeout(PATIENCE, self.rows(query).0.try_collect()).await??)
    }

    pub async fn first(&mut self, query: Query) -> anyhow::Result<Option<String>> {
        Ok(self.all(query).await?.into_iter().next())
    }

    /// Returns how many rows it changed.
    pub async fn execute(&mut self, query: Query) -> anyhow::Result<usize> {
        let changed = match self {
            Self::MySql(connection) => {
                timeout(PATIENCE, query.bound().execute(connection)).await??.rows_affected()
            }
            Self::Postgres(connection) => {
                timeout(PATIENCE, query.bound().execute(connection)).await??.rows_affected()
            }
        };
        Ok(changed as usize)
    }

    /// Whether the server says that it takes no writes, and so may be behind the one that does.
    pub async fn is_replica(&mut self) -> anyhow::Result<bool> {
        let query = self.query(match self.dialect() {
            Dialect::MySql => "SELECT IF(CONCAT(@@read_only, @@innodb_read_only) IN ('00', 'OFFOFF', 'OFF0'), 'false', 'true')",
            Dialect::Postgres => "SELECT CAST(pg_is_in_recovery() AS text)",
        });
        Ok(self.first(query).await?.is_some_and(|answer| answer == "true"))
    }
}

impl Dialect {
    pub fn quote(self, name: &str) -> String {
        match self {
            Self::MySql => format!("`{}`", name.replace('`', "``")),
            Self::Postgres => format!("\"{}\"", name.replace('"', "\"\"")),
        }
    }

    /// The SQL for `value` as text.
    pub fn text(self, value: &str) -> String {
        match self {
            Self::MySql => format!("CONVERT({value} USING utf8mb4)"),
            Self::Postgres => format!("CAST({value} AS text)"),
        }
    }
}

impl Query {
    pub fn push(&mut self, text: impl Display) -> &mut Self {
        let _ = write!(self.text, "{text}");
        self
    }

    pub fn bind(&mut self, value: impl Into<String>) -> &mut Self {
        self.parameters.push(value.into());
        let number = self.parameters.len();
        match self.dialect {
            Dialect::MySql => self.push("?"),
            Dialect::Postgres => self.push(format_args!("${number}")),
        }
    }

    fn bound<'q, D>(self) -> sqlx::query::Query<'q, D, D::Arguments>
    where
        D: sqlx::Database + sqlx::database::HasStatementCache,
        String: for<'any> sqlx::Encode<'any, D> + sqlx::Type<D>,
    {
        let query = sqlx::query(AssertSqlSafe(self.text)).persistent(false);
        self.parameters.into_iter().fold(query, sqlx::query::Query::bind)
    }
}

impl Rows<'_> {
    pub async fn next(&mut self) -> anyhow::Result<Option<String>> {
        Ok(timeout(PATIENCE, self.0.try_next()).await??)
    }
}
