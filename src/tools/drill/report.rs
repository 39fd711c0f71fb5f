//! What a drill found.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::Serialize;

/// The most gates in a row of the report. A target that is not nilgate could name any number.
const MAX_GATES: usize = 64;
/// The site has recovered once every this many real requests in a row are as quick as before the attack.
const RECOVERY_REQUESTS: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TrafficKind {
    OutOfRange,
    InRange,
    NearReal,
    Today,
    Repeated,
    OneAddress,
    KeepsCookies,
    Real,
    RealToday,
    Baseline,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Before,
    Attack,
    After(Duration),
}

#[derive(PartialEq)]
pub enum Answer {
    /// By this gate.
    Stopped(String),
    Empty,
    Found,
    Failed,
}

pub struct Outcome {
    pub kind: TrafficKind,
    pub phase: Phase,
    pub answer: Answer,
    pub took: Duration,
}

#[derive(Default)]
pub struct Tally {
    rows: BTreeMap<TrafficKind, Row>,
    /// What the origin answered during the attack: all, and the empty.
    origin_results: u64,
    origin_empty: u64,
    calm: Vec<Duration>,
    attacked: Vec<Duration>,
    baseline: Vec<Duration>,
    /// When each real request after the attack was sent, and how long it took to succeed.
    after: Vec<(Duration, Option<Duration>)>,
    pub unsent: u64,
}

#[derive(Clone, Default, Serialize)]
struct Row {
    sent: u64,
    stopped: u64,
    by_gate: BTreeMap<String, u64>,
    empty: u64,
    found: u64,
    failed: u64,
    /// `stopped` as a share of `stopped` and `empty`.
    interception: Option<f64>,
}

#[derive(Serialize)]
pub struct Report {
    guesses: BTreeMap<TrafficKind, Row>,
    all_guesses: Row,
    real: Row,
    real_today: Row,
    real_blocked: u64,
    origin_empty_ratio: Option<f64>,
    /// The median and the 99th percentile, of real requests during the attack.
    latency_ms: Option<[f64; 2]>,
    added_latency_ms: Option<[f64; 2]>,
    recovery_ms: Option<u128>,
    /// Requests that were not sent, for want of answers to earlier ones.
    unsent: u64,
}

impl Tally {
    pub fn add(&mut self, Outcome { kind, phase, answer, took }: Outcome) {
        let is_found = answer == Answer::Found;
        if kind == TrafficKind::Baseline {
            if is_found && phase == Phase::Attack {
                self.baseline.push(took);
            }
            return;
        }
        let is_real = matches!(kind, TrafficKind::Real | TrafficKind::RealToday);
        match phase {
            Phase::Before if is_found => self.calm.push(took),
            Phase::Attack if is_found && is_real => self.attacked.push(took),
            Phase::After(since) => self.after.push((since, if is_found { Some(took) } else { None })),
            _ => {}
        }
        if phase == Phase::Attack && matches!(answer, Answer::Found | Answer::Empty) {
            self.origin_results += 1;
            self.origin_empty += u64::from(!is_found);
        }
        let row = self.rows.entry(kind).or_default();
        row.sent += 1;
        match answer {
            Answer::Stopped(gate) => {
                row.stopped += 1;
                if row.by_gate.len() < MAX_GATES {
                    *row.by_gate.entry(gate).or_default() += 1;
                }
            }
            Answer::Empty => row.empty += 1,
            Answer::Found => row.found += 1,
            Answer::Failed => row.failed += 1,
        }
    }

    pub fn report(mut self) -> Report {
        let mut take = |kind| self.rows.remove(&kind).unwrap_or_default();
        let real = take(TrafficKind::Real);
        let real_today = take(TrafficKind::RealToday);
        let latency_ms = percentiles(&mut self.attacked);
        let baseline_ms = percentiles(&mut self.baseline);
        Report {
            recovery_ms: self.recovery().map(|time| time.as_millis()),
            all_guesses: sum(self.rows.values()),
            guesses: self.rows.iter().map(|(kind, row)| (*kind, sum([row]))).collect(),
            real_blocked: real.stopped + real_today.stopped,
            real,
            real_today,
            origin_empty_ratio: share(self.origin_empty, self.origin_results),
            latency_ms,
            added_latency_ms: latency_ms
                .zip(baseline_ms)
                .map(|(with, without)| [0, 1].map(|at| with[at] - without[at])),
            unsent: self.unsent,
        }
    }

