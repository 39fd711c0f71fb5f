//! Logs as they are found: compressed, rotated, out of order, damaged, or saved by another program.

use std::fs::File;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

use super::{limiting, line, parsed, replay, rows, run, totals};
use crate::support::shell::{Outcome, Shell};

/// Seconds and clients, in order of time.
fn traffic(count: usize) -> Vec<(i64, u32)> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut requests = Vec::from_iter((0..count).map(|_| (random.i64(0..900), random.u32(..20))));
    requests.sort_unstable();
    requests
}

fn log<'a>(requests: impl IntoIterator<Item = &'a (i64, u32)>) -> String {
    requests.into_iter().map(|(second, client)| line(*second, *client, "GET /", 200)).collect()
}

/// Of two a minute, by the definition of a sliding window.
fn refusals(requests: &[(i64, u32)]) -> u64 {
    let mut admitted: Vec<(i64, u32)> = Vec::new();
    for &(second, client) in requests {
        if admitted.iter().filter(|it| it.1 == client && it.0 + 60 > second).count() < 2 {
            admitted.push((second, client));
        }
    }
    (requests.len() - admitted.len()) as u64
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_way_of_saving_a_log_gives_the_same_report() {
    let policy = limiting(json!({}));
    let requests = traffic(600);
    let clean = log(&requests);
    let expected = replay(&policy, &clean, &[]);
    assert_eq!(totals(&expected), [600, 0, refusals(&requests)]);
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let variants = [
        ("CRLF and a BOM", windows.clone().into_bytes()),
        ("UTF-16", windows.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("CR", clean.replace('\n', "\r").into()),
        ("blank lines", format!("\n \n{}", clean.replace('\n', "\n\t\n\n")).into()),
        ("no last line end", clean.trim_end().into()),
        ("gzip", gzip(&windows)),
        ("gzip in two members", [gzip(&log(&requests[..300])), gzip(&log(&requests[300..]))].concat()),
    ];
    for (name, bytes) in variants {
        assert_eq!(replay(&policy, bytes, &[]), expected, "{name}");
    }
}

#[test]
fn lines_out_of_order_are_put_back() {
    let mut requests = traffic(600);
    let expected = refusals(&requests);
    let mut random = fastrand::Rng::with_seed(2);
    requests.sort_by_cached_key(|(second, _)| second + random.i64(0..60));
    assert_eq!(totals(&replay(&limiting(json!({})), log(&requests), &[])), [600, 0, expected]);
}

#[test]
fn files_and_standard_input_are_merged_by_time() {
    let shell = Shell::with(limiting(json!({})).to_string());
    let requests = traffic(600);
    let (older, newer) = requests.split_at(200);
    shell.write("a.log", log(newer.iter().step_by(2)));
    shell.write("b.log", log(newer.iter().skip(1).step_by(2)));
    shell.write("empty.log", "");
    shell.write("old.gz", gzip(&log(older)));
    let mut command = shell.command("replay --policy policy.json --json a.log empty.log b.log -");
    let report = parsed(Outcome::of(command.stdin(File::open(shell.path("old.gz")).unwrap())));
    assert_eq!(totals(&report), [600, 0, refusals(&requests)]);
}

#[test]
fn an_older_log_after_a_long_newer_one_is_counted_by_itself() {
    // Long lines fill what is held for ordering.
    let request = format!("GET /?{}", "x".repeat(100_000));
    let newer = String::from_iter((0..400).map(|index| line(86_400 + index * 60, 1, &request, 200)));
    let older = String::from_iter((0..400).map(|index| line(index / 3 * 60, 2, "GET /", 200)));
    let report = replay(&limiting(json!({})), newer + &older, &[]);
    assert_eq!(totals(&report), [800, 0, 133]);
    assert!(report["notes"][0].as_str().unwrap().starts_with("Time goes back 1 time"), "{report:#}");
}

#[test]
fn odd_lines_are_replayed_or_skipped_with_their_causes() {
    let good = line(0, 1, "GET /", 200);
    let lines: [Vec<u8>; 11] = [
        "Access log of example.com\n".into(),
        line(1, 2, "GET /100%", 200).into(),
        line(2, 3, "GET /caf\u{e9}", 200).bytes().filter(|byte| *byte != 0xc3).collect(),
        line(3, 4, "GET /", 200).replace("(X11)\"", "(X").into(),
        line(4, 5, "GET http://other.example/", 499).replace("- - [", "- ann lee [").into(),
        good.replace("GET / HTTP/1.1", r"\x16\x03\x01 \x02/").into(),
        good.replace("GET / HTTP/1.1", "").into(),
        good.replace("Jan", "Smarch").into(),
        good.replace("11.0.0.1", "unix:").into(),
        line(5, 6, &format!("GET /{}", "x".repeat(200_000)), 414).into(),
        good[..50].into(),
    ];
    let report = replay(&limiting(json!({})), lines.concat(), &[]);
    assert_eq!(totals(&report), [4, 7, 0]);
    let expected = [
        "2 1 not in the log's format",
        "2 6 not an HTTP request for a path",
        "1 8 no time can be read",
        "1 9 no client's address",
        "1 10 longer than 128 KiB",
    ];
    assert_eq!(rows(&report["skips"], &["lines", "first/line", "cause"]), expected);
}

#[test]
fn damaged_lines_of_every_format_are_each_a_request_or_a_skip() {
    let mut random = fastrand::Rng::with_seed(3);
    for (_, sample) in super::formats::SAMPLES {
        let mut log = format!("{sample}\n").repeat(100).into_bytes();
        for _ in 0..2000 {
            let mut bytes = sample.as_bytes().to_vec();
            for _ in 0..random.u8(1..4) {
                let at = random.usize(1..bytes.len());
                let pieces = ["", "\"", "\\", "\\x", "\\u", " ", "9999", "-", "é", "1e99"];
                bytes.splice(
                    at..bytes.len().min(at + random.usize(..4)),
                    random.choice(pieces).unwrap().bytes(),
                );
            }
            log.extend(bytes.into_iter().chain([b'\n']));
        }
        let [requests, skipped, _] = totals(&replay(&limiting(json!({})), log, &["--suggest"]));
        assert!(
            requests + skipped == 2100 && requests > 100 && skipped > 0,
            "{sample}: {requests} and {skipped}"
        );
    }
}

#[test]
fn what_is_no_log_is_refused_with_its_name() {
    let policy = limiting(json!({}));
    run(&policy, "one\ntwo\n", &[]).fails(1, "give --log-format. The first is access.log:1: one");
    run(&policy, line(0, 1, "GET /", 200).replace("11.0.0.1", "a.example"), &[])
        .fails(1, "no client's address");
    run(&policy, &gzip(&log(&traffic(600)))[..900], &[]).fails(1, "access.log: ");
    run(&policy, "", &["absent.log"]).fails(1, "absent.log: No such file");
    run(&policy, "", &["/dev/zero"]).fails(1, "/dev/zero: line 1 runs past 16 MiB");
    run(&policy, "", &["-", "-"]).fails(1, "only once");
    assert_eq!(run(&policy, "\n", &[]).succeeds().stdout, "No requests.\n");
}
