//! Takes one request, from a client with no history, through a policy gate by gate.

mod curl;
mod explanation;
mod text;

use std::net::IpAddr;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use nilgate_engine::base::{Body, Headers, Peer, Request, RouteHint, Time};
use nilgate_engine::edge::Step;
use nilgate_limiter::now_ms;

use self::curl::Curl;
pub use self::explanation::Explanation;
pub use self::text::render;
use crate::geoip::GeoIp;
use crate::offline::{Memory, Surroundings, load, start};

#[derive(clap::Args)]
pub struct ExplainOptions {
    /// The policy, in JSON or YAML
    #[arg(long, value_name = "FILE", env = "NILGATE_POLICY")]
    policy: PathBuf,
    #[command(flatten)]
    curl: Curl,
    /// The client's address
    #[arg(long, value_name = "ADDRESS", default_value = "198.51.100.1")]
    ip: IpAddr,
    /// When it is sent, such as 2026-01-15T09:30:00Z; now by default
    #[arg(long, value_name = "TIME", value_parser = |text: &str| text.parse::<Timestamp>().map_err(|it| it.to_string()))]
    at: Option<Timestamp>,
    /// A claim that Envoy's JWT filter has verified; repeats
    #[arg(long, value_name = "NAME=VALUE", value_parser = claim)]
    claim: Vec<(String, String)>,
    #[command(flatten)]
    geoip: GeoIp,
    /// The TLS fingerprint
    #[arg(long, value_name = "FINGERPRINT")]
    ja4: Option<String>,
    /// The route that Envoy's route metadata names
    #[arg(long, value_name = "NAME")]
    route: Option<String>,
}

pub fn explain(options: &ExplainOptions) -> anyhow::Result<Explanation> {
    let file = load(&options.policy)?;
    options.geoip.check_policy(&file.policy)?;
    let surroundings = Surroundings::load(&file, &options.policy, &options.geoip)?;
    let address = options.ip.to_canonical();
    let memory = Rc::new(Memory::default());
    if let Some(name) = &options.route {
        ensure!(file.policy.route(name).is_some(), "the policy has no route {name:?}");
    }
    let now_ms = options.at.map_or(Ok(now_ms() / 1000 * 1000), |at| at.as_millisecond().try_into());
    let now_ms: u64 = now_ms.ok().context("--at must be from 1970 on")?;
    let message = options.curl.message()?;
    let mut headers =
        Headers(message.headers.iter().map(|(name, value)| (name.as_bytes(), &value[..])).collect());
    headers.remove_reserved().for_each(drop);
    let is_too_large = message.body.len() > file.policy.max_body;
    let request = Request {
        headers,
        peer: Peer { address, forwarded: false },
        route: options.route.as_ref().map_or(RouteHint::None, |name| RouteHint::Name(name.as_bytes())),
        body: if is_too_large { Body::TooLarge } else { Body::Whole(&message.body) },
        attribute: &|path| {
            options.attribute(path).map(Vec::from).or_else(|| surroundings.attribute(address, path))
        },
    };

    let mut edge = start(&file, &surroundings, &memory)?;
    let (Step::Decided(decision), trace) = edge.explain(1, &request, Time::from_ms(now_ms)) else {
        bail!("the request waits, though nothing came before it");
    };
    Ok(Explanation::new(&request, now_ms, &trace, &file.document()?, decision))
}

impl ExplainOptions {
    /// What Envoy's other filters would have left for nilgate.
    fn attribute(&self, path: &[&str]) -> Option<&str> {
        match path {
            ["filter_state", "nilgate.ja4"] => self.ja4.as_deref(),
            ["metadata", .., name] => self.claim.iter().find(|it| it.0 == *name).map(|(_, value)| &**value),
            _ => None,
        }
    }
}

fn claim(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write NAME=VALUE")
}
