//! Builds an index from every ID that exists. Redis is not changed until all have been read.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::ops::Range;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use anyhow::{Context, bail, ensure};
use indicatif::HumanBytes;
use nilgate_engine::base::{Span, timestamp};
use nilgate_engine::id::{Census, Format, decimal};
use nilgate_engine::index::{
    Edition, Export, ExportOrder, Extent, HEADER_BYTES, IndexPlan, Newest, Unplaced,
};
use nilgate_limiter::index::{Load, read_watermark};
use nilgate_limiter::now_ms;
use tokio::task::coop::consume_budget;

use super::file::IdFile;
use super::sorter::Sorter;
use super::spool::Spool;
use super::{IndexOptions, OpenIndex};
use crate::Output;
use crate::flags::parse_span;

const CANNOT_WRITE: &str = "cannot write a temporary file; see TMPDIR";
const MAX_PARTS: u64 = 1_000_000;
/// An index with fewer IDs than this may well halve from one load to the next.
const SIZEABLE: u64 = 10_000;

#[derive(clap::Args)]
pub struct LoadOptions {
    #[command(flatten)]
    index: IndexOptions,
    /// One ID a line, or a CSV file; - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// The column that holds the IDs [default: the index's `column`, `id`, or the only one]
    #[arg(long, value_name = "NAME|NUMBER")]
    column: Option<String>,
    /// Refuse no ID from this time on, even if the file has later ones
    #[arg(long, value_name = "TIME", value_parser = |text: &str| read_watermark(text.into()))]
    as_of: Option<u64>,
    /// The longest from the time in an ID to when its row can be exported
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = parse_span)]
    lag: Span,
    /// Load it even if it looks cut short, rounded or of another format
    #[arg(long)]
    force: bool,
}

/// The IDs of a load so far.
pub struct GatheredIds<'a> {
    target: &'a OpenIndex,
    output: &'a dyn Output,
    sorter: Sorter,
    /// Set for IDs that hold no time.
    spool: Option<Spool>,
    started_ms: u64,
    count: u64,
    by_period: BTreeMap<u32, u64>,
    census: Census<'a>,
    newest: Newest,
    order: ExportOrder,
    skipped: BTreeMap<Unplaced, u64>,
}

/// Loads a file of IDs, and returns a report.
pub async fn load(options: LoadOptions, output: &dyn Output) -> anyhow::Result<String> {
    let LoadOptions { index, file: path, column, as_of, lag, force } = options;
    let target = index.open().await?;
    let is_piped = path.as_os_str() == "-";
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
            output.progress_bar(Some(facts.len()), "reading {wide_bar} {bytes}/{total_bytes}, {eta} left")?
        }
        None => output.progress_bar(None, "reading {spinner} {bytes}")?,
    };
    let mut gathered = GatheredIds::new(&target, output)?;
    gathered.read(bar.wrap_read(file), column.as_deref(), force).context(name)?;
    drop(bar);

    let written = facts.and_then(|facts| facts.modified().ok()?.duration_since(UNIX_EPOCH).ok());
    let written_ms = written.map_or(u64::MAX, |written| written.as_millis() as u64);
    let as_of_ms = as_of.unwrap_or(written_ms.min(gathered.started_ms).saturating_sub(lag.ms));
    let mut export = gathered.export(as_of_ms, lag.ms);
    export.extent = gathered.order.extent(&target.plan, export.watermark_ms, lag.ms);
    if let Some(spool) = &gathered.spool {
        export.extent = export.extent.narrowed(&Extent::up_to(spool.settled()));
    }
    gathered.load(export, force).await
}

impl<'a> GatheredIds<'a> {
    pub fn new(target: &'a OpenIndex, output: &'a dyn Output) -> anyhow::Result<Self> {
        let started_ms = now_ms();
        Ok(Self {
            target,
            output,
            sorter: Sorter::new().context(CANNOT_WRITE)?,
            spool: if target.plan.holds_time() {
                None
            } else {
                Some(Spool::new(&target.plan.formats).context(CANNOT_WRITE)?)
            },
            started_ms,
            count: 0,
            by_period: BTreeMap::new(),
            census: Census::new(&target.plan.formats, target.plan.max_future_ms, started_ms),
            newest: Newest::default(),
            order: ExportOrder::default(),
            skipped: BTreeMap::new(),
        })
    }

