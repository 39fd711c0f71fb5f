//! What one limit adds to a request's time, at a steady rate far below the proxy's capacity.

use std::env;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use crate::scenario::{self, Scenario};
use crate::support::load::{self, Load};
use crate::trial::Trial;
use crate::{is_at_hand, verdict};

pub const NAME: &str = "latency";
const ROWS: [&str; 6] = ["bare", "keys", "asking", "limitador-keys", "nginx", "lua-keys"];
const TURNS: u32 = 15;
/// Enough that a slow answer does not hold up the next request.
const CONNECTIONS: u32 = 16;

/// Requests a second. A machine that cannot keep up with the default shows only its queues.
pub fn rate() -> u32 {
    env::var("NILGATE_BENCH_RATE").map_or(2000, |text| text.parse().expect("NILGATE_BENCH_RATE"))
}

/// Returns whether `keys` adds no more at the median than Lua does.
pub async fn report(origin: SocketAddr) -> bool {
    let mut rows = Vec::new();
    for scenario in ROWS.map(scenario::named).into_iter().filter(is_at_hand) {
        rows.push((Trial::start(scenario, origin).await, Vec::new()));
    }
    for turn in 0..TURNS {
        let mut shuffled = Vec::from_iter(&mut rows);
        fastrand::shuffle(&mut shuffled);
        for (trial, times) in shuffled {
            let (address, load) = (trial.stack.address(), trial.scenario.load);
            times.extend(tokio::task::spawn_blocking(move || one_second(address, load, turn)).await.unwrap());
        }
    }
    rows.iter_mut().for_each(|(_, times)| times.sort_unstable());
    let percentiles = |name: &str| {
        let (_, times) = rows.iter().find(|(trial, _)| trial.scenario.name == name).unwrap();
        [50, 99].map(|percent| times[times.len() * percent / 100].as_secs_f64() * 1000.0)
    };
    println!("\nMilliseconds at {} requests a second, over {TURNS} shuffled turns of a second\n", rate());
    println!("| Row            | Median |  p99 | Added at the median | Added at p99 |");
    println!("|----------------|-------:|-----:|--------------------:|-------------:|");
    for Scenario { name, baseline, .. } in rows.iter().map(|(trial, _)| trial.scenario) {
        let ([median, tail], bare) = (percentiles(name), percentiles(baseline));
        let added = [median - bare[0], tail - bare[1]];
        println!("| {name:14} | {median:6.2} | {tail:4.2} | {:19.2} | {:12.2} |", added[0], added[1]);
    }
    let added = |name, baseline| percentiles(name)[0] - percentiles(baseline)[0];
    let ratio = added("keys", "bare") / added("lua-keys", "nginx");
    println!("\n`keys` adds {ratio:.2} times what `lua-keys` does; at most 1 {}", verdict(ratio <= 1.0));
    ratio <= 1.0
}

/// On threads, as an async timer is no finer than a millisecond.
fn one_second(address: SocketAddr, load: Load, turn: u32) -> Vec<Duration> {
    let (start, rate) = (Instant::now() + Duration::from_millis(20), rate());
    let connection = |first: u32| {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        let timed = |slot: u32| {
            thread::sleep(
                (start + Duration::from_secs(1) * slot / rate).saturating_duration_since(Instant::now()),
            );
            time_one(&mut stream, load, turn * rate + slot)
        };
        Vec::from_iter((first..rate).step_by(CONNECTIONS as usize).map(timed))
    };
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..CONNECTIONS).map(|first| scope.spawn(move || connection(first))));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

fn time_one(stream: &mut TcpStream, load: Load, number: u32) -> Duration {
    let (path, client) = (load::path(number), load.client(number));
    let request = format!("GET {path} HTTP/1.1\r\nhost: bench\r\nx-forwarded-for: {client}\r\n\r\n");
    let (began, mut answer, mut size) = (Instant::now(), [0; 1024], 0);
    stream.write_all(request.as_bytes()).unwrap();
    while !answer[..size].ends_with(b"\r\n\r\nok") {
        size += stream.read(&mut answer[size..]).ok().filter(|read| *read > 0).expect("no whole answer");
        assert!(answer.starts_with(b"HTTP/1.1 200"), "{}", String::from_utf8_lossy(&answer));
    }
    began.elapsed()
}
