//! Zones, and the algorithm and sizes for each limit that uses one.

use std::collections::{BTreeMap, BTreeSet};

use nilgate_engine::meter::{MAX_ITEMS, MAX_LIMIT};
use nilgate_engine::policy::LONGEST_DELAY;
use serde_json::{Value, json};

use super::{Directive, Report};

/// A leaky bucket's default `max_delay`.
const USUAL_DELAY_S: u64 = 30;

pub struct Zones<'a>(BTreeMap<&'a str, Zone<'a>>);

pub struct Zone<'a> {
    pub name: &'a str,
    definition: &'a Directive,
    /// The bursts of the limits that use it. That of a `limit_conn` is 0.
    bursts: BTreeSet<u32>,
    /// Whether any of its limits delays requests. All are then leaky buckets, as a shared counter has one algorithm.
    has_queue: bool,
}

struct Rate {
    requests: u32,
    window: &'static str,
    window_s: u64,
}

impl<'a> Zones<'a> {
    pub fn of(http: &'a Directive, report: &Report) -> Self {
        let mut zones = BTreeMap::new();
        for definition in http.tree().filter(|it| ["limit_req_zone", "limit_conn_zone"].contains(&&*it.name))
        {
            let name = definition.option("zone").and_then(|it| it.split(':').next()).unwrap_or_default();
            let zone = Zone { name, definition, bursts: BTreeSet::new(), has_queue: false };
            zones.entry(name).or_insert(zone);
        }
        for limit in http.tree().filter(|it| ["limit_req", "limit_conn"].contains(&&*it.name)) {
            let Some(zone) = zones.get_mut(zone_name(limit)) else { continue };
            zone.bursts.insert(number(limit, "burst").unwrap_or_default());
            zone.has_queue |= zone.rate().is_ok_and(|rate| rate.queue(limit) > 0);
        }
        for zone in zones.values() {
            let text = match zone.bursts.len() {
                0 => "No `limit_req` or `limit_conn` that was read uses this zone.",
                1 => continue,
                _ => {
                    "Its bursts differ. After a client fills a larger one, a smaller one opens sooner than in nginx."
                }
            };
            report.note(zone.definition, text);
        }
        Self(zones)
    }

    pub fn used_by(&self, limit: &Directive) -> Result<&Zone<'a>, String> {
        let kind = format!("{}_zone", limit.name);
        let name = zone_name(limit);
        self.0.get(name).filter(|zone| zone.definition.name == kind).ok_or_else(|| {
            format!(
                "No `{kind}` defines `{name}`. Correct the name, or import the whole output of `nginx -T`."
            )
        })
    }
}

impl Zone<'_> {
    /// The text of the zone's key. Tengine allows several variables as separate arguments, so they are joined.
    pub fn key(&self) -> String {
        let is_option =
            |arg: &&String| arg.starts_with("zone=") || arg.starts_with("rate=") || *arg == "sync";
        self.definition.args.iter().filter(|arg| !is_option(arg)).cloned().collect()
    }

    /// The fields of a limit that say how it counts.
    pub fn meter(&self, limit: &Directive) -> Result<Value, String> {
        if limit.name == "limit_conn" {
            let most = limit.arg(1).parse().ok().filter(|most| (1..=MAX_ITEMS).contains(most));
            return most.map(|most| json!({"algorithm": "concurrency", "limit": most})).ok_or_else(|| {
                format!(
                    "A `concurrency` limit is from 1 to {MAX_ITEMS}. For more, use Envoy's circuit breakers."
                )
            });
        }
        let rate = self.rate()?;
        let burst = number(limit, "burst")?;
        let mut meter = json!({"algorithm": "token_bucket", "limit": rate.requests, "window": rate.window});
        if self.has_queue {
            let queue = rate.queue(limit);
            meter["algorithm"] = json!("leaky_bucket");
            meter["burst"] = json!(burst);
            if queue < burst {
                meter["delay_after"] = json!(burst - queue);
            }
            if rate.wait_s(queue) > USUAL_DELAY_S {
                meter["max_delay"] = json!(format!("{}s", rate.wait_s(queue)));
            }
            return Ok(meter);
        }
        // nginx's burst comes on top of the request that keeps to the rate.
        meter["burst"] = json!(burst + 1);
        Ok(meter)
    }

    /// Whether nginx held requests for longer than a policy can.
    pub fn loses_delay(&self, limit: &Directive) -> bool {
        self.rate().is_ok_and(|rate| rate.queue(limit) < delayed(limit))
    }

    fn rate(&self) -> Result<Rate, String> {
        let text = self.definition.option("rate").unwrap_or("1r/s");
        let (count, window, window_s) = match text.strip_suffix("r/m") {
            Some(count) => (count, "1m", 60),
            None => (text.strip_suffix("r/s").unwrap_or(text), "1s", 1),
        };
        let requests = count.parse().ok().filter(|count| (1..=MAX_LIMIT).contains(count));
        requests.map(|requests| Rate { requests, window, window_s }).ok_or_else(|| {
            format!(
                "Its zone ({}) has no rate such as `10r/s` or `30r/m`. Correct it.",
                self.definition.place()
            )
        })
    }
}

impl Rate {
    fn wait_s(&self, queue: u32) -> u64 {
        (u64::from(queue) * self.window_s).div_ceil(self.requests.into())
    }

    /// How many requests of a limit's burst can wait for their turn in a policy.
    fn queue(&self, limit: &Directive) -> u32 {
        u64::from(delayed(limit)).min(LONGEST_DELAY.ms / 1000 * u64::from(self.requests) / self.window_s)
            as u32
    }
}

/// How many requests of a limit's burst nginx delays.
fn delayed(limit: &Directive) -> u32 {
    let burst = number(limit, "burst").unwrap_or(0);
    let undelayed = number(limit, "delay").unwrap_or(0);
    if limit.has("nodelay") { 0 } else { burst.saturating_sub(undelayed) }
}

fn zone_name(limit: &Directive) -> &str {
    limit.option("zone").unwrap_or(limit.arg(0))
}

fn number(limit: &Directive, option: &str) -> Result<u32, String> {
    let number = limit.option(option).unwrap_or("0").parse().ok().filter(|number| *number < MAX_LIMIT);
    number.ok_or_else(|| format!("`{option}` is no number below {MAX_LIMIT}. Correct it."))
}