    pub fn add(&mut self, id: &str) -> anyhow::Result<()> {
        if let Some(spool) = &mut self.spool {
            let plan = &self.target.plan;
            if !plan.formats.iter().any(|format| format.fits(id.as_bytes())) {
                *self.skipped.entry(Unplaced::Malformed).or_default() += 1;
            } else if decimal(id.as_bytes()).is_some_and(|number| number < plan.legacy_below) {
                *self.skipped.entry(Unplaced::Legacy).or_default() += 1;
            } else {
                self.count += 1;
                self.order.add(id, 0..0);
                spool.add(id).context(CANNOT_WRITE)?;
            }
            return Ok(());
        }
        // Of two formats that fit, the earlier reading promises less.
        let mut earliest: Option<Range<u64>> = None;
        let placed = self.target.plan.spots(id, self.started_ms, |spot, issued| {
            self.sorter.add(spot);
            *self.by_period.entry(spot.part.period).or_default() += 1;
            if earliest.as_ref().is_none_or(|known| issued.start < known.start) {
                earliest = Some(issued);
            }
        });
        if let Some(issued) = earliest {
            self.newest.add(&issued, self.started_ms);
            self.order.add(id, issued);
        }
        if placed != Err(Unplaced::Legacy) {
            self.census.add(id);
        }
        match placed {
            Ok(()) => self.count += 1,
            Err(cause) => *self.skipped.entry(cause).or_default() += 1,
        }
        self.sorter.spill_if_full().context(CANNOT_WRITE)
    }

    /// Loads IDs that the program made up itself, of which none can be missing or late. Returns a report.
    pub async fn swap_in(self, as_of_ms: u64, force: bool) -> anyhow::Result<String> {
        let export = self.export(as_of_ms, 0);
        self.load(export, force).await
    }

    /// How far the export reaches. The IDs set the watermark. A clock or a flag can only hold it back.
    pub(super) fn export(&self, as_of_ms: u64, lag_ms: u64) -> Export {
        let as_of_ms = as_of_ms.min(self.started_ms);
        let watermark_ms =
            if self.spool.is_some() { as_of_ms } else { self.newest.watermark_ms(lag_ms).min(as_of_ms) };
        Export { watermark_ms, as_of_ms, ..Export::default() }
    }

    /// Writes the index and swaps it in. Returns a report.
    pub(super) async fn load(mut self, export: Export, force: bool) -> anyhow::Result<String> {
        let OpenIndex { catalog, index, .. } = self.target;
        if !force {
            self.ensure_fits().await?;
            self.ensure_not_cut_short(&export).await?;
        }
        self.warn_of_a_gap(&export).await?;
        let plan = &self.fit_plan(&export).await?;
        let report = self.report(plan, &export);
        let oldest = self.by_period.keys().next().copied().unwrap_or(plan.last_period(self.started_ms));
        let first_period = plan.first_period(self.started_ms).unwrap_or(oldest);
        let edition = Edition { plan: plan.clone(), first_period, since_ms: 0 };
        let count = |edition: &Edition| {
            edition.periods_with_rollover(now_ms()).count() as u64 * plan.shape.slots().len() as u64
        };
        ensure!(
            count(&edition) <= MAX_PARTS,
            "the index would have over {MAX_PARTS} parts; set a shorter `max_age`"
        );

        let mut load = Load::begin(catalog, index, edition, export).await?;
        while let Some(published) = load.read_journal().await? {
            for id in published {
                let _ = plan.spots(&id, now_ms(), |spot, _| self.sorter.add(spot));
            }
        }
        let bar = self
            .output
            .progress_bar(Some(count(load.edition())), "writing {wide_bar} {pos}/{len} parts, {eta} left")?;
        for part in bar.wrap_iter(plan.parts(load.edition().periods_with_rollover(now_ms()))) {
            let mut bytes = vec![0; HEADER_BYTES as usize];
            self.sorter.drain(part, |seed| {
                bytes.resize((HEADER_BYTES + plan.shape.part_bytes()) as usize, 0);
                plan.shape.add(&mut bytes[HEADER_BYTES as usize..], seed);
            })?;
            load.put(part, &bytes).await?;
        }
        load.finish(self.count).await?;
        Ok(report)
    }

    /// The plan to load by. IDs that hold no time are placed only now.
    async fn fit_plan(&mut self, export: &Export) -> anyhow::Result<IndexPlan> {
        let OpenIndex { catalog, index, plan, settings } = self.target;
        let Some(mut spool) = self.spool.take() else { return Ok(plan.clone()) };
        // The load takes in the journal too. With no room for that, a follower would find it overfull at once.
        let mut count = self.count;
        let mut start = "-".to_owned();
        while export.following.is_some() {
            let entries = catalog.journal(index).page(&start).await?;
            let Some(last) = entries.last() else { break };
            start = format!("({}", last.id);
            for id in entries.iter().flat_map(|entry| entry.values("id")) {
                spool.add(&id).context(CANNOT_WRITE)?;
                count += 1;
            }
        }
        let mut plan = plan.fitted(count, spool.integers(), settings.false_positive);
        // A follower reads again whatever came during its load. A file may be older than what the old parts hold.
        if export.following.is_some() {
            plan = plan.afresh(self.started_ms);
        }
        for id in spool.into_ids()? {
            let _ = plan.spots(&id?, self.started_ms, |spot, _| self.sorter.add(spot));
            self.sorter.spill_if_full().context(CANNOT_WRITE)?;
            // A follower's rounds go on beside this.
            consume_budget().await;
        }
        Ok(plan)
    }

