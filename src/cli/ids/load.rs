//! `nilgate ids load`. Redis is not changed until every ID has been read.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, ensure};
use nilgate_engine::audit::timestamp;
use nilgate_engine::index::{Edition, HEADER_BYTES, Unplaced};

use super::file::IdFile;
use super::sorter::Sorter;
use super::{Target, Which};
use crate::cli::{print, progress_bar};
use crate::limiter::index::{Load, read_watermark};
use crate::limiter::now_ms;

/// An ID is issued a moment before its row is committed.
const LAG_MS: u64 = 60_000;
const MAX_PARTS: u64 = 1_000_000;
/// An index with fewer IDs than this may well halve from one load to the next.
const SIZEABLE: u64 = 10_000;
/// An export this old was not made for this load.
const STALE_MS: u64 = 600_000;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    which: Which,
    /// One ID a line, or a CSV file; - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// The column that holds the IDs [default: `id`, or the only one]
    #[arg(long, value_name = "NAME|NUMBER")]
    column: Option<String>,
    /// The file has every ID that was issued before this time [default: a minute before it was written]
    #[arg(long, value_name = "TIME", value_parser = |text: &str| read_watermark(text.into()))]
    as_of: Option<u64>,
    /// Load it even if it looks cut short or rounded
    #[arg(long)]
    force: bool,
}

/// The IDs of a load so far.
pub struct Gathered<'a> {
    target: &'a Target,
    sorter: Sorter,
    started_ms: u64,
    count: u64,
    by_period: BTreeMap<u32, u64>,
    newest_ms: u64,
    skipped: BTreeMap<Unplaced, u64>,
}

pub async fn main(Arguments { which, file: path, column, as_of, force }: Arguments) -> anyhow::Result<()> {
    let (target, is_piped) = (which.open().await?, path.as_os_str() == "-");
    ensure!(!is_piped || !io::stdin().is_terminal(), "name a file of IDs, or pipe them in");
    let name = if is_piped { "standard input".into() } else { path.display().to_string() };
    let file = if is_piped {
        File::from(rustix::io::dup(io::stdin())?)
    } else {
        File::open(&path).context(name.clone())?
    };
    let facts = Some(file.metadata()?).filter(|facts| facts.is_file());
    let bar = match &facts {
        Some(facts) => {
            progress_bar(Some(facts.len()), "reading {wide_bar} {bytes}/{total_bytes}, {eta} left")?
        }
        None => progress_bar(None, "reading {spinner} {bytes}")?,
    };
    let mut gathered = Gathered::new(&target)?;
    gathered.read(bar.wrap_read(file), column.as_deref(), force).context(name)?;
    drop(bar);

    let unix_ms =
        |time: io::Result<SystemTime>| Some(time.ok()?.duration_since(UNIX_EPOCH).ok()?.as_millis() as u64);
    // An export shows the database as it was when the file was made, or when its newest ID was issued.
    let exported_ms = facts.and_then(|facts| {
        Some(
            unix_ms(facts.created())
                .unwrap_or(u64::MAX)
                .max(gathered.newest_ms)
                .min(unix_ms(facts.modified())?),
        )
    });
    let as_of_ms =
        as_of.unwrap_or(exported_ms.unwrap_or(u64::MAX).min(gathered.started_ms).saturating_sub(LAG_MS));
    print(&gathered.swap_in(as_of_ms, force).await?)
}

impl<'a> Gathered<'a> {
    pub fn new(target: &'a Target) -> anyhow::Result<Self> {
        let sorter = Sorter::new().context("cannot make a temporary file; see TMPDIR")?;
        let (by_period, skipped) = Default::default();
        Ok(Self { target, sorter, started_ms: now_ms(), count: 0, by_period, newest_ms: 0, skipped })
    }

    pub fn add(&mut self, id: &str) -> anyhow::Result<()> {
        let placed = self.target.plan.spots(id, self.started_ms, |spot, issued_ms| {
            self.sorter.add(spot);
            *self.by_period.entry(spot.part.period).or_default() += 1;
            self.newest_ms = self.newest_ms.max(issued_ms);
        });
        *placed.map_or_else(|cause| self.skipped.entry(cause).or_default(), |()| &mut self.count) += 1;
        self.sorter.spill_if_full().context("cannot write a temporary file; see TMPDIR")
    }

