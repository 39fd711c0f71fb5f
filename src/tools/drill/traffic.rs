//! Sends the drill's requests at a steady rate, whatever becomes of them, and reads each answer.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::http::header::{COOKIE, SET_COOKIE};
use axum::http::{HeaderMap, HeaderValue, Response};
use bytes::Bytes;
use nilgate_engine::base::{Headers, Response as OriginResponse};
use nilgate_engine::policy::Route;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::client::SiteClient;
use super::ids::{Guess, Ids};
use super::report::{Answer, Outcome, Phase, Report, Tally, TrafficKind};

/// Enough for the guesses that wait for a round.
const MAX_IN_FLIGHT: usize = 4096;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// The share of each kind. A quarter is real, and half of those go to the baseline if there is one.
const MIX: [TrafficKind; 16] = {
    use TrafficKind::*;
    [
        Real,
        InRange,
        NearReal,
        InRange,
        Real,
        Repeated,
        InRange,
        Today,
        Real,
        OutOfRange,
        InRange,
        OneAddress,
        Real,
        NearReal,
        InRange,
        KeepsCookies,
    ]
};
const REPEATED_IDS: usize = 8;

pub struct Drill {
    pub target: SiteClient,
    pub baseline: Option<SiteClient>,
    pub route: Arc<Route>,
    pub path: String,
    pub rate: u32,
    pub duration: Duration,
}

/// What the attackers who do not change keep.
struct Attackers {
    repeated: Vec<String>,
    address: String,
    cookie: Option<HeaderValue>,
}

impl Drill {
    pub async fn run(self: Arc<Self>, ids: Ids) -> anyhow::Result<Report> {
        let first = self.path_of(ids.real());
        for client in [Some(&self.target), self.baseline.as_ref()].into_iter().flatten() {
            client
                .get(&first, forwarded_for(&customer()))
                .await
                .with_context(|| format!("cannot reach {}", client.site))?;
        }
        let repeated = (0..REPEATED_IDS)
            .filter_map(|_| ids.guess(Guess::Today).or_else(|| ids.guess(Guess::BeforeToday)));
        let mut attackers = Attackers { repeated: repeated.collect(), address: stranger(), cookie: None };
        let start = Instant::now();
        let attack = self.duration / 6..self.duration * 5 / 6;
        let mut tally = Tally::default();
        let mut flights = JoinSet::<(Outcome, Option<HeaderValue>)>::new();
        let turns = (0..).map(|turn| (turn, Duration::from_secs(1) * turn / self.rate));
        for (turn, at) in turns.take_while(|(_, at)| *at < self.duration) {
            sleep_until(start + at).await;
            while let Some(landed) = flights.try_join_next() {
                let (outcome, cookie) = landed?;
                attackers.cookie = cookie.or(attackers.cookie);
                tally.add(outcome);
            }
            let phase = match at.checked_sub(attack.end) {
                Some(since) => Phase::After(since),
                None if attack.contains(&at) => Phase::Attack,
                None => Phase::Before,
            };
            let kind = match MIX[turn as usize % MIX.len()] {
                TrafficKind::Real if turn % 8 == 4 && self.baseline.is_some() => TrafficKind::Baseline,
                TrafficKind::Real => TrafficKind::Real,
                _ if phase != Phase::Attack => continue,
                kind => kind,
            };
            let Some((id, headers)) = attackers.request(kind, &ids) else { continue };
            let kind =
                if kind == TrafficKind::Real && ids.is_todays(&id) { TrafficKind::RealToday } else { kind };
            if flights.len() < MAX_IN_FLIGHT {
                flights.spawn(self.clone().send(kind, phase, id, headers));
            } else {
                tally.unsent += 1;
            }
        }
        flights.join_all().await.into_iter().for_each(|(outcome, _)| tally.add(outcome));
        Ok(tally.report())
    }

