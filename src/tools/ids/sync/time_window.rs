//! The window on a table whose IDs hold their own time: the rows that are newer than the watermark.
//!
//! Where a business line lies above the time, each line is a stretch of its own in the table's order.

use std::collections::BTreeMap;
use std::time::Duration;

use nilgate_engine::id::{Format, decimal};
use nilgate_engine::index::Newest;
use nilgate_limiter::now_ms;
use tokio::time::Instant;

use super::Job;
use super::window::Marks;
use crate::database::{Connection, Query, Table};

const PAGE_ROWS: usize = 1000;
/// So many rows must arrive above the tails in succession before rounds read nothing else.
const ORDERLY_ROWS: u32 = 100;

/// A row of each line, by the line's first number.
type Rows = BTreeMap<u64, Row>;

pub struct TimeWindow {
    format: Format,
    /// The watermark when the round began.
    since_ms: u64,
    /// The highest rows from before the watermark.
    floors: Rows,
    highest: Rows,
    /// The highest rows of `--lag` ago. IDs that hold only a date are all new until their day ends, and while their
    /// sequence is seen to grow, a round that a request waits for reads only above these.
    tails: Rows,
    marks: Marks<Rows>,
    orderly_rows: u32,
    newest: Newest,
    /// The newest of the rows that the index lacked, with its time. It has just come, so it is no stray of long standing.
    arrival: Option<(u64, String)>,
    /// The newest time among the other rows.
    known_ms: u64,
}

#[derive(Clone, PartialEq, PartialOrd)]
struct Row {
    start_ms: i128,
    number: Option<u64>,
    id: String,
}

impl TimeWindow {
    /// Reads down from the highest ID. At one from before `since_ms` it skips to the next line, if any.
    pub async fn seek(
        job: &Job<'_>,
        connection: &mut Connection,
        table: &Table,
        since_ms: u64,
    ) -> anyhow::Result<Self> {
        let mut window = Self {
            format: job.format,
            since_ms,
            floors: Rows::new(),
            highest: Rows::new(),
            tails: Rows::new(),
            marks: Marks::default(),
            orderly_rows: 0,
            newest: Newest::default(),
            arrival: None,
            known_ms: 0,
        };
        let mut below: Option<String> = None;
        loop {
            let mut query = table.select(connection);
            if let Some(id) = &below {
                query.push(format_args!(" AND {} < ", table.id.name));
                table.id.bind(&mut query, id);
            }
            query.push(format_args!(" ORDER BY {} DESC LIMIT {PAGE_ROWS}", table.id.name));
            let page = connection.all(query).await?;
            for id in &page {
                job.ensure_fits(id)?;
                // The first round reads the others.
                if window.is_settled(id) {
                    window.add_row(id);
                    window.add_unseen(job, id, false);
                }
            }
            below = match page.last() {
                Some(last) if !window.is_settled(last) => Some(last.clone()),
                Some(last) if window.line(last) > 0 => Some(window.line(last).to_string()),
                _ => return Ok(window),
            };
        }
    }

    /// Starts a round, and limits its query to the window.
    pub fn narrow(&mut self, query: &mut Query, table: &Table, since_ms: u64, is_periodic: bool) {
        self.since_ms = since_ms;
        let mut floors = self.floors.clone();
        if !is_periodic && self.orderly_rows >= ORDERLY_ROWS {
            for (line, tail) in &self.tails {
                raise(&mut floors, *line, tail);
            }
        }
        let column = &table.id;
        // Each stretch ends where the next known line begins, so a line that is new is read whole.
        query.push(if floors.contains_key(&0) { " AND ((1 = 0" } else { " AND ((1 = 1" });
        for (line, floor) in &floors {
            if *line > 0 {
                query.push(format_args!(" AND {} < ", column.name));
                column.bind(query, &line.to_string());
            }
            query.push(format_args!(") OR ({} > ", column.name));
            column.bind(query, &floor.id);
        }
        query.push("))");
    }

    /// Notes a row that the round has read.
    pub fn add_row(&mut self, id: &str) {
        let Some(row) = self.row(id) else { return };
        let line = self.line(id);
        if self.is_settled(id) {
            raise(&mut self.floors, line, &row);
        }
        if row.start_ms <= now_ms().into() {
            raise(&mut self.highest, line, &row);
        }
    }

    /// Notes a row that no round has read before. With `has_arrived`, the index lacked it.
    pub fn add_unseen(&mut self, job: &Job<'_>, id: &str, has_arrived: bool) {
        let now_ms = now_ms();
        if let Some(tail) = self.tails.get(&self.line(id)) {
            let is_above = self.row(id).is_some_and(|row| row > *tail);
            self.orderly_rows = if is_above { self.orderly_rows.saturating_add(1) } else { 0 };
        }
        let Some((_, issued)) = job.target.plan.find(id, now_ms) else { return };
        self.newest.add(&issued, now_ms);
        // An application's clock may be a little ahead of this one.
        if issued.start > now_ms + job.pace.lag.ms {
            return;
        }
        if !has_arrived {
            self.known_ms = self.known_ms.max(issued.start);
        } else if self.arrival.as_ref().is_none_or(|(newest_ms, _)| issued.start > *newest_ms) {
            self.arrival = Some((issued.start, id.to_owned()));
        }
    }

    /// Takes the newest arrival since the last call, and says whether no row that was there before is as new.
    pub fn take_arrival(&mut self) -> Option<(u64, String, bool)> {
        let (at_ms, id) = self.arrival.take()?;
        let is_newest = at_ms > self.known_ms;
        self.known_ms = self.known_ms.max(at_ms);
        Some((at_ms, id, is_newest))
    }

    /// Ends a periodic round that `began` then. Returns the watermark that the rows bear out.
    pub fn advance(&mut self, began: Instant, lag: Duration) -> u64 {
        if let Some(tails) = self.marks.take_aged(began, lag) {
            self.tails = tails;
        }
        if self.format.layout().is_some_and(|layout| Duration::from_millis(layout.unit_ms) > lag) {
            self.marks.add(self.highest.clone());
        }
        self.newest.watermark_ms(lag.as_millis() as u64)
    }

    fn row(&self, id: &str) -> Option<Row> {
        let start_ms = self.format.period_ms(id.as_bytes())?.start;
        Some(Row { start_ms, number: self.format.layout().and(decimal(id.as_bytes())), id: id.into() })
    }

    fn is_settled(&self, id: &str) -> bool {
        self.format.period_ms(id.as_bytes()).is_some_and(|period| period.end <= self.since_ms.into())
    }

    /// The first number of an ID's line. It is 0 in a format with no lines.
    fn line(&self, id: &str) -> u64 {
        let Some((layout, number)) = self.format.layout().zip(decimal(id.as_bytes())) else { return 0 };
        let low_bits = layout.time.shift + layout.time.count;
        number.checked_shr(low_bits).map_or(0, |line| line << low_bits)
    }
}

fn raise(rows: &mut Rows, line: u64, row: &Row) {
    if rows.get(&line).is_none_or(|known| row > known) {
        rows.insert(line, row.clone());
    }
}
