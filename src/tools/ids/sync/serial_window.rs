//! The window on a table whose new rows show by a serial or a timestamp.

use std::time::Duration;

use tokio::time::Instant;

use super::window::Marks;
use crate::database::{Column, Connection, Dialect, Kind, Query, Table};

/// Every round reads so many rows below the window, as the highest may be strays that were put in by hand.
const STRAY_ROWS: u32 = 256;
pub const MAX_NULL_ROWS: u32 = 1000;
/// How far ahead of UTC a time with no zone can be.
const FURTHEST_ZONE_HOURS: u32 = 14;

pub struct SerialWindow {
    /// The value above which rounds read; `None` for every row.
    pub floor: Option<String>,
    marks: Marks<Option<String>>,
}

impl SerialWindow {
    pub fn new(floor: Option<String>) -> Self {
        Self { floor, marks: Marks::default() }
    }

    pub fn narrow(&self, query: &mut Query, table: &Table, serial: &Column) {
        let Some(floor) = &self.floor else { return };
        let name = &serial.name;
        query.push(format_args!(" AND ({name} > "));
        serial.bind(query, floor);
        // Any row without a value may be new.
        if *name != table.id.name {
            query.push(format_args!(" OR {name} IS NULL"));
        }
        query.push(")");
    }

    /// Raises the floor after a round that `began` then, and notes where it can be `lag` from now.
    pub async fn advance(
        &mut self,
        connection: &mut Connection,
        table: &Table,
        serial: &Column,
        began: Instant,
        lag: Duration,
    ) -> anyhow::Result<()> {
        if let Some(floor) = self.marks.take_aged(began, lag) {
            self.floor = floor;
        }
        self.marks.add(value_below_top(connection, table, serial, STRAY_ROWS).await?);
        Ok(())
    }
}

/// The value of `serial` that has `rows` rows above it, not counting any that are dated ahead.
pub async fn value_below_top(
    connection: &mut Connection,
    table: &Table,
    serial: &Column,
    rows: u32,
) -> anyhow::Result<Option<String>> {
    let name = &serial.name;
    let condition = match (serial.kind, connection.dialect()) {
        (Kind::Time { has_zone: true }, _) => "<= CURRENT_TIMESTAMP(6)".into(),
        (Kind::Time { .. }, Dialect::MySql) => {
            format!("<= UTC_TIMESTAMP() + INTERVAL {FURTHEST_ZONE_HOURS} HOUR")
        }
        (Kind::Time { .. }, Dialect::Postgres) => {
            format!("<= now() AT TIME ZONE 'UTC' + INTERVAL '{FURTHEST_ZONE_HOURS}' HOUR")
        }
        _ => "IS NOT NULL".into(),
    };
    let query = connection.query(format!(
        "SELECT {} AS nilgate_value FROM {} WHERE {name} {condition} ORDER BY {name} DESC LIMIT 1 OFFSET {rows}",
        serial.text(),
        table.name
    ));
    connection.first(query).await
}

/// Whether so many rows have no value in `serial` that a round could not read them all.
pub async fn is_often_null(
    connection: &mut Connection,
    table: &Table,
    serial: &Column,
) -> anyhow::Result<bool> {
    let mut query = table.select(connection);
    query.push(format_args!(" AND {} IS NULL LIMIT 1 OFFSET {MAX_NULL_ROWS}", serial.name));
    Ok(connection.first(query).await?.is_some())
}
