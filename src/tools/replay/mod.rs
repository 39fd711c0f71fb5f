//! Runs access logs through a policy. One thread reads and orders them, one runs the engine, and one counts.

mod gaps;
mod log;
mod notes;
mod order;
mod player;
mod report;
mod suggest;
mod tally;
mod text;

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use anyhow::{Context, anyhow, bail, ensure};

use self::log::{Fact, Log, Options, Skips};
use self::order::{OrderedEntry, Timeline};
use self::player::Player;
use self::report::LogSummary;
pub use self::report::Report;
use self::suggest::Suggester;
use self::tally::Tally;
pub use self::text::render;
use crate::Output;
use crate::geoip::GeoIp;
use crate::offline::{Surroundings, load, printable};

const MAX_LOGS: usize = 1000;
const STANDARD_INPUT: &str = "-";
/// Requests pass between the threads in batches of about this size, and this many wait.
const BATCH_BYTES: usize = 256 << 10;
const WAITING_BATCHES: usize = 8;

#[derive(clap::Args)]
pub struct ReplayOptions {
    /// Access logs, plain or gzip, in any order; - is standard input
    #[arg(value_name = "LOG", default_value = STANDARD_INPUT)]
    logs: Vec<PathBuf>,
    /// The policy, in JSON or YAML
    #[arg(long, value_name = "FILE", env = "NILGATE_POLICY")]
    policy: PathBuf,
    #[command(flatten)]
    reading: Options,
    #[command(flatten)]
    geoip: GeoIp,
    /// Propose limits, and values of max_age, from the traffic
    #[arg(long)]
    suggest: bool,
    /// How many clients to list
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(..=10_000))]
    top: u16,
}

pub fn replay(options: &ReplayOptions, output: &dyn Output) -> anyhow::Result<Report> {
    let file = load(&options.policy)?;
    let mut skips = Skips::default();
    let logs = open(&options.logs, &options.reading, &mut skips, output)?;
    let inputs =
        Vec::from_iter(logs.iter().map(|log| LogSummary { file: log.name.clone(), format: log.format.name }));
    let mut facts = logs.iter().map(|log| log.facts.clone()).reduce(|common, facts| &common & &facts);
    if let Some(facts) = &mut facts {
        facts.extend(options.geoip.for_country().map(|_| Fact::Country));
        facts.extend(options.geoip.for_asn().map(|_| Fact::Asn));
    }
    let (file, unfed) = match &facts {
        Some(facts) => gaps::fit(file, facts)?,
        None => (file, Vec::new()),
    };
    let mut notes = notes::on_logs(&inputs, &facts.unwrap_or_default(), &options.reading, &file.policy);

    let suggester = if options.suggest { Some(Suggester::new(&file.policy)) } else { None };
    let mut player =
        Player::new(&file, Surroundings::load(&file, &options.policy, &options.geoip)?, suggester)?;
    let mut timeline = Timeline::new(logs, skips)?;
    let tally = play(&mut timeline, &mut player)?;
    notes.extend(notes::on_run(&timeline, &player, &tally));
    // This takes the progress bar off the screen.
    let skips = timeline.close();

    let found = Report::new(&player, &tally, &file.policy, options.top.into());
    if found.requests == 0
        && let Some(skip) = skips.0.iter().max_by_key(|skip| skip.lines)
    {
        bail!("no line can be replayed: {}. The first such is {}", skip.cause, skip.first);
    }
    Ok(Report { skipped: skips.lines(), logs: inputs, unfed, skips, notes, ..found })
}

fn open(
    paths: &[PathBuf],
    options: &Options,
    skips: &mut Skips,
    output: &dyn Output,
) -> anyhow::Result<Vec<Log>> {
    ensure!(paths.len() <= MAX_LOGS, "give at most {MAX_LOGS} logs");
    let is_input = |path: &Path| path == Path::new(STANDARD_INPUT);
    let inputs = paths.iter().filter(|path| is_input(path)).count();
    ensure!(inputs <= 1, "standard input can be read only once");
    ensure!(inputs == 0 || !io::stdin().is_terminal(), "name a log, or pipe one in");
    let size =
        |path: &PathBuf| Some(fs::metadata(path).ok().filter(|it| it.is_file() && !is_input(path))?.len());
    let progress = match paths.iter().map(size).sum() {
        Some(bytes) => output.progress_bar(Some(bytes), "{wide_bar} {bytes} of {total_bytes}, {eta} left")?,
        None => output.progress_bar(None, "{bytes} read")?,
    };
    let mut logs = Vec::new();
    for path in paths {
        let name =
            if is_input(path) { "stdin".into() } else { printable(path.as_os_str().as_encoded_bytes()) };
        let raw: Box<dyn Read + Send> = if is_input(path) {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path).with_context(|| name.clone())?)
        };
        if let Some(log) = Log::open(&name, progress.wrap_read(raw), options, skips)? {
            logs.push(log);
        }
    }
    Ok(logs)
}

fn play(timeline: &mut Timeline, player: &mut Player<'_>) -> anyhow::Result<Tally> {
    std::thread::scope(|scope| {
        let (sender, batches) = mpsc::sync_channel(WAITING_BATCHES);
        // Batches go back, because memory is freed fastest by the thread that took it.
        let (give_back, played) = mpsc::channel::<Vec<OrderedEntry>>();
        let reader = scope.spawn(move || {
            loop {
                let mut batch = played.try_recv().unwrap_or_default();
                let mut bytes = 0;
                batch.clear();
                while bytes < BATCH_BYTES
                    && let Some(placed) = timeline.next()?
                {
                    bytes += placed.entry.bytes();
                    batch.push(placed);
                }
                if batch.is_empty() || sender.send(batch).is_err() {
                    return anyhow::Ok(());
                }
            }
        });
        let (tell, journals) = mpsc::sync_channel(WAITING_BATCHES);
        let counter = scope.spawn(move || {
            let mut tally = Tally::default();
            journals.iter().for_each(|journal| tally.add(&journal));
            tally
        });
        for batch in batches {
            batch.iter().for_each(|placed| placed.entry.prefetch());
            batch.iter().try_for_each(|placed| player.play(placed.stretch, &placed.entry))?;
            let _ = give_back.send(batch);
            let _ = tell.send(player.take_journal());
        }
        player.finish();
        let _ = tell.send(player.take_journal());
        drop(tell);
        reader.join().map_err(|_| anyhow!("the logs' reader failed"))??;
        counter.join().map_err(|_| anyhow!("the tally failed"))
    })
}