    /// Every ID that was issued before `as_of_ms` has been added. Returns a report.
    pub async fn swap_in(mut self, as_of_ms: u64, force: bool) -> anyhow::Result<String> {
        let (Target { catalog, index, plan }, as_of_ms) = (self.target, as_of_ms.min(self.started_ms));
        if !force {
            self.ensure_not_cut_short().await?;
        }
        self.warn_of_a_gap(as_of_ms).await?;
        let oldest = self.by_period.keys().next().copied().unwrap_or(plan.last_period(as_of_ms));
        let first_period = plan.first_period(self.started_ms).unwrap_or(oldest);
        let edition = Edition { plan: plan.clone(), first_period, since_ms: 0 };
        let count = |edition: &Edition| {
            edition.periods_with_rollover(now_ms()).count() as u64 * plan.shape.slots().len() as u64
        };
        ensure!(
            count(&edition) <= MAX_PARTS,
            "the index would have over {MAX_PARTS} parts; set a shorter `max_age`"
        );

        let mut load = Load::begin(catalog, index, edition, as_of_ms).await?;
        while let Some(published) = load.read_journal().await? {
            for id in published {
                let _ = plan.spots(&id, now_ms(), |spot, _| self.sorter.add(spot));
            }
        }
        let bar =
            progress_bar(Some(count(load.edition())), "writing {wide_bar} {pos}/{len} parts, {eta} left")?;
        for part in bar.wrap_iter(plan.parts(load.edition().periods_with_rollover(now_ms()))) {
            let mut bytes = vec![0; HEADER_BYTES as usize];
            self.sorter.drain(part, |seed| {
                bytes.resize((HEADER_BYTES + plan.shape.part_bytes()) as usize, 0);
                plan.shape.add(&mut bytes[HEADER_BYTES as usize..], seed);
            })?;
            load.put(part, &bytes).await?;
        }
        load.finish(self.count).await?;
        Ok(self.report(as_of_ms))
    }

    fn read(&mut self, input: impl Read, column: Option<&str>, force: bool) -> anyhow::Result<()> {
        let mut file = IdFile::open(input, column, &self.target.plan.formats)?;
        while let Some(id) = file.next()? {
            self.add(id)?;
        }
        if force { Ok(()) } else { file.ensure_not_rounded() }
    }

    /// An export that failed halfway looks like a whole one, and the rest of the site would get 404.
    async fn ensure_not_cut_short(&self) -> anyhow::Result<()> {
        let (count, skipped, advice) =
            (self.count, self.skipped(), "nothing is changed. If that is right, add --force");
        ensure!(count > 0, "there is no ID to load{skipped}; {advice}");
        let before = self.target.catalog.manifest(&self.target.index).await?.manifest.loaded_ids;
        ensure!(
            before < SIZEABLE || count * 2 >= before,
            "only {count} IDs, where the last load had {before}{skipped}; {advice}"
        );
        Ok(())
    }

    /// After a loss, the IDs that were published since the export are nowhere.
    async fn warn_of_a_gap(&self, as_of_ms: u64) -> anyhow::Result<()> {
        let reading = self.target.catalog.manifest(&self.target.index).await?;
        if reading.manifest.trusted(&reading.lineage).is_none() && as_of_ms + STALE_MS < self.started_ms {
            say!(
                "warning: Redis may lack the IDs that were issued since {}. A publisher's next watermark, or \
                 `\"fresh\": \"check\"`, would refuse them: publish them again, or load a new export",
                timestamp(as_of_ms)
            );
        }
        Ok(())
    }

    fn skipped(&self) -> String {
        let causes = Vec::from_iter(self.skipped.iter().map(|(cause, count)| format!("{count} {cause}")));
        if causes.is_empty() { String::new() } else { format!(" (left out: {})", causes.join(", ")) }
    }

    fn report(&self, as_of_ms: u64) -> String {
        let Target { index, plan, .. } = self.target;
        let fullest = self.by_period.values().copied().max().unwrap_or(0);
        if fullest > plan.capacity {
            say!("warning: one day has {fullest} IDs, which is over `capacity`, so more guesses will pass");
        }
        format!(
            "loaded {} IDs into `{}`{}\nany other ID from before {} now gets 404; if the export is older, load it with --as-of\n",
            self.count,
            index.name,
            self.skipped(),
            timestamp(as_of_ms)
        )
    }
}
