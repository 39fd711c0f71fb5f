//! Calendar days and months, and the headers that tell of them.

use nilgate_engine::base::Moment;
use serde_json::{Value, json};

use crate::json::merged;
use crate::sim::{Sim, get, header, parse};

fn quota(fields: Value) -> Value {
    let limit = json!({"name": "quota", "key": ["ip"], "limit": 2, "algorithm": "fixed_window", "window": "1d", "headers": true});
    json!({"limits": [merged(limit, fields)]})
}

fn unix_us(time: &str) -> u64 {
    Moment::try_from(json!(time)).unwrap().unix_ms as u64 * 1000
}

#[test]
fn a_quota_lasts_from_one_local_midnight_to_the_next() {
    for (window, zone, start, hours) in [
        ("1mo", "UTC", "2026-01-01T00:00:00Z", 31 * 24),
        ("1mo", "UTC", "2026-02-01T00:00:00Z", 28 * 24),
        ("1mo", "Asia/Shanghai", "2028-02-01T00:00:00+08:00", 29 * 24),
        ("1mo", "Europe/Berlin", "2026-03-01T00:00:00+01:00", 31 * 24 - 1),
        ("1mo", "America/New_York", "2026-12-01T00:00:00-05:00", 31 * 24),
        ("1d", "Europe/Berlin", "2026-03-29T00:00:00+01:00", 23),
        ("1d", "Europe/Berlin", "2026-10-25T00:00:00+02:00", 25),
        ("1d", "Asia/Kathmandu", "2026-06-01T00:00:00+05:45", 24),
        // Havana skips midnight, and has it twice.
        ("1d", "America/Havana", "2026-03-08T01:00:00-04:00", 23),
        ("1d", "America/Havana", "2026-11-01T00:00:00-04:00", 25),
    ] {
        let mut sim = Sim::new(&quota(json!({"window": window, "zone": zone})));
        let seconds = hours * 3600;
        sim.now_us = unix_us(start) - 1_000_000;
        assert_eq!(sim.send_all(vec![get("/"); 3]), ["passed", "passed", "limit"], "{start}");
        sim.wait_ms(1000);
        let (request, response) = sim.exchange(&get("/"), 200);
        assert_eq!(request, Default::default(), "{start}");
        assert_eq!(header(&response, "ratelimit"), Some(&*format!("\"quota\";r=1;t={seconds}")));
        assert_eq!(header(&response, "ratelimit-policy"), Some(&*format!("\"quota\";q=2;w={seconds}")));
        sim.wait_ms(seconds * 1000 - 1000);
        assert_eq!(sim.send(&get("/")), "passed");
        assert_eq!(
            header(&sim.exchange(&get("/"), 200).0, "ratelimit"),
            Some("\"quota\";r=0;t=1"),
            "{start}"
        );
        sim.wait_ms(1000);
        assert_eq!(sim.send_all(vec![get("/"); 3]), ["passed", "passed", "limit"], "{start}");
    }
}

#[test]
fn headers_flag_nothing_until_the_warning_and_are_given_once() {
    let mut sim =
        Sim::new(&quota(json!({"algorithm": "token_bucket", "limit": 3, "window": "30s", "warn_at": 2})));
    for (state, flag) in [("\"quota\";r=2;t=10", None), ("\"quota\";r=1;t=20", Some("quota"))] {
        let (request, response) = sim.exchange(&get("/"), 500);
        assert_eq!((header(&request, "x-nilgate-flag"), request.note.is_some()), (flag, flag.is_some()));
        assert_eq!(header(&response, "ratelimit"), Some(state));
    }
}

#[test]
fn a_calendar_that_cannot_be_kept_is_refused() {
    for (fields, cause) in [
        (json!({"window": "1mo", "algorithm": "sliding_window"}), "needs `fixed_window`"),
        (json!({"window": "3mo"}), "the one window in months"),
        (json!({"window": "1h", "zone": "UTC"}), "zone: needs a `window`"),
        (json!({"zone": "Europe/Berln"}), "Europe/Berlin"),
        (json!({"algorithm": "concurrency"}), "headers: is not for"),
    ] {
        let error = parse(&quota(fields).to_string()).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
