//! Envoy's cost drifts by a fifth from run to run, so each row is compared with a bare proxy in the same round.

use std::array;
use std::net::SocketAddr;
use std::time::Duration;

use crate::scenario::{self, Scenario, TARGETS};
use crate::trial::Trial;
use crate::{chart, verdict};

const ROUNDS: usize = 5;
const TURNS: u32 = 6;
/// Within a round the rows take turns, so that they meet the same drift. A turn has this many for each connection.
const TURN: u32 = 47;
const SHORTEST_TURN: u32 = 1000;
/// Long enough for the last report of a turn, whose cost belongs to it.
const SETTLING: Duration = Duration::from_millis(120);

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
    println!("\nCPU in µs a request: medians of {ROUNDS} shuffled rounds of {TURNS} turns\n");
    println!("| Row              | Proxy | Limiter | Redis | Total | × bare | Lowest, highest |");
    println!("|------------------|------:|--------:|------:|------:|-------:|----------------:|");
    results.0.iter().for_each(|row| results.print(row));
    println!();
    let misses = TARGETS.iter().filter(|it| results.compare(it) == Some(false)).count();
    println!("\nThe chart is {}", chart::draw(&results).display());
    misses == 0
}

async fn measure(scenarios: impl Iterator<Item = &Scenario>, origin: SocketAddr) -> Results {
    let mut trials = Vec::new();
    for scenario in scenarios {
        trials.push((Trial::start(*scenario, origin).await, [[0.0; 3]; ROUNDS]));
    }
    for round in 0..ROUNDS {
        eprintln!("round {} of {ROUNDS}", round + 1);
        for _ in 0..TURNS {
            let mut shuffled = Vec::from_iter(&mut trials);
            fastrand::shuffle(&mut shuffled);
            for (trial, costs) in shuffled {
                let count = (TURN * trial.scenario.load.connections as u32).max(SHORTEST_TURN);
                let before = trial.stack.cpu_us();
                trial.send(count).await;
                if trial.stack.has_service() {
                    tokio::time::sleep(SETTLING).await;
                }
                let (after, cost) = (trial.stack.cpu_us(), &mut costs[round]);
                *cost = array::from_fn(|part| {
                    cost[part] + (after[part] - before[part]) / f64::from(count * TURNS)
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

    fn print(&self, row: &Row) {
        let ([proxy, limiter, redis], name) = (row.parts(), row.scenario.name);
        let [_, total, _] = spread(|round| row.total(round));
        let [lowest, ratio, highest] = spread(|round| self.ratio(row, round));
        println!(
            "| {name:16} | {proxy:5.1} | {limiter:7.1} | {redis:5.1} | {total:5.1} | {ratio:6.2} | {lowest:9.2}, {highest:.2} |"
        );
    }

    fn compare(&self, &(name, other, most): &(&str, &str, f64)) -> Option<bool> {
        let (row, like) = (self.row(name)?, self.row(other)?);
        let [lowest, median, highest] = spread(|round| row.total(round) / like.total(round));
        println!(
            "{name} over {other}: {median:.2} ({lowest:.2} to {highest:.2}); at most {most} {}",
            verdict(median <= most)
        );
        Some(median <= most)
    }
}

/// The lowest, the median and the highest of the rounds.
fn spread(of_round: impl Fn(usize) -> f64) -> [f64; 3] {
    let mut values: [f64; ROUNDS] = array::from_fn(of_round);
    values.sort_by(f64::total_cmp);
    [0, ROUNDS / 2, ROUNDS - 1].map(|place| values[place])
}
