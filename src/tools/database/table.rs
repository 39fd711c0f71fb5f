//! The table that has a row for each thing that exists.

use anyhow::Context;
use nilgate_engine::id::Format;
use nilgate_engine::policy::TableSource;

use super::{Column, Connection, Dialect, Query};

#[derive(clap::Args)]
pub struct TableOptions {
    /// postgres:// or mysql://USER:PASSWORD@HOST:PORT/DATABASE
    #[arg(long, value_name = "URL", env = "NILGATE_DATABASE", hide_env_values = true)]
    pub database: String,
    /// The table, or a view, with a row for each thing that exists [default: the index's `table`]
    #[arg(long, value_name = "NAME")]
    pub table: Option<String>,
    /// Its column of IDs [default: the index's `column`, or `id`]
    #[arg(long, value_name = "NAME")]
    pub column: Option<String>,
}

pub struct Table {
    /// Its quoted name.
    pub name: String,
    pub id: Column,
    formats: Vec<Format>,
}

impl TableOptions {
    /// The policy's `source`, with the flags in place of its fields.
    pub fn over(&self, source: &TableSource) -> TableSource {
        TableSource {
            table: self.table.clone().or(source.table.clone()),
            column: self.column.clone().or(source.column.clone()),
            follow: source.follow.clone(),
        }
    }
}

impl Table {
    /// The names of the table and of its column of IDs.
    pub fn names(source: &TableSource) -> anyhow::Result<(&str, &str)> {
        let table = source.table.as_deref().context("name the table, with --table or the index's `table`")?;
        Ok((table, source.column.as_deref().unwrap_or("id")))
    }

    pub async fn describe(
        connection: &mut Connection,
        source: &TableSource,
        formats: &[Format],
    ) -> anyhow::Result<Self> {
        let (table, column) = Self::names(source)?;
        let name =
            Vec::from_iter(table.splitn(2, '.').map(|part| connection.dialect().quote(part))).join(".");
        let may_be_bytes =
            formats.iter().any(|it| matches!(it, Format::Uuid | Format::Uuidv7 | Format::ObjectId));
        let id = Column::describe(connection, &name, column, may_be_bytes).await?;
        Ok(Self { name, id, formats: formats.to_vec() })
    }

    /// The query for every ID. It ends in a condition, to which more can be added.
    pub fn select(&self, connection: &Connection) -> Query {
        // With its own name the result would be what an ORDER BY sorts, as text.
        connection.query(format!(
            "SELECT {} AS nilgate_value FROM {} WHERE {} IS NOT NULL",
            self.id.text(),
            self.name,
            self.id.name
        ))
    }

    /// Those of `ids` that it has, as it spells them.
    pub async fn find(&self, connection: &mut Connection, ids: &[String]) -> anyhow::Result<Vec<String>> {
        let mut spellings = Vec::new();
        for id in ids {
            for format in self.formats.iter().filter(|format| format.fits(id.as_bytes())) {
                spellings.extend(self.id.spellings(id, *format));
            }
        }
        if spellings.is_empty() {
            return Ok(Vec::new());
        }
        let mut query = self.select(connection);
        query.push(format_args!(" AND {} IN (", self.id.name));
        for (position, spelling) in spellings.iter().enumerate() {
            query.push(if position == 0 { "" } else { ", " });
            self.id.bind(&mut query, spelling);
        }
        query.push(")");
        connection.all(query).await
    }

    /// Whether PostgreSQL's row security hides rows from this user.
    pub async fn hides_rows(&self, connection: &mut Connection) -> anyhow::Result<bool> {
        if connection.dialect() != Dialect::Postgres {
            return Ok(false);
        }
        let mut query = connection.query("SELECT CAST(row_security_active(");
        query.bind(&self.name).push(") AS text)");
        Ok(connection.first(query).await?.is_some_and(|answer| answer == "true"))
    }
}
