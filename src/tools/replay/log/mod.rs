//! One access log: its format, what that tells of a request, and its requests in the order of its lines.

mod client;
mod entry;
mod facts;
mod field;
mod format;
mod lines;
mod object;
mod skips;
mod template;
mod time;

use std::collections::VecDeque;
use std::io::Read;
use std::sync::OnceLock;

use anyhow::{Context, bail};
use nilgate_engine::base::Proxies;

pub use self::entry::Entry;
use self::entry::{BAD_TIME, Cause};
pub use self::facts::{Fact, Facts};
use self::format::Format;
pub use self::format::OWN_FORMAT;
use self::lines::{Line, Lines, MAX_LINE_BYTES};
use self::skips::Example;
pub use self::skips::Skips;
use self::time::Clock;
use crate::envoy_config::Trust;

/// A format is chosen by this many lines. There are more tries, as a server's own messages may come first.
const SAMPLE_LINES: usize = 100;
const SAMPLE_BYTES: usize = 256 << 10;
const SAMPLES: usize = 50;
const MISFIT: Cause = "not in the log's format";

#[derive(Clone, clap::Args)]
pub struct Options {
    /// The logs' format, with nginx's $variables or Envoy's %OPERATORS%; the usual ones are recognised
    #[arg(long, value_name = "FORMAT", value_parser = |text: &str| Format::given(text).map_err(|it| format!("{it:#}")))]
    log_format: Option<Format>,
    /// The host of requests whose lines name none
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    #[command(flatten)]
    trust: Trust,
    #[arg(skip)]
    proxies: OnceLock<Option<Proxies>>,
}

impl Options {
    /// `None` when nobody is trusted.
    pub fn proxies(&self) -> Option<&Proxies> {
        self.proxies.get_or_init(|| Proxies::parse(&self.trust.for_filter()?)).as_ref()
    }
}

pub struct Log {
    pub name: String,
    pub format: Format,
    pub facts: Facts,
    options: Options,
    lines: Lines,
    line: Line,
    clock: Clock,
    /// Those that the format was chosen by.
    sampled: VecDeque<Entry>,
}

impl Log {
    /// `None` for a log with no lines.
    pub fn open(
        name: &str,
        raw: impl Read + Send + 'static,
        options: &Options,
        skips: &mut Skips,
    ) -> anyhow::Result<Option<Self>> {
        let mut lines = Lines::new(raw).with_context(|| name.to_owned())?;
        let mut first = None;
        for _ in 0..SAMPLES {
            let sample = sample(&mut lines).with_context(|| name.to_owned())?;
            let Some(opening) = sample.first() else { break };
            first.get_or_insert_with(|| Example::new(name, opening));
            let Some(format) = choose(&sample, options)? else {
                sample.iter().for_each(|line| skips.add(MISFIT, name, line));
                continue;
            };
            let mut clock = Clock::default();
            let entry =
                |line| read(&format, line, &mut clock, options).map_err(|it| skips.add(it, name, line)).ok();
            let sampled: Vec<_> = sample.iter().filter_map(entry).collect();
            let (facts, options) = (facts::facts(&format, &sampled), options.clone());
            let (name, line, sampled) = (name.into(), Line::default(), sampled.into());
            return Ok(Some(Self { name, format, facts, options, lines, line, clock, sampled }));
        }
        let Some(first) = first else { return Ok(None) };
        let advice = match options.log_format {
            Some(_) => "no line fits --log-format, with a time that has a zone",
            None => "no line is in a known format, with a time that has a zone; give --log-format",
        };
        bail!("{advice}. The first is {first}")
    }

    pub fn next(&mut self, skips: &mut Skips) -> anyhow::Result<Option<Entry>> {
        if let Some(entry) = self.sampled.pop_front() {
            return Ok(Some(entry));
        }
        while self.lines.read(&mut self.line).with_context(|| self.name.clone())? {
            match read(&self.format, &self.line, &mut self.clock, &self.options) {
                Ok(entry) => return Ok(Some(entry)),
                Err(cause) => skips.add(cause, &self.name, &self.line),
            }
        }
        Ok(None)
    }
}

fn sample(lines: &mut Lines) -> std::io::Result<Vec<Line>> {
    let (mut sample, mut line, mut bytes) = (Vec::new(), Line::default(), 0);
    while sample.len() < SAMPLE_LINES && bytes < SAMPLE_BYTES && lines.read(&mut line)? {
        bytes += line.text.len();
        sample.push(std::mem::take(&mut line));
    }
    Ok(sample)
}

/// The first format that finds a time in most of the lines where any format does.
fn choose(sample: &[Line], options: &Options) -> anyhow::Result<Option<Format>> {
    let formats = match &options.log_format {
        Some(given) => vec![given.clone()],
        None => Format::candidates(sample)?,
    };
    let score = |format: &Format| {
        let fits = |line: &&Line| {
            !matches!(read(format, line, &mut Clock::default(), options), Err(MISFIT | BAD_TIME))
        };
        sample.iter().filter(|line| line.text.len() <= MAX_LINE_BYTES).filter(fits).count()
    };
    let scores: Vec<_> = formats.iter().map(score).collect();
    let best = scores.iter().copied().max().unwrap_or_default();
    Ok(formats.into_iter().zip(scores).find(|(_, score)| 2 * score > best).map(|(format, _)| format))
}

fn read(format: &Format, line: &Line, clock: &mut Clock, options: &Options) -> Result<Entry, Cause> {
    if line.text.len() > MAX_LINE_BYTES {
        return Err("longer than 128 KiB");
    }
    format.read(&line.text, |values| Entry::new(values, clock, options)).unwrap_or(Err(MISFIT))
}
