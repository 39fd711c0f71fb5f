//! Envoy's cost drifts by a fifth from run to run, so each row is compared with bare Envoy in the same round.

use std::array;
use std::net::SocketAddr;

use crate::load::CONNECTIONS;
use crate::scenario::{BARE, Scenario};
use crate::trial::Trial;

const ROUNDS: usize = 5;
const REQUESTS: u32 = 30_000;
/// Within a round the rows take this many turns, so that they meet the same drift.
const TURNS: u32 = 10;

/// Microseconds a request, in Envoy, the limiter and Redis.
type Cost = [f64; 3];

/// Returns whether every row met its target.
pub async fn report(scenarios: &[&'static Scenario], origin: SocketAddr) -> bool {
    let alike = |one: &Scenario, other: &Scenario| one.load.posts_json == other.load.posts_json;
    let bare = BARE.iter().filter(|bare| scenarios.iter().any(|scenario| alike(bare, scenario)));
    let mut rows = Vec::new();
    for scenario in bare.chain(scenarios.iter().copied()) {
        rows.push((Trial::start(scenario, origin).await, Vec::new()));
    }
    for round in 1..=ROUNDS {
        eprintln!("round {round} of {ROUNDS}");
        rows.iter_mut().for_each(|(_, costs)| costs.push(Cost::default()));
        for _ in 0..TURNS {
            let mut shuffled = Vec::from_iter(&mut rows);
            shuffled.sort_by_cached_key(|_| getrandom::u32().unwrap());
            for (trial, costs) in shuffled {
                take_turn(trial, &mut costs[round - 1]).await;
            }
        }
    }

    println!(
        "\nCPU in µs a request: medians of {ROUNDS} shuffled rounds of {REQUESTS}, {CONNECTIONS} connections\n"
    );
    println!(
        "| Row             | Envoy | Limiter | Redis | Total | × bare | Lowest, highest | Target      |"
    );
    println!(
        "|-----------------|------:|--------:|------:|------:|-------:|----------------:|-------------|"
    );
    let mut on_target = true;
    for (trial, costs) in &rows {
        let (_, bare) = rows.iter().find(|(bare, _)| alike(bare.scenario, trial.scenario)).unwrap();
        on_target &= print_row(trial.scenario, costs, bare);
    }
    on_target
}

async fn take_turn(trial: &mut Trial, round: &mut Cost) {
    let before = trial.stack.cpu_us();
    trial.send(REQUESTS / TURNS).await;
    let after = trial.stack.cpu_us();
    *round = array::from_fn(|part| round[part] + (after[part] - before[part]) / f64::from(REQUESTS));
}

fn print_row(scenario: &Scenario, costs: &[Cost], bare: &[Cost]) -> bool {
    let total = |cost: &Cost| cost.iter().sum::<f64>();
    let [envoy, limiter, redis] = array::from_fn(|part| spread(costs.iter().map(|cost| cost[part]))[1]);
    let [_, sum, _] = spread(costs.iter().map(total));
    let [lowest, ratio, highest] =
        spread(costs.iter().zip(bare).map(|(cost, bare)| total(cost) / total(bare)));
    let met = scenario.target.is_none_or(|target| ratio <= target);
    let target = scenario.target.map(|target| format!("{target} {}", if met { "met" } else { "MISSED" }));
    println!(
        "| {:15} | {envoy:5.0} | {limiter:7.1} | {redis:5.1} | {sum:5.0} | {ratio:6.2} | {lowest:9.2}, {highest:.2} | {:11} |",
        scenario.name,
        target.unwrap_or_default()
    );
    met
}

/// The lowest, the median and the highest.
fn spread(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    [0, values.len() / 2, values.len() - 1].map(|place| values[place])
}
