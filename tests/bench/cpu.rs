//! Envoy's cost drifts by a fifth from run to run, so each row is compared with a bare proxy in the same round.

use std::array;
use std::net::SocketAddr;

use crate::scenario::{self, COMPARISONS, Scenario};
use crate::trial::Trial;
use crate::{chart, verdict};

const ROUNDS: usize = 5;
const REQUESTS: u32 = 30_000;
/// Within a round the rows take turns, so that they meet the same drift. A turn has this many for each connection.
const TURN: u32 = 47;

pub struct Row {
    pub scenario: Scenario,
    /// Microseconds a request in each round: in the proxy, the limiter and Redis.
    costs: [[f64; 3]; ROUNDS],
}

pub struct Results(pub Vec<Row>);

/// Returns whether every row met its target.
pub async fn report(chosen: &[Scenario], origin: SocketAddr) -> bool {
    let is_needed = |row: &&Scenario| {
        chosen.iter().all(|it| it.name != row.name) && chosen.iter().any(|it| it.baseline == row.name)
    };
    let results = measure(scenario::CPU.iter().filter(is_needed).chain(chosen), origin).await;
    println!("\nCPU in µs a request: medians of {ROUNDS} shuffled rounds of {REQUESTS} or more\n");
    println!(
        "| Row              | Proxy | Limiter | Redis | Total | × bare | Lowest, highest | Target      |"
    );
    println!(
        "|------------------|------:|--------:|------:|------:|-------:|----------------:|-------------|"
    );
    let misses = results.0.iter().filter(|row| !results.print(row)).count();
    println!();
    let misses = misses + COMPARISONS.iter().filter(|it| results.compare(it) == Some(false)).count();
    let beats_lua = results.compare_with_lua();
    println!("\nThe chart is {}", chart::draw(&results).display());
    misses == 0 && beats_lua != Some(false)
}

async fn measure(scenarios: impl Iterator<Item = &Scenario>, origin: SocketAddr) -> Results {
    let mut trials = Vec::new();
    for scenario in scenarios {
        trials.push((Trial::start(*scenario, origin).await, [[0.0; 3]; ROUNDS]));
    }
    for round in 0..ROUNDS {
        eprintln!("round {} of {ROUNDS}", round + 1);
        let turns = REQUESTS.div_ceil(TURN * 64);
        for _ in 0..turns {
            let mut shuffled = Vec::from_iter(&mut trials);
            fastrand::shuffle(&mut shuffled);
            for (trial, costs) in shuffled {
                let (count, before) = (TURN * trial.scenario.load.connections as u32, trial.stack.cpu_us());
                trial.send(count).await;
                let (after, cost) = (trial.stack.cpu_us(), &mut costs[round]);
                *cost = array::from_fn(|part| {
                    cost[part] + (after[part] - before[part]) / f64::from(count * turns)
                });
            }
        }
    }
    Results(trials.into_iter().map(|(trial, costs)| Row { scenario: trial.scenario, costs }).collect())
}

impl Row {
    pub fn parts(&self) -> [f64; 3] {
        array::from_fn(|part| spread(|round| self.costs[round][part])[1])
    }

    fn total(&self, round: usize) -> f64 {
        self.costs[round].iter().sum()
    }
}

impl Results {
    pub fn row(&self, name: &str) -> Option<&Row> {
        self.0.iter().find(|row| row.scenario.name == name)
    }

    fn baseline(&self, row: &Row) -> &Row {
        self.row(row.scenario.baseline).unwrap()
    }

    fn ratio(&self, row: &Row, round: usize) -> f64 {
        row.total(round) / self.baseline(row).total(round)
    }

    fn print(&self, row: &Row) -> bool {
        let ([proxy, limiter, redis], Scenario { name, target, .. }) = (row.parts(), row.scenario);
        let [_, total, _] = spread(|round| row.total(round));
        let [lowest, ratio, highest] = spread(|round| self.ratio(row, round));
        let met = target.is_none_or(|target| ratio <= target);
        println!(
            "| {name:16} | {proxy:5.1} | {limiter:7.1} | {redis:5.1} | {total:5.1} | {ratio:6.2} | {lowest:9.2}, {highest:.2} | {:11} |",
            target.map(|target| format!("{target:.2} {}", verdict(met))).unwrap_or_default()
        );
        met
    }

    fn compare(&self, &(name, other, most): &(&str, &str, f64)) -> Option<bool> {
        let (row, like) = (self.row(name)?, self.row(other)?);
        let more = spread(|round| self.ratio(row, round) / self.ratio(like, round) - 1.0);
        let ([lowest, median, highest], met) = (more.map(|it| it * 100.0), more[1] <= most);
        let target = format!("at most {:.0}% {}", most * 100.0, verdict(met));
        println!("{name} over {other}: {median:+.1}% ({lowest:+.1} to {highest:+.1}); {target}");
        Some(met)
    }

    fn compare_with_lua(&self) -> Option<bool> {
        let added = |row: &Row| spread(|round| row.total(round) - self.baseline(row).total(round))[1];
        let (ours, theirs) = (added(self.row("keys")?), added(self.row("lua-keys")?));
        println!(
            "One limit adds {ours:.1} µs to Envoy, and Lua {theirs:.1} to nginx; less {}",
            verdict(ours < theirs)
        );
        Some(ours < theirs)
    }
}

/// The lowest, the median and the highest of the rounds.
fn spread(of_round: impl Fn(usize) -> f64) -> [f64; 3] {
    let mut values: [f64; ROUNDS] = array::from_fn(of_round);
    values.sort_by(f64::total_cmp);
    [0, ROUNDS / 2, ROUNDS - 1].map(|place| values[place])
}
