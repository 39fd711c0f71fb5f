//! Are we under attack, is it being stopped, and are customers hurt? Each answer gives its evidence.

use std::net::IpAddr;

use nilgate_engine::base::Peer;
use serde::Serialize;

use super::Totals;

/// Fewer requests than this in a minute prove nothing.
const ENOUGH: u64 = 20;
/// Shares of requests that are stopped or suspect.
const UNUSUAL: f64 = 0.05;
const ATTACK: f64 = 0.2;
const MANY_EMPTY: f64 = 0.02;
const MANY_ERRORS: f64 = 0.05;
/// The share of stops that a few addresses, or missing IDs, must account for, to clear the rest.
const CONCENTRATED: f64 = 0.8;
/// With more than this stopped, a mistake in the policy looks just like an attack.
const NEARLY_ALL: f64 = 0.95;

/// What happened in the last minute.
#[derive(Default)]
pub struct Evidence {
    pub totals: Totals,
    /// Whether some Envoy has reported lately.
    pub is_reporting: bool,
    pub anomalies: usize,
    /// What the most refused addresses were refused, at least.
    pub most_refused: Vec<u64>,
    /// The first of those addresses.
    pub top_address: Option<IpAddr>,
    /// Stops by limits that all clients share.
    pub shared_stops: u64,
    /// Stops for an ID that cannot or does not exist, whoever asks.
    pub missing_stops: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Unknown,
    Good,
    Watch,
    Bad,
}

#[derive(Debug, Serialize)]
pub struct Statement {
    pub question: &'static str,
    pub level: Level,
    pub headline: &'static str,
    pub detail: String,
}