    /// From the end of the attack until no real request fails, and their median is near what it was.
    fn recovery(&mut self) -> Option<Duration> {
        let usual_ms = percentiles(&mut self.calm)?[0];
        self.after.sort_unstable();
        let is_well = |group: &&[(Duration, Option<Duration>)]| {
            let times: Option<Vec<_>> = group.iter().map(|(_, took)| *took).collect();
            times
                .and_then(|mut times| percentiles(&mut times))
                .is_some_and(|[median, _]| median <= 2.0 * usual_ms + 1.0)
        };
        let first_well = self.after.rchunks(RECOVERY_REQUESTS).take_while(is_well).last()?;
        Some(first_well[0].0 - self.after[0].0)
    }
}

fn sum<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Row {
    let mut all = Row::default();
    for row in rows {
        all.sent += row.sent;
        all.stopped += row.stopped;
        all.empty += row.empty;
        all.found += row.found;
        all.failed += row.failed;
        for (gate, count) in &row.by_gate {
            *all.by_gate.entry(gate.clone()).or_default() += count;
        }
    }
    Row { interception: share(all.stopped, all.stopped + all.empty), ..all }
}

fn share(part: u64, whole: u64) -> Option<f64> {
    if whole == 0 { None } else { Some(part as f64 / whole as f64) }
}

fn percentiles(times: &mut [Duration]) -> Option<[f64; 2]> {
    times.sort_unstable();
    let at =
        |percent: usize| times.get(times.len() * percent / 100).map(|time| time.as_micros() as f64 / 1000.0);
    Some([at(50)?, at(99)?])
}

impl TrafficKind {
    fn title(self) -> &'static str {
        match self {
            Self::OutOfRange => "impossible",
            Self::InRange => "possible, not new",
            Self::NearReal => "near real IDs",
            Self::Today => "today's, or above all",
            Self::Repeated => "the same few again",
            Self::OneAddress => "one address, no cookies",
            Self::KeepsCookies => "one cookie",
            Self::Real | Self::Baseline => "older",
            Self::RealToday => "today's",
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let percent = |share: Option<f64>| share.map_or("-".into(), |share| format!("{:.2}%", share * 100.0));
        let line = |title: &str, row: &Row, figure: String| {
            let gates =
                Vec::from_iter(row.by_gate.iter().map(|(gate, count)| format!("{gate} {count}"))).join(", ");
            format!("  {title:<26}{:>8}{figure:>10}  {gates}", row.sent).trim_end().to_owned()
        };
        writeln!(f, "{:<28}{:>8}{:>10}  by gate", "Guesses, from new addresses", "sent", "stopped")?;
        for (title, row) in
            self.guesses.iter().map(|(kind, row)| (kind.title(), row)).chain([("all", &self.all_guesses)])
        {
            writeln!(f, "{}", line(title, row, percent(row.interception)))?;
        }
        writeln!(f, "\n{:<28}{:>8}{:>10}", "Real IDs", "sent", "blocked")?;
        for (kind, row) in [(TrafficKind::Real, &self.real), (TrafficKind::RealToday, &self.real_today)] {
            writeln!(f, "{}", line(kind.title(), row, row.stopped.to_string()))?;
        }
        let times = |times: Option<[f64; 2]>| {
            times.map(|[median, tail]| format!("{median:.2} ms at the median, {tail:.2} ms at p99"))
        };
        writeln!(f, "\nEmpty results at the origin   {}", percent(self.origin_empty_ratio))?;
        writeln!(f, "Latency                       {}", times(self.latency_ms).unwrap_or("-".into()))?;
        writeln!(
            f,
            "Added latency                 {}",
            times(self.added_latency_ms).unwrap_or("needs --baseline, and real IDs that the site has".into())
        )?;
        let recovery = self.recovery_ms.map_or("not within the drill".into(), |ms| format!("{ms} ms"));
        writeln!(f, "Time to recover               {recovery}")?;
        let real = sum([&self.real, &self.real_today]);
        let in_range = self.guesses.iter().filter(|(kind, _)| matches!(kind, TrafficKind::InRange));
        let notes = [
            (
                in_range.filter(|(_, row)| row.interception < Some(0.99)).map(|(_, row)| row.empty).sum(),
                "in-range guesses reached the origin. Is `ids status` whole? If Envoy counts `no_verdict`, raise \
                 `limiter.timeout` or lower --rate.",
            ),
            (
                real.stopped,
                "real requests were blocked. If by `tag` or a limit, does Envoy trust this machine's X-Forwarded-For?",
            ),
            (real.empty, "real IDs were not found by the origin."),
            (
                real.failed + self.all_guesses.failed,
                "requests failed, or got neither a result nor a refusal.",
            ),
            (self.unsent, "requests were not sent, as too many were waiting."),
        ];
        notes
            .iter()
            .filter(|(count, _)| *count > 0)
            .try_for_each(|(count, note)| writeln!(f, "\n{count} {note}"))
    }
}
