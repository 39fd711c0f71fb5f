//! Keeps an index up to date with a table, on two connections: one loads it whole, and one reads its new rows.

mod loader;
mod mending;
mod rounds;
mod serial_window;
mod time_window;
mod window;

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures_util::future::{try_join, try_join_all};
use nilgate_engine::base::Span;
use nilgate_engine::id::Format;
use nilgate_engine::index::{Following, Manifest};
use nilgate_engine::policy::TableSource;
use tracing::{Instrument, info_span};

use self::loader::Loader;
use self::rounds::Rounds;
use super::{IndexOptions, OpenIndex};
use crate::Output;
use crate::database::{Column, Connection, Database, Kind, Table, TableOptions, Unfit};
use crate::flags::parse_span;
use crate::policy_file::PolicyFile;
use crate::process::supervise;

/// It rests for this many times as long as it has worked.
const REST: u32 = 4;

#[derive(clap::Args)]
#[command(mut_arg("index", |index| index.help("One of its `indexes` [default: all that name a `table`, or the only one]")))]
pub struct SyncOptions {
    #[command(flatten)]
    index: IndexOptions,
    #[command(flatten)]
    table: TableOptions,
    /// A serial or a timestamp that shows the new rows, where the IDs do not grow [default: the index's `follow`]
    #[arg(long, value_name = "COLUMN")]
    follow: Option<String>,
    #[command(flatten)]
    pace: Pace,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Pace {
    /// How often to look for new rows while no request waits
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_span)]
    every: Span,
    /// The longest from when a row gets its ID, or its --follow value, to when it is committed
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = parse_span)]
    lag: Span,
    /// The database is a replica, though it is not read-only. No request then waits for its rows
    #[arg(long)]
    replica: bool,
    /// Load the table even if it is empty, has under half the IDs of the last load, or looks of another format
    #[arg(long)]
    force: bool,
}

/// One index, and the table that it follows.
struct Job<'a> {
    target: &'a OpenIndex,
    source: &'a TableSource,
    format: Format,
    pace: Pace,
    /// Stands for `source` in the manifest.
    description: String,
}

/// The table as it is now.
struct Described {
    table: Table,
    /// The serial or timestamp that shows new rows. `None` where the time in the IDs does.
    serial: Option<Column>,
    is_replica: bool,
}

impl Default for Pace {
    fn default() -> Self {
        Self { every: Span::seconds(5), lag: Span::seconds(60), replica: false, force: false }
    }
}

/// Follows the tables until a signal asks it to stop.
pub async fn sync(options: SyncOptions, output: &dyn Output) -> anyhow::Result<()> {
    let SyncOptions { index: IndexOptions { policy, index, redis }, table, follow: column, pace } = options;
    let policy = PolicyFile::load(&policy)?.policy;
    let database = Database::parse(&table.database)?;
    let with_tables = policy.indexes.values().filter(|index| index.source.table.is_some());
    let mut names = Vec::from_iter(with_tables.map(|index| Some(&*index.name)));
    if names.is_empty()
        || index.is_some()
        || table.table.is_some()
        || table.column.is_some()
        || column.is_some()
    {
        names = vec![index.as_deref()];
    }
    let follow_one = async |name| {
        let target = OpenIndex::open(&policy, name, redis.clone()).await?;
        let mut source = table.over(&target.settings.source);
        source.follow = column.clone().or(source.follow);
        follow(&target, &source, &database, pace, output).await
    };
    supervise(async |_| try_join_all(names.into_iter().map(follow_one)).await.map(drop)).await
}

/// Follows one table for ever. It fails only for a fault that no retry will mend.
pub async fn follow(
    target: &OpenIndex,
    source: &TableSource,
    database: &Database,
    pace: Pace,
    output: &dyn Output,
) -> anyhow::Result<()> {
    let name = &target.index.name;
    let work = async {
        let job = Job::new(target, source, pace)?;
        let table = Table::names(source)?.0;
        let mut loader = Loader::new(&job, output);
        let mut rounds = Rounds::new(&job);
        try_join(
            database.repeat(&format!("the index is loaded from `{table}`"), async |connection| {
                loader.tend(connection).await
            }),
            database
                .repeat(&format!("following `{table}`"), async |connection| rounds.attend(connection).await),
        )
        .await
    };
    work.instrument(info_span!("index", %name)).await.map(drop).with_context(|| format!("index `{name}`"))
}