    async fn send(
        self: Arc<Self>,
        kind: TrafficKind,
        phase: Phase,
        id: String,
        headers: HeaderMap,
    ) -> (Outcome, Option<HeaderValue>) {
        let client = match &self.baseline {
            Some(baseline) if kind == TrafficKind::Baseline => baseline,
            _ => &self.target,
        };
        let began = Instant::now();
        let response = client.get(&self.path_of(&id), headers).await.ok();
        let took = began.elapsed();
        let answer = response.as_ref().map_or(Answer::Failed, |it| self.judge(it));
        let cookie = match &response {
            Some(response) if kind == TrafficKind::KeepsCookies => own_cookie(response),
            _ => None,
        };
        (Outcome { kind, phase, answer, took }, cookie)
    }

    fn path_of(&self, id: &str) -> String {
        self.path.replace("{id}", &utf8_percent_encode(id, ESCAPED).to_string())
    }

    fn judge(&self, response: &Response<Bytes>) -> Answer {
        let status = response.status();
        let body = response.body();
        if let Some(reason) = response.headers().get("x-nilgate-reason") {
            let named = serde_json::from_slice::<Value>(body)
                .ok()
                .and_then(|it| Some(it["gate"].as_str()?.to_owned()));
            let gate = named.unwrap_or_else(|| String::from_utf8_lossy(reason.as_bytes()).into_owned());
            return Answer::Stopped(format!("{:.64}", gate.escape_debug().to_string()));
        }
        let headers =
            response.headers().iter().map(|(name, value)| (name.as_str().as_bytes(), value.as_bytes()));
        let headers = Headers(headers.chain([(&b":status"[..], status.as_str().as_bytes())]).collect());
        let seen = OriginResponse { headers, from_origin: true, has_body: true };
        let is_empty = match &self.route.empty {
            Some(empty) => empty.fits_headers(&seen) || empty.fits_body(body),
            None => status == 404,
        };
        if is_empty {
            Answer::Empty
        } else if status.as_u16() < 400 {
            Answer::Found
        } else {
            Answer::Failed
        }
    }
}

impl Attackers {
    fn request(&self, kind: TrafficKind, ids: &Ids) -> Option<(String, HeaderMap)> {
        // These two are for the tag, which sees only what the index lets by.
        let elusive = || ids.guess(Guess::Today).or_else(|| ids.guess(Guess::BeforeToday));
        let (id, address) = match kind {
            TrafficKind::Real | TrafficKind::RealToday | TrafficKind::Baseline => {
                (ids.popular().to_owned(), customer())
            }
            TrafficKind::OutOfRange => (ids.guess(Guess::OutOfRange)?, stranger()),
            TrafficKind::InRange => (ids.guess(Guess::BeforeToday)?, stranger()),
            TrafficKind::NearReal => (ids.guess(Guess::Neighbour)?, stranger()),
            TrafficKind::Today => (ids.guess(Guess::Today)?, stranger()),
            TrafficKind::Repeated => (fastrand::choice(&self.repeated)?.clone(), stranger()),
            TrafficKind::OneAddress => (elusive()?, self.address.clone()),
            TrafficKind::KeepsCookies => (elusive()?, stranger()),
        };
        let mut headers = forwarded_for(&address);
        if kind == TrafficKind::KeepsCookies
            && let Some(cookie) = &self.cookie
        {
            headers.insert(COOKIE, cookie.clone());
        }
        Some((id, headers))
    }
}

/// The cookie that nilgate set, if any.
fn own_cookie(response: &Response<Bytes>) -> Option<HeaderValue> {
    let headers = response.headers().get_all(SET_COOKIE);
    let mut pairs = headers.iter().filter_map(|header| header.to_str().ok()?.split(';').next());
    pairs.find(|pair| pair.starts_with("nilgate="))?.parse().ok()
}

fn forwarded_for(address: &str) -> HeaderMap {
    HeaderMap::from_iter("x-forwarded-for".parse().ok().zip(address.parse().ok()))
}

/// An address in the range for benchmarks, so that no real customer is tagged.
fn customer() -> String {
    Ipv4Addr::new(198, fastrand::u8(18..20), fastrand::u8(..), fastrand::u8(..)).to_string()
}

/// One of the four billion subscribers in the range for documentation.
fn stranger() -> String {
    Ipv6Addr::new(0x2001, 0xdb8, fastrand::u16(..), fastrand::u16(..), 0, 0, 0, 1).to_string()
}
