//! How fast `nilgate replay` reads each format, and its memory as the log grows.

use std::fs::{self, File};
use std::io::{BufWriter, Read, Write};
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::memory::is_flat;
use crate::support::process::{self, nilgate};
use crate::verdict;

pub const NAME: &str = "replay";
const TARGET_LINES_A_SECOND: f64 = 300_000.0;
const START_MS: i64 = 1_767_225_600_000;
const TWITTER_EPOCH_MS: i64 = 1_288_834_974_657;
const AGENT: &str =
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0 Safari/537.36";
/// The last two show whether memory grows. In a shorter log the tables are still filling.
const LOGS: [(&str, u32); 5] = [
    ("combined.gz", 4_000_000),
    ("envoy", 4_000_000),
    ("json", 4_000_000),
    ("combined", 4_000_000),
    ("combined", 8_000_000),
];

struct Run {
    wall_seconds: f64,
    cpu_seconds: f64,
    peak_mib: f64,
    refused: u64,
}

/// Returns whether every row was fast enough, and memory stayed flat.
pub fn report() -> bool {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("policy.json"), policy().to_string()).unwrap();
    println!("\n{NAME}: two limits, an ID check and a tag; 500 requests a second, from ever new clients\n");
    println!("| Log         |   Lines | Refused | Lines a second | For a second of CPU | Peak MiB |");
    println!("|-------------|--------:|--------:|---------------:|--------------------:|---------:|");
    let runs = LOGS.map(|(format, lines)| {
        write_log(&folder.path().join("log"), format, lines);
        let Run { wall_seconds, cpu_seconds, peak_mib, refused } = run(folder.path(), lines);
        let [speed, by_cpu] = [wall_seconds, cpu_seconds].map(|seconds| f64::from(lines) / seconds);
        println!("| {format:11} | {lines:7} | {refused:7} | {speed:14.0} | {by_cpu:19.0} | {peak_mib:8.1} |");
        (speed, peak_mib)
    });
    let is_fast = runs.iter().all(|(speed, _)| *speed >= TARGET_LINES_A_SECOND);
    println!("\n{TARGET_LINES_A_SECOND} lines a second: {}", verdict(is_fast));
    is_flat(&runs.map(|(_, peak_mib)| peak_mib)[LOGS.len() - 2..]) && is_fast
}

fn policy() -> Value {
    json!({
        "secrets": ["a-secret-for-the-benchmark-0123456789"],
        "limits": [{"name": "site", "key": ["ip"], "limit": 600, "window": "1m"}],
        "routes": [
            {
                "name": "content",
                "match": {"methods": ["GET"], "path": "/content/{id}"},
                "id": {"from": "path:id", "format": "twitter", "max_age": "90d"},
                "empty": {"tag": {}},
            },
            {
                "name": "login",
                "match": {"methods": ["POST"], "path": "/login"},
                "limits": [{"name": "per-ip", "key": ["ip"], "limit": 5, "window": "5m"}],
            },
        ],
    })
}

/// A tenth of the requests are from four abusers. The others' clients each stay for about a minute.
fn write_log(path: &Path, format: &str, lines: u32) {
    let file = File::create(path).unwrap();
    let sink: Box<dyn Write> = if format.ends_with(".gz") {
        Box::new(GzEncoder::new(file, Compression::fast()))
    } else {
        Box::new(file)
    };
    let (mut sink, mut random) = (BufWriter::new(sink), fastrand::Rng::with_seed(7));
    for line in 0..lines {
        let is_abuser = random.u8(..10) == 0;
        let client = if is_abuser { random.u32(..4) } else { 4 + line / 10 + random.u32(..3000) };
        let (ip, took_ms) = (Ipv4Addr::from(0x0b00_0000 + client), random.i64(1..400));
        let end_ms = START_MS + i64::from(line) * 2;
        let id = (end_ms - random.i64(0..100 * 86_400_000) - TWITTER_EPOCH_MS) << 22;
        let (method, path, status) = match random.u8(..20) {
            0 => ("POST", "/login".to_owned(), 200),
            1..8 => ("GET", format!("/content/{id}"), if is_abuser { 404 } else { 200 }),
            _ => ("GET", format!("/assets/images/{}.png?v=3", random.u16(..)), 200),
        };
        let [start, end] = [end_ms - took_ms, end_ms].map(|ms| Timestamp::from_millisecond(ms).unwrap());
        match format {
            "envoy" => writeln!(
                sink,
                r#"[{start:.3}] "{method} {path} HTTP/1.1" {status} - 0 5120 {took_ms} {took_ms} "{ip}" "{AGENT}" "{line:036}" "example.com" "10.0.0.1:80""#
            ),
            "json" => writeln!(
                sink,
                r#"{{"start_time":"{start:.3}","method":"{method}","path":"{path}","response_code":{status},"duration":{took_ms},"remote_addr":"{ip}","user_agent":"{AGENT}"}}"#
            ),
            _ => writeln!(
                sink,
                r#"{ip} - - [{}] "{method} {path} HTTP/1.1" {status} 5120 "https://example.com/" "{AGENT}""#,
                end.strftime("%d/%b/%Y:%H:%M:%S %z")
            ),
        }
        .unwrap();
    }
}

fn run(folder: &Path, lines: u32) -> Run {
    let (began, cpu_before) = (Instant::now(), children_cpu_seconds());
    let mut command = nilgate();
    command.args(["replay", "--policy", "policy.json", "--json", "log"]).current_dir(folder);
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut peak_mib = 0.0;
    while child.try_wait().unwrap().is_none() {
        peak_mib = process::peak_mib(child.id()).unwrap_or(peak_mib);
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    let (wall_seconds, mut output) = (began.elapsed().as_secs_f64(), String::new());
    child.stdout.take().unwrap().read_to_string(&mut output).unwrap();
    assert!(child.wait().unwrap().success());
    let report: Value = serde_json::from_str(&output).unwrap();
    assert_eq!((&report["requests"], &report["skipped"]), (&json!(lines), &json!(0)));
    let refused = report["refused"].as_u64().unwrap();
    Run { wall_seconds, cpu_seconds: children_cpu_seconds() - cpu_before, peak_mib, refused }
}

/// The user and system time of the children that have ended, which Linux gives in hundredths of a second.
fn children_cpu_seconds() -> f64 {
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let after_name = stat.rsplit_once(") ").unwrap().1;
    after_name.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
}