impl<'a> Job<'a> {
    fn new(target: &'a OpenIndex, source: &'a TableSource, pace: Pace) -> anyhow::Result<Self> {
        let [format] = target.plan.formats[..] else {
            bail!("`ids sync` follows IDs of one format, and the policy lists several")
        };
        let (table, column) = Table::names(source)?;
        let follow = source.follow.as_deref().unwrap_or(column);
        let job = Self { target, source, format, pace, description: format!("{table}.{column} by {follow}") };
        ensure!(
            !(job.ids_grow() && matches!(format, Format::Uuid | Format::Text)),
            "these IDs do not grow, so name a serial or a timestamp that does, with --follow or the index's `follow`"
        );
        Ok(job)
    }

    fn ids_grow(&self) -> bool {
        self.source
            .follow
            .as_ref()
            .is_none_or(|follow| follow == self.source.column.as_deref().unwrap_or("id"))
    }

    fn lag(&self) -> Duration {
        Duration::from_millis(self.pace.lag.ms)
    }

    fn every(&self) -> Duration {
        Duration::from_millis(self.pace.every.ms)
    }

    /// How the index is followed, if it answers and was loaded from this table.
    fn own<'m>(&self, manifest: &'m Manifest, lineage: &str) -> Option<&'m Following> {
        let live = manifest.trusted(lineage)?;
        manifest
            .following
            .as_ref()
            .filter(|it| it.source == self.description && live.plan.formats == [self.format])
    }

    async fn describe(&self, connection: &mut Connection) -> anyhow::Result<Described> {
        let table = Table::describe(connection, self.source, &[self.format]).await?;
        if table.hides_rows(connection).await? {
            bail!(Unfit(
                "row security hides rows from this user, and they would be refused; give it BYPASSRLS".into()
            ));
        }
        let mut serial = None;
        if self.ids_grow() {
            self.ensure_ids_sort(table.id.kind)?;
        }
        if !self.ids_grow() || self.format == Format::Integer {
            let name = self.source.follow.as_deref().unwrap_or(Table::names(self.source)?.1);
            let column = Column::describe(connection, &table.name, name, false).await?;
            if !matches!(column.kind, Kind::Number | Kind::Time { .. }) {
                bail!(Unfit(format!(
                    "`{name}` cannot be followed: it is neither an integer nor a timestamp"
                )));
            }
            if !self.ids_grow() && serial_window::is_often_null(connection, &table, &column).await? {
                bail!(Unfit(format!(
                    "`{name}` cannot be followed: it is NULL in over {} rows, any of which may be new",
                    serial_window::MAX_NULL_ROWS
                )));
            }
            serial = Some(column);
        }
        Ok(Described { table, serial, is_replica: self.pace.replica || connection.is_replica().await? })
    }

    fn ensure_ids_sort(&self, kind: Kind) -> anyhow::Result<()> {
        let wanted = match self.format {
            Format::Decimal(_) | Format::Integer if kind != Kind::Number => "a numeric type",
            Format::Ksuid if kind != (Kind::Text { sorts_by_bytes: true }) => "a binary collation",
            _ => return Ok(()),
        };
        bail!(Unfit(format!("the column needs {wanted}, or its IDs do not sort by age; or give --follow")))
    }

    /// Fails for an ID that shows the time in the policy's format to be wrong.
    fn ensure_fits(&self, id: &str) -> anyhow::Result<()> {
        if self.format.holds_time() && !self.format.fits(id.as_bytes()) {
            bail!(Unfit(format!("the table has {id:.40?}, which is not an ID in the policy's format")));
        }
        Ok(())
    }
}
