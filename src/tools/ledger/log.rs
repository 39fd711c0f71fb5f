//! The table `fake_id_log`, and one route's rows in it.

use nilgate_engine::base::Span;
use nilgate_engine::id::MAX_ID_CHARS;

use crate::database::{Connection, Dialect, Query};

/// The most rows in one statement.
pub const ROWS: usize = 1000;
const CREATE_IN_MYSQL: &[&str] = &["CREATE TABLE IF NOT EXISTS fake_id_log (
    namespace VARCHAR(64) NOT NULL,
    route VARCHAR(64) NOT NULL,
    id VARCHAR(36) NOT NULL,
    seen_at DATETIME NOT NULL,
    check_at DATETIME NOT NULL,
    PRIMARY KEY (namespace, route, id),
    KEY (namespace, route, check_at),
    KEY (namespace, route, seen_at)
) CHARACTER SET ascii COLLATE ascii_bin"];
const CREATE_IN_POSTGRES: &[&str] = &[
    r#"CREATE TABLE IF NOT EXISTS fake_id_log (
    namespace text NOT NULL,
    route text NOT NULL,
    id text COLLATE "C" NOT NULL,
    seen_at timestamptz NOT NULL,
    check_at timestamptz NOT NULL,
    PRIMARY KEY (namespace, route, id)
)"#,
    "CREATE INDEX IF NOT EXISTS fake_id_log_check_at ON fake_id_log (namespace, route, check_at)",
    "CREATE INDEX IF NOT EXISTS fake_id_log_seen_at ON fake_id_log (namespace, route, seen_at)",
];

pub struct Log<'a> {
    pub namespace: &'a str,
    pub route: &'a str,
}

impl Log<'_> {
    /// Creates the table if it is missing. A user who may not create tables can still use one that is there.
    pub async fn prepare(&self, connection: &mut Connection, is_for_text: bool) -> anyhow::Result<()> {
        let is_mysql = connection.dialect() == Dialect::MySql;
        if connection.execute(connection.query("SELECT 1 FROM fake_id_log LIMIT 1")).await.is_err() {
            for statement in if is_mysql { CREATE_IN_MYSQL } else { CREATE_IN_POSTGRES } {
                connection.execute(connection.query(*statement)).await?;
            }
        }
        // Only text needs the wide column, and widening it copies the table.
        if is_mysql && is_for_text {
            let charset = connection.query("SELECT CHARSET((SELECT id FROM fake_id_log LIMIT 1))");
            if connection.first(charset).await?.is_some_and(|charset| charset == "ascii") {
                let widen = format!(
                    "ALTER TABLE fake_id_log MODIFY id VARCHAR({MAX_ID_CHARS}) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin NOT NULL"
                );
                connection.execute(connection.query(widen)).await?;
            }
        }
        Ok(())
    }

    /// Returns how many of `ids` are new.
    pub async fn add(&self, connection: &mut Connection, ids: &[String]) -> anyhow::Result<usize> {
        let (start, end) = match connection.dialect() {
            Dialect::MySql => ("INSERT IGNORE", ""),
            Dialect::Postgres => ("INSERT", " ON CONFLICT DO NOTHING"),
        };
        let now = now(connection);
        let mut query = connection
            .query(format!("{start} INTO fake_id_log (namespace, route, id, seen_at, check_at) VALUES "));
        for (position, id) in ids.iter().enumerate() {
            query.push(if position == 0 { "(" } else { ", (" });
            query.bind(self.namespace).push(", ").bind(self.route).push(", ").bind(id);
            query.push(format_args!(", {now}, {now})"));
        }
        query.push(end);
        connection.execute(query).await
    }

    /// The IDs whose next check has come.
    pub async fn due(&self, connection: &mut Connection) -> anyhow::Result<Vec<String>> {
        let mut query = self
            .on_own_rows(connection, &format!("SELECT {} FROM fake_id_log", connection.dialect().text("id")));
        query.push(format_args!(" AND check_at <= {} ORDER BY check_at LIMIT {ROWS}", now(connection)));
        connection.all(query).await
    }

    /// Sets the next check. Each doubles the wait, so a guess costs the database about twenty in a week.
    pub async fn postpone(&self, connection: &mut Connection, ids: &[String]) -> anyhow::Result<usize> {
        let next = match connection.dialect() {
            Dialect::MySql => {
                "UTC_TIMESTAMP() + INTERVAL GREATEST(2, TIMESTAMPDIFF(SECOND, seen_at, UTC_TIMESTAMP())) SECOND"
            }
            Dialect::Postgres => "now() + GREATEST(INTERVAL '2' SECOND, now() - seen_at)",
        };
        connection
            .execute(self.on_ids(connection, &format!("UPDATE fake_id_log SET check_at = {next}"), ids))
            .await
    }

    pub async fn remove(&self, connection: &mut Connection, ids: &[String]) -> anyhow::Result<usize> {
        connection.execute(self.on_ids(connection, "DELETE FROM fake_id_log", ids)).await
    }

    pub async fn expire(&self, connection: &mut Connection, retention: Span) -> anyhow::Result<usize> {
        let seconds = retention.ms.div_ceil(1000);
        let condition = format!(" AND seen_at < {} - INTERVAL '{seconds}' SECOND", now(connection));
        self.remove_oldest(connection, &condition, ROWS).await
    }

    /// Deletes up to `count` rows that meet `condition`.
    pub async fn remove_oldest(
        &self,
        connection: &mut Connection,
        condition: &str,
        count: usize,
    ) -> anyhow::Result<usize> {
        let (start, end) = match connection.dialect() {
            Dialect::MySql => ("DELETE FROM fake_id_log", ""),
            Dialect::Postgres => {
                ("DELETE FROM fake_id_log WHERE ctid = ANY (ARRAY (SELECT ctid FROM fake_id_log", "))")
            }
        };
        let mut query = self.on_own_rows(connection, start);
        query.push(format_args!("{condition} ORDER BY seen_at LIMIT {count}{end}"));
        connection.execute(query).await
    }

    pub async fn count(&self, connection: &mut Connection) -> anyhow::Result<usize> {
        let query = self.on_own_rows(
            connection,
            &format!("SELECT {} FROM fake_id_log", connection.dialect().text("COUNT(*)")),
        );
        Ok(connection.first(query).await?.unwrap_or_default().parse()?)
    }

    fn on_own_rows(&self, connection: &Connection, statement: &str) -> Query {
        let mut query = connection.query(statement);
        query.push(" WHERE namespace = ").bind(self.namespace).push(" AND route = ").bind(self.route);
        query
    }

    fn on_ids(&self, connection: &Connection, statement: &str, ids: &[String]) -> Query {
        let mut query = self.on_own_rows(connection, statement);
        query.push(" AND id IN (NULL");
        for id in ids {
            query.push(", ").bind(id);
        }
        query.push(")");
        query
    }
}

fn now(connection: &Connection) -> &'static str {
    match connection.dialect() {
        Dialect::MySql => "UTC_TIMESTAMP()",
        Dialect::Postgres => "now()",
    }
}