type Reply = (Level, &'static str, String);

impl Evidence {
    pub fn answers(&self) -> [Statement; 3] {
        let is_blind = !self.is_reporting && self.totals.requests() == 0;
        let state = |question, reply: Reply| {
            let blind = (Level::Unknown, "Not known", "No Envoy is reporting.".into());
            let (level, headline, detail) = if is_blind { blind } else { reply };
            Statement { question, level, headline, detail }
        };
        [
            state("Are we under attack?", self.attack()),
            state("Is nilgate stopping it?", self.defence()),
            state("Is it hurting customers?", self.harm()),
        ]
    }

    fn attack(&self) -> Reply {
        let totals = &self.totals;
        let all = self.totals.requests();
        let suspect = (totals.stopped() + totals.cache_only + totals.empty + totals.shadow).min(all);
        let detail = match all {
            0 => "No requests in the last minute.".into(),
            _ => format!("{} of requests in the last minute were stopped or suspect.", percent(suspect, all)),
        };
        if is_notable(suspect, all, ATTACK) {
            (Level::Bad, "Yes", detail)
        } else if self.anomalies > 0 {
            (Level::Watch, "Possibly", format!("Traffic is unlike this hour's usual. {detail}"))
        } else if is_notable(suspect, all, UNUSUAL) {
            (Level::Watch, "Possibly", detail)
        } else {
            (Level::Good, "No sign of one", detail)
        }
    }

    fn defence(&self) -> Reply {
        let Totals { passed, empty, shadow, no_verdict, timed, errors, cache_only, .. } = self.totals;
        let held = self.totals.stopped() + cache_only;
        let all = self.totals.requests();
        if is_notable(errors, timed, MANY_ERRORS) {
            let detail = format!("{} of the origin's answers are errors.", percent(errors, timed));
            (Level::Bad, "The origin is failing", detail)
        } else if shadow > held && is_notable(shadow, all, UNUSUAL) {
            let detail = format!("Gates in shadow would have stopped {} of requests.", percent(shadow, all));
            (Level::Watch, "Only in shadow", detail)
        } else if is_notable(no_verdict, all, UNUSUAL) {
            let detail =
                format!("{} of requests got no verdict, so `on_failure` applied.", percent(no_verdict, all));
            (Level::Watch, "Without the limiter", detail)
        } else if is_notable(empty, passed, MANY_EMPTY) {
            let detail =
                format!("{} of the requests that pass find nothing at the origin.", percent(empty, passed));
            (Level::Watch, if held > 0 { "Partly" } else { "No" }, detail)
        } else if held > 0 {
            (
                Level::Good,
                "Yes",
                format!("{} of requests were stopped, or kept to the cache.", percent(held, all)),
            )
        } else {
            (Level::Good, "Nothing to stop", "No gate stopped a request in the last minute.".into())
        }
    }

    fn harm(&self) -> Reply {
        let stopped = self.totals.stopped();
        let few = self.most_refused.iter().sum::<u64>();
        let addresses = match self.most_refused.len() {
            1 => "one address".into(),
            count => format!("{count} addresses"),
        };
        let to_few = format!("{} went to {addresses}", percent(few, stopped));
        let for_ids = format!("{} were for invalid or missing IDs", percent(self.missing_stops, stopped));
        let spread = match self.missing_stops {
            0 => format!("Of the refusals, {to_few}."),
            _ => format!("Of the refusals, {for_ids}, and {to_few}."),
        };
        // The two may be the same refusals, so they are not added.
        let is_explained = few.max(self.missing_stops) as f64 >= CONCENTRATED * stopped as f64;
        let private = self.top_address.filter(|&address| Peer { address, forwarded: false }.is_private());
        if is_notable(self.shared_stops, self.totals.requests(), UNUSUAL) {
            let share = percent(self.shared_stops, self.totals.requests());
            (Level::Bad, "Likely", format!("A limit that all clients share stopped {share} of requests."))
        } else if self.totals.wrongly_absent > 0 {
            (Level::Watch, "It would", "A gate in shadow would refuse IDs that the origin has.".into())
        } else if stopped == 0 {
            (Level::Good, "No sign of it", "Nobody was refused in the last minute.".into())
        } else if let Some(address) = private
            && stopped >= ENOUGH
        {
            let share = percent(self.most_refused.first().copied().unwrap_or_default(), stopped);
            let advice = "If that is a proxy, its clients all count as one: set --trusted-proxies.";
            let detail = format!("Of the refusals, {share} went to the private address {address}. {advice}");
            (Level::Watch, "Check the refusals", detail)
        } else if is_notable(stopped, self.totals.requests(), NEARLY_ALL) {
            let share = percent(self.totals.passed, self.totals.requests());
            let detail =
                format!("{share} of requests passed, so a gate may be refusing customers too. {spread}");
            (Level::Watch, "Check the refusals", detail)
        } else if is_explained || stopped < ENOUGH {
            (Level::Good, "No sign of it", spread)
        } else {
            (Level::Watch, "Check the refusals", format!("{spread} Others may be a botnet, or customers."))
        }
    }
}

fn is_notable(part: u64, whole: u64, share: f64) -> bool {
    part >= ENOUGH && part as f64 > share * whole as f64
}

fn percent(part: u64, whole: u64) -> String {
    let percent = (100.0 * part as f64 / whole.max(1) as f64).min(100.0);
    if part > 0 && percent < 10.0 { format!("{:.1}%", percent.max(0.1)) } else { format!("{percent:.0}%") }
}

#[cfg(test)]
mod tests {
    use super::*;
    use nilgate_engine::protocol::Tally;

    fn evidence(counts: &[(&str, u64)], most_refused: &[u64]) -> Evidence {
        let tally = |&(outcome, count): &(&str, u64)| Tally {
            route: "a".into(),
            gate: "b".into(),
            outcome: outcome.into(),
            count,
        };
        let totals = Totals::of(&Vec::from_iter(counts.iter().map(tally)));
        Evidence { totals, is_reporting: true, most_refused: most_refused.into(), ..Evidence::default() }
    }

    #[test]
    fn each_situation_gets_its_answers() {
        let flood = [("passed", 500), ("refused", 900)];
        for (evidence, expected) in [
            (Evidence::default(), ["Not known"; 3]),
            (evidence(&[], &[]), ["No sign of one", "Nothing to stop", "No sign of it"]),
            (evidence(&[("passed", 5), ("refused", 5)], &[1]), ["No sign of one", "Yes", "No sign of it"]),
            (evidence(&flood, &[800, 50]), ["Yes", "Yes", "No sign of it"]),
            (evidence(&flood, &[3, 3]), ["Yes", "Yes", "Check the refusals"]),
            (Evidence { missing_stops: 850, ..evidence(&flood, &[3]) }, ["Yes", "Yes", "No sign of it"]),
            (Evidence { shared_stops: 900, ..evidence(&flood, &[890]) }, ["Yes", "Yes", "Likely"]),
            (
                evidence(&[("passed", 500), ("shadow_refused", 400)], &[]),
                ["Yes", "Only in shadow", "No sign of it"],
            ),
            (evidence(&[("passed", 500), ("empty", 50)], &[]), ["Possibly", "No", "No sign of it"]),
            (
                Evidence {
                    anomalies: 1,
                    ..evidence(&[("passed", 99), ("ms_8", 99), ("origin_error", 40)], &[])
                },
                ["Possibly", "The origin is failing", "No sign of it"],
            ),
        ] {
            assert_eq!(evidence.answers().map(|it| it.headline), expected);
        }
    }

    #[test]
    fn missing_ids_do_not_clear_a_site_where_almost_nothing_passes() {
        let harm =
            |refused| Evidence { missing_stops: refused, ..evidence(&[("refused", refused)], &[1]) }.harm();
        let (_, headline, detail) = harm(200);
        assert_eq!((headline, harm(ENOUGH - 1).1), ("Check the refusals", "No sign of it"));
        assert!(detail.starts_with("0% of requests passed") && detail.contains("100% were for invalid"));
    }

    #[test]
    fn one_private_address_may_be_every_customer() {
        let harm = |address: &str, refused| {
            let counts = [("passed", 500), ("refused", refused)];
            Evidence { top_address: address.parse().ok(), ..evidence(&counts, &[refused]) }.harm()
        };
        let (_, headline, detail) = harm("10.0.0.5", 900);
        assert_eq!(headline, "Check the refusals");
        assert!(
            detail.contains("100% went to the private address 10.0.0.5")
                && detail.contains("--trusted-proxies")
        );
        assert_eq!([harm("192.0.2.1", 900).1, harm("10.0.0.5", ENOUGH - 1).1], ["No sign of it"; 2]);
    }
}
