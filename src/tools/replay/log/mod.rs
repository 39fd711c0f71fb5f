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
use jiff::tz::TimeZone;
use nilgate_engine::base::Proxies;

pub use self::entry::LogEntry;
use self::entry::{BAD_TIME, Cause};
pub use self::facts::{Fact, Facts};
use self::format::Format;
pub use self::format::OWN_FORMAT;
use self::lines::{Line, Lines, MAX_LINE_BYTES};
use self::skips::Example;
pub use self::skips::Skips;
use self::time::TimeParser;
use crate::envoy_config::Trust;

/// How many lines a format is chosen by.
const SAMPLE_LINES: usize = 100;
const SAMPLE_BYTES: usize = 256 << 10;
/// How many samples are tried. A server's own messages may come before its first request.
const SAMPLES: usize = 50;
const WRONG_FORMAT: Cause = "not in the log's format";

#[derive(Clone, clap::Args)]
pub struct Options {
    /// The logs' format, with nginx's $variables or Envoy's %OPERATORS%; the usual ones are recognised
    #[arg(long, value_name = "FORMAT", value_parser = |text: &str| Format::given(text).map_err(|it| format!("{it:#}")))]
    log_format: Option<Format>,
    /// The host of requests whose lines name none
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// The zone of times that name none, such as Asia/Shanghai or +08:00 [default: UTC]
    #[arg(long, value_name = "ZONE", value_parser = time::zone, allow_hyphen_values = true)]
    pub time_zone: Option<TimeZone>,
    #[command(flatten)]
    trust: Trust,
    #[arg(skip)]
    proxies: OnceLock<Option<Proxies>>,
}

impl Options {
    /// The trusted proxies. `None` when nobody is trusted.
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
    time_parser: TimeParser,
    /// The requests that the format was chosen by. They are returned first.
    sampled: VecDeque<LogEntry>,
}

impl Log {
    /// Opens a log and chooses its format. `None` for a log with no lines.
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
                for line in &sample {
                    skips.add(WRONG_FORMAT, name, line);
                }
                continue;
            };
            let mut time_parser = TimeParser::default();
            let mut sampled = Vec::new();
            for line in &sample {
                match read(&format, line, &mut time_parser, options) {
                    Ok(entry) => sampled.push(entry),
                    Err(cause) => skips.add(cause, name, line),
                }
            }
            return Ok(Some(Self {
                name: name.into(),
                facts: facts::facts(&format, &sampled),
                format,
                options: options.clone(),
                lines,
                line: Line::default(),
                time_parser,
                sampled: sampled.into(),
            }));
        }
        let Some(first) = first else { return Ok(None) };
        let advice = match options.log_format {
            Some(_) => "no line fits --log-format",
            None => "no line is in a known format; give --log-format",
        };
        bail!("{advice}. The first is {first}")
    }

    pub fn next(&mut self, skips: &mut Skips) -> anyhow::Result<Option<LogEntry>> {
        if let Some(entry) = self.sampled.pop_front() {
            return Ok(Some(entry));
        }
        while self.lines.read(&mut self.line).with_context(|| self.name.clone())? {
            match read(&self.format, &self.line, &mut self.time_parser, &self.options) {
                Ok(entry) => return Ok(Some(entry)),
                Err(cause) => skips.add(cause, &self.name, &self.line),
            }
        }
        Ok(None)
    }
}

fn sample(lines: &mut Lines) -> std::io::Result<Vec<Line>> {
    let mut sample = Vec::new();
    let mut line = Line::default();
    let mut bytes = 0;
    while sample.len() < SAMPLE_LINES && bytes < SAMPLE_BYTES && lines.read(&mut line)? {
        // CloudFront's logs begin with comments.
        if !line.text.starts_with(b"#") {
            bytes += line.text.len();
            sample.push(std::mem::take(&mut line));
        }
    }
    Ok(sample)
}

/// The first format that finds a time in over half as many lines as the best format does.
fn choose(sample: &[Line], options: &Options) -> anyhow::Result<Option<Format>> {
    let formats = match &options.log_format {
        Some(given) => vec![given.clone()],
        None => Format::candidates(sample)?,
    };
    let score = |format: &Format| {
        let fits = |line: &&Line| {
            !matches!(read(format, line, &mut TimeParser::default(), options), Err(WRONG_FORMAT | BAD_TIME))
        };
        sample.iter().filter(|line| line.text.len() <= MAX_LINE_BYTES).filter(fits).count()
    };
    let scores: Vec<_> = formats.iter().map(score).collect();
    let best = scores.iter().copied().max().unwrap_or_default();
    Ok(formats.into_iter().zip(scores).find(|(_, score)| 2 * score > best).map(|(format, _)| format))
}

fn read(
    format: &Format,
    line: &Line,
    time_parser: &mut TimeParser,
    options: &Options,
) -> Result<LogEntry, Cause> {
    if line.text.len() > MAX_LINE_BYTES {
        return Err("longer than 128 KiB");
    }
    format.read(&line.text, |values| LogEntry::new(values, time_parser, options)).unwrap_or(Err(WRONG_FORMAT))
}