    fn read(&mut self, input: impl Read, column: Option<&str>, force: bool) -> anyhow::Result<()> {
        let OpenIndex { plan, settings, .. } = self.target;
        let mut file = IdFile::open(input, column, settings.source.column.as_deref(), &plan.formats)?;
        while let Some(id) = file.next()? {
            self.add(id)?;
        }
        if force { Ok(()) } else { file.ensure_not_rounded() }
    }

    async fn ensure_fits(&self) -> anyhow::Result<()> {
        let Some(cause) = self.census.misfit() else { return Ok(()) };
        bail!(self.target.refuse(&format!("{cause}{}", self.skipped()), self.census.newest()).await?)
    }

    /// Fails if there are too few IDs. Half an export looks whole, and the rest of the site would get 404.
    async fn ensure_not_cut_short(&self, export: &Export) -> anyhow::Result<()> {
        let count = self.count;
        let skipped = self.skipped();
        let advice = "nothing is changed. If that is right, add --force";
        ensure!(count > 0, "there is no ID to load{skipped}; {advice}");
        let malformed = self.skipped.get(&Unplaced::Malformed).copied().unwrap_or(0);
        ensure!(count > malformed, "only {count} IDs are in the policy's format{skipped}; {advice}");
        // A query that has ended is whole. Only IDs that hold a time can be lost to a wrong format.
        if export.following.is_some() && self.spool.is_some() {
            return Ok(());
        }
        let before = self.target.catalog.manifest(&self.target.index).await?.manifest.loaded_ids;
        ensure!(
            before < SIZEABLE || count * 2 >= before,
            "only {count} IDs, where the last load had {before}{skipped}; {advice}"
        );
        Ok(())
    }

    /// Warns of an old export into an empty Redis, which may have lost what was published since.
    async fn warn_of_a_gap(&self, export: &Export) -> anyhow::Result<()> {
        let OpenIndex { catalog, index, plan, settings } = self.target;
        let is_empty = catalog.manifest(index).await?.manifest.live.is_none();
        if settings.checks_fresh && is_empty && export.is_stale(plan, self.started_ms) {
            self.output.note(&format!(
                "warning: Redis may lack the IDs that were issued since {}, and `\"fresh\": \"check\"` refuses \
                 them: publish them again, or load a new export",
                timestamp(export.watermark_ms)
            ));
        }
        Ok(())
    }

    fn skipped(&self) -> String {
        let causes = Vec::from_iter(self.skipped.iter().map(|(cause, count)| format!("{count} {cause}")));
        if causes.is_empty() { String::new() } else { format!(" (left out: {})", causes.join(", ")) }
    }

    fn report(&self, plan: &IndexPlan, export: &Export) -> String {
        let OpenIndex { index, settings, .. } = self.target;
        let fullest = self.by_period.values().copied().max().unwrap_or(0);
        if fullest > plan.capacity {
            self.output.note(&format!(
                "warning: one day has {fullest} IDs, which is over `capacity`, so more guesses will pass"
            ));
        }
        if !plan.holds_time() && self.count > settings.capacity {
            let bytes = HumanBytes(plan.period_bytes());
            self.output.note(&format!(
                "warning: there are more IDs than `capacity`, so the index is made larger: up to {bytes}"
            ));
        }
        let reach = match (plan.formats.as_slice(), export.watermark_ms) {
            _ if !plan.holds_time() && settings.checks_fresh => {
                "every other ID is refused until it is published".into()
            }
            ([Format::Integer], _) => "any ID near or above the highest passes, as it might be new".into(),
            _ if !plan.holds_time() => {
                "any other ID might be new, so none is refused without `ids sync` or \"fresh\": \"check\""
                    .into()
            }
            (_, 0) => {
                "they are too few to show how far the export reaches, so there is no watermark yet".into()
            }
            (_, watermark_ms) => {
                format!("the watermark is {}, by the newest of them", timestamp(watermark_ms))
            }
        };
        format!("loaded {} IDs into `{}`{}\n{reach}\n", self.count, index.name, self.skipped())
    }
}
