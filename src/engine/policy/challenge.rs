//! What the action `challenge` asks of a client, and what its pass is good for.

use std::sync::Arc;

use serde::Deserialize;

use super::context::CompileContext;
use super::limit::Limit;
use crate::base::path::PathReading;
use crate::base::{
    Action, Checked, Either, Gate, GateSlot, Grouping, List, Mode, Span, between, fault, require,
};
use crate::meter::{Algorithm, MAX_ITEMS, MAX_LIMIT, Meter};
use crate::request::Source;

const DEFAULT_DIFFICULTY: u8 = 18;
/// About a minute's work for a desktop browser.
const MAX_DIFFICULTY: u8 = 28;
const HOUR: Span = Span::seconds(3600);

/// A proof of work, or with `url` the site's own check.
#[derive(Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Challenge"))]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct ChallengeDocument {
    /// Each step doubles the work; 18 by default.
    difficulty: Option<u8>,
    /// The path of the site's own page. The origin grants the pass with `x-nilgate-pass`.
    url: Option<String>,
    /// How long a pass lasts; 30m by default.
    #[serde(rename = "for")]
    lasts: Option<Span>,
    /// The requests that one pass is good for; 100 by default.
    requests: Option<u32>,
    /// The passes that one address may use in an hour; 20 by default.
    per_address: Option<u32>,
    /// The range of addresses in which a pass holds, or "any". By default it is one client's.
    address: Option<Either<AnyAddress, RangeDocument>>,
    /// What a pass is bound to besides the address and User-Agent, such as a session's cookie.
    bind: Option<List<Source>>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum AnyAddress {
    Any,
}

/// How many leading bits of the client's address must stay the same.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "AddressRange"))]
#[serde(deny_unknown_fields)]
struct RangeDocument {
    /// 32 by default.
    v4_prefix: Option<u8>,
    /// 64 by default.
    v6_prefix: Option<u8>,
}

pub struct Challenge {
    /// `None` at the top level.
    pub route: Option<Arc<str>>,
    pub cookie: String,
    pub task: ChallengeTask,
    pub lasts_ms: u64,
    /// The range that a pass is bound to; `None` if it holds at any address.
    pub address: Option<Grouping>,
    pub bind: Vec<Source>,
    /// Counts a pass's requests.
    pub budget: Arc<Limit>,
    /// Counts an address's passes.
    pub cap: Arc<Limit>,
}

pub enum ChallengeTask {
    Work { difficulty: u8 },
    Page { url: String, segments: Vec<String> },
}

impl ChallengeDocument {
    pub fn compile(self, context: CompileContext<'_>, route: Option<&Arc<str>>) -> Checked<Challenge> {
        let task = match (self.url, self.difficulty) {
            (Some(url), None) => page(url)?,
            (None, difficulty) => {
                let difficulty = difficulty.unwrap_or(DEFAULT_DIFFICULTY);
                ChallengeTask::Work { difficulty: between(difficulty, 1, MAX_DIFFICULTY, "difficulty")? }
            }
            _ => return Err(fault("difficulty", "with `url` there is no proof of work")),
        };
        let lasts = self.lasts.unwrap_or(Span::seconds(1800));
        lasts.up_to(Span::seconds(30 * 86_400), "for")?;
        let requests = between(self.requests.unwrap_or(100), 1, MAX_LIMIT, "requests")?;
        let passes = between(self.per_address.unwrap_or(20), 1, MAX_ITEMS, "per_address")?;
        let address = match self.address {
            None => Some(Grouping::CLIENT),
            Some(Either::Short(AnyAddress::Any)) => None,
            Some(Either::Long(range)) => Some(range.compile()?),
        };
        let bind = self.bind.unwrap_or_default().0;
        let cause =
            "a pass is granted on one page and used on another, so it cannot rest on a body or a capture";
        require(!bind.iter().any(Source::belongs_to_a_route), "bind", cause)?;

        let limit = |slot, name: &str, action, message: &str, meter| {
            let gate = Gate {
                action,
                message: Some(message.into()),
                ..Gate::new(context.level, slot, name, Mode::Enforce)
            };
            Limit::built_in(gate, context.namespace, format!("{}~{name}", route.map_or("", |it| it)), meter)
        };
        let cap = Meter { algorithm: Algorithm::Distinct, ..Meter::sliding_window(passes, HOUR.ms) };
        let cap = limit(
            GateSlot::Passes,
            "passes",
            Action::Refuse,
            "Your address has passed too many checks for now.",
            cap,
        );
        let budget = Meter::sliding_window(requests, lasts.ms);
        Ok(Challenge {
            cookie: route.map_or_else(|| "nilgate_pass".into(), |route| format!("nilgate_pass_{route}")),
            route: route.cloned(),
            task,
            lasts_ms: lasts.ms,
            address,
            bind,
            budget: Arc::new(limit(
                GateSlot::Pass,
                "pass",
                Action::Challenge,
                "Your pass is used up.",
                budget,
            )),
            cap: Arc::new(Limit { key: vec![Source::address()], ..cap }),
        })
    }
}

impl RangeDocument {
    fn compile(self) -> Checked<Grouping> {
        let v4_prefix = self.v4_prefix.unwrap_or(Grouping::CLIENT.v4_prefix);
        let v6_prefix = self.v6_prefix.unwrap_or(Grouping::CLIENT.v6_prefix);
        Ok(Grouping {
            v4_prefix: between(v4_prefix, 0, 32, "address.v4_prefix")?,
            v6_prefix: between(v6_prefix, 0, 128, "address.v6_prefix")?,
        })
    }
}

impl Challenge {
    /// Whether `target` is the site's own page or lies below it. Challenging those would be a loop.
    pub fn is_own_page(&self, target: &[u8]) -> bool {
        let ChallengeTask::Page { segments, .. } = &self.task else { return false };
        let is_below = |path: PathReading<'_>| path.segments.iter().take(segments.len()).eq(segments);
        PathReading::plain(target).is_some_and(is_below)
    }
}

fn page(url: String) -> Checked<ChallengeTask> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/-_.~?=&".contains(&byte);
    let is_path = url.starts_with('/') && !url.starts_with("//") && url.bytes().all(is_plain);
    match PathReading::plain(url.as_bytes()).filter(|path| is_path && !path.segments.is_empty()) {
        Some(path) => {
            let segments = path.segments.into_iter().map(String::from).collect();
            Ok(ChallengeTask::Page { url, segments })
        }
        None => Err(fault("url", "must be the plain path of a page on this site, such as \"/captcha\"")),
    }
}
