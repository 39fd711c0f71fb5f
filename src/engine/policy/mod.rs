//! The policy: one strict JSON document, compiled once into what requests are checked against.

mod adaptive;
mod answers;
mod ban;
mod challenge;
mod context;
mod empty;
mod envelope;
mod gates;
mod id;
mod index;
mod limit;
mod lists;
mod outline;
mod plan;
mod refusal;
mod remember;
mod route;
mod routing;
mod rule;
mod warnings;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

pub use self::adaptive::AdaptiveMethod;
pub(crate) use self::adaptive::{Adaptive, LoadTargets};
pub use self::ban::{BanRule, LONGEST_BAN};
use self::challenge::ChallengeDocument;
pub(crate) use self::challenge::{Challenge, ChallengeTask};
use self::context::CompileContext;
pub(crate) use self::empty::TagRule;
pub use self::empty::{Empty, MAX_STREAK};
pub use self::envelope::Envelope;
pub(crate) use self::gates::AddressList;
pub use self::gates::Gates;
use self::gates::{each, unique};
pub use self::id::IdCheck;
use self::index::IndexDocuments;
pub(crate) use self::index::Indexes;
pub use self::index::{Index, TableSource};
use self::limit::LimitDocument;
pub use self::limit::{Count, LONGEST_DELAY, Limit, OnMissing};
pub use self::lists::ListSource;
use self::lists::{ListDocument, ListSources};
pub use self::outline::{MAX_OUTLINE_BYTES, Outline, OutlineError};
pub use self::plan::PlannedGate;
pub(crate) use self::plan::RoutePlan;
use self::refusal::RefusalDocument;
pub(crate) use self::refusal::{RefusalBodies, Template, Variable};
pub use self::remember::MAX_REMEMBER_MS;
pub(crate) use self::remember::{Remember, TtlControl};
pub use self::route::Route;
use self::route::RouteDocument;
pub(crate) use self::routing::{MAX_PATH_BYTES, RoutingProblem, by_own_match};
use self::routing::{Pool, PoolDocument, Shortlist};
pub use self::routing::{RouteChoice, RoutedRequest, Router};
pub(crate) use self::rule::Rule;
use self::rule::RuleDocument;
use crate::base::{
    Checked, Env, Gate, KeyHasher, List, Mode, Name, Networks, OrFalse, PolicyError, PolicyLevel, Scope,
    Secret, Signer, Span, Within, read_json, require,
};
use crate::request::{Lists, Match, Source, SourceKind};

const MAX_SECRETS: usize = 4;
/// The most site-wide bans, and the most challenges with a `url`. Each costs every request a little.
const MAX_SITE_WIDE: usize = 16;
const DEFAULT_MAX_BODY: u32 = 64 << 10;
/// The largest `max_body`: half of Envoy's default buffer, which must also hold the chunk that passes the limit.
const LARGEST_MAX_BODY: u32 = 512 << 10;

/// A nilgate policy.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Policy"))]
#[serde(deny_unknown_fields)]
struct PolicyDocument {
    /// For editors; nilgate does not read it.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    /// 1.
    version: Option<u32>,
    /// Keeps two sites on one Redis apart.
    namespace: Option<Name>,
    mode: Option<Mode>,
    /// The first signs cookies and all verify them, so that they can rotate.
    #[serde(default)]
    secrets: Vec<Secret>,
    /// Keys the hashes of client keys; `false` for none. Changing it starts every count afresh.
    key_secret: Option<OrFalse<Secret>>,
    /// Without it, each Envoy counts by itself.
    limiter: Option<LimiterDocument>,
    /// Addresses that meet no gate.
    allow: Option<Networks>,
    /// Addresses that get 403.
    deny: Option<Networks>,
    /// Lists of networks, by the names that conditions use.
    #[serde(default)]
    lists: BTreeMap<String, ListDocument>,
    #[serde(default)]
    rules: Vec<RuleDocument>,
    #[serde(default)]
    limits: Vec<LimitDocument>,
    /// What the action `challenge` asks, on routes with none of their own.
    challenge: Option<ChallengeDocument>,
    /// The site's own page or JSON body for refusals.
    refusal: Option<RefusalDocument>,
    /// Where Envoy parts the site between upstreams. A request that could be taken for either side gets 400.
    #[serde(default)]
    pools: Vec<PoolDocument>,
    #[serde(default)]
    indexes: IndexDocuments,
    /// The first whose `match` fits is used.
    #[serde(default)]
    routes: Vec<RouteDocument>,
    /// What a request gets when its Envoy route's metadata is bad.
    on_bad_route: Option<OnBadRoute>,
    /// The most bytes of a request body that `json:` and `form:` sources read; 65536 by default.
    max_body: Option<u32>,
    /// The `payload_in_metadata` of Envoy's JWT filter; "jwt_payload" or "payload" by default.
    jwt_payload: Option<List<String>>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Limiter"))]
#[serde(deny_unknown_fields, expecting = "an object")]
struct LimiterDocument {
    /// The Envoy cluster of limiters.
    cluster: String,
    token: Secret,
    /// How long a request waits for its verdict; 100ms by default.
    timeout: Option<Span>,
    on_failure: Option<OnFailure>,
    /// Whether the limiters hear of counts and addresses, for the console; true by default.
    statistics: Option<bool>,
    /// Whether clients that are far below their limits, and IDs that are known, pass with no wait; true by default.
    allowances: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    /// Each Envoy counts by itself, from what it already knows.
    Local,
    Allow,
    /// Answers 503.
    Refuse,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum OnBadRoute {
    Allow,
    Refuse,
}

pub struct Policy {
    pub namespace: Arc<str>,
    pub mode: Mode,
    pub signer: Signer,
    pub hasher: KeyHasher,
    pub limiter: Option<LimiterSettings>,
    pub gates: Gates,
    pub indexes: Indexes,
    pub list_sources: ListSources,
    /// Those of the lists that have loaded.
    pub lists: Lists,
    pub routes: Vec<Arc<Route>>,
    pub site_bans: Vec<Arc<BanRule>>,
    pub challenge: Arc<Challenge>,
    /// The challenges with a `url`, whose passes the origin grants. The top level's is last.
    pub granted: Vec<Arc<Challenge>>,
    pub refuses_bad_routes: bool,
    pub max_body: usize,
    pub jwt_payloads: Vec<String>,
    pub(crate) refusal: RefusalBodies,
    pub(crate) pools: Vec<Pool>,
    pub(crate) shortlist: Shortlist,
    pub(crate) routes_by_method: bool,
    pub(crate) routes_by_regex: bool,
    pub(crate) keeps_statistics: bool,
    /// The first tag that reaches beyond its route.
    site_tag: Option<Arc<TagRule>>,
    unrouted_plan: RoutePlan,
    plan_before_routing: RoutePlan,
    reads_body: bool,
    states_key_secret: bool,
    by_name: BTreeMap<Arc<str>, Arc<Route>>,
    text: Box<str>,
}

pub struct LimiterSettings {
    pub cluster: String,
    pub token: String,
    pub timeout_ms: u64,
    pub on_failure: OnFailure,
    pub has_allowances: bool,
}

impl Policy {
    pub fn parse(text: &str, env: Env<'_>) -> Result<Self, PolicyError> {
        let document: PolicyDocument = read_json(text)?;
        require(
            document.version.is_none_or(|version| version == 1),
            "version",
            "this nilgate reads version 1",
        )?;
        require(document.secrets.len() <= MAX_SECRETS, "secrets", format_args!("more than {MAX_SECRETS}"))?;
        let max_body = document.max_body.unwrap_or(DEFAULT_MAX_BODY);
        let body_fits = (1..=LARGEST_MAX_BODY).contains(&max_body);
        require(body_fits, "max_body", format_args!("must be from 1 to {LARGEST_MAX_BODY} bytes"))?;
        unique("routes", document.routes.iter().map(|route| &route.name))?;

        let namespace = document.namespace.map_or_else(|| "default".into(), |name| name.0);
        let mode = document.mode.unwrap_or_default();
        let has_secrets = !document.secrets.is_empty();
        let (list_sources, named_lists) = lists::compile(document.lists).within("lists")?;
        let context = CompileContext {
            namespace: &namespace,
            level: PolicyLevel::Top,
            mode,
            has_secrets,
            indexes: &Indexes::new(),
            lists: &list_sources,
            route: None,
        };
        let indexes = document.indexes.compile(context).within("indexes")?;
        let context = CompileContext { indexes: &indexes, ..context };
        let secrets = each("secrets", document.secrets, |secret| secret.reveal(env))?;
        let key_secret = match &document.key_secret {
            Some(OrFalse(Some(secret))) => secret.reveal(env).within("key_secret")?,
            _ => String::new(),
        };
        let lists = [document.allow, document.deny].map(Option::unwrap_or_default);
        let gates = Gates::compile(context, lists, document.rules, document.limits)?;
        let mut routes = Vec::new();
        for (position, route) in document.routes.into_iter().enumerate() {
            let route = route.compile(context, PolicyLevel::Route(position));
            routes.push(Arc::new(route.within(format_args!("routes[{position}]"))?));
        }
        let challenge =
            Arc::new(document.challenge.unwrap_or_default().compile(context, None).within("challenge")?);
        let challenges = routes.iter().filter_map(|route| route.challenge.as_ref()).chain([&challenge]);
        let granted: Vec<_> =
            challenges.filter(|it| matches!(it.task, ChallengeTask::Page { .. })).cloned().collect();
        let levels = routes.iter().map(|route| &route.gates).chain([&gates]);
        let site_bans: Vec<_> = levels.flat_map(Gates::site_bans).cloned().collect();
        for (count, what) in [(site_bans.len(), "site-wide bans"), (granted.len(), "challenges with a `url`")]
        {
            require(count <= MAX_SITE_WIDE, "routes", format_args!("more than {MAX_SITE_WIDE} {what}"))?;
        }
        let mut tag_rules = routes.iter().filter_map(|route| route.tag_rule());
        let site_tag =
            tag_rules.find(|rule| rule.scope == Scope::Site && rule.gate.mode != Mode::Off).cloned();
        let matchers = || routes.iter().filter_map(|route| route.matcher.as_ref());
        let mut policy = Self {
            text: text.into(),
            refusal: document.refusal.unwrap_or_default().compile().within("refusal")?,
            pools: each("pools", document.pools, PoolDocument::compile)?,
            shortlist: Shortlist::new(&routes),
            routes_by_method: matchers().any(Match::names_methods),
            routes_by_regex: matchers().any(Match::has_regex),
            reads_body: gates.reads_body() || routes.iter().any(|route| route.gates.reads_body()),
            keeps_statistics: document.limiter.as_ref().is_some_and(|it| it.statistics != Some(false)),
            site_bans,
            site_tag,
            unrouted_plan: RoutePlan::default(),
            plan_before_routing: RoutePlan::default(),
            challenge,
            granted,
            mode,
            indexes,
            list_sources,
            lists: named_lists,
            signer: Signer::new(&namespace, &secrets),
            hasher: KeyHasher::new(key_secret.as_bytes()),
            states_key_secret: document.key_secret.is_some(),
            limiter: document.limiter.map(|limiter| limiter.compile(env)).transpose().within("limiter")?,
            gates,
            by_name: routes.iter().map(|route| (route.name.0.clone(), route.clone())).collect(),
            routes,
            refuses_bad_routes: document.on_bad_route == Some(OnBadRoute::Refuse),
            max_body: max_body as usize,
            jwt_payloads: document
                .jwt_payload
                .map_or_else(|| vec!["jwt_payload".into(), "payload".into()], |names| names.0),
            namespace,
        };
        policy.unrouted_plan = RoutePlan::new(&policy, None, &[]);
        policy.plan_before_routing = policy.unrouted_plan.before_routing();
        policy.check_shared_counters()?;
        policy.check_shared_indexes()?;
        Ok(policy)
    }

    /// Reads a route that an Envoy route's metadata holds.
    pub fn parse_route(&self, text: &str) -> Result<Route, PolicyError> {
        let context = CompileContext {
            namespace: &self.namespace,
            level: PolicyLevel::Top,
            mode: self.mode,
            has_secrets: self.signer.can_sign(),
            indexes: &self.indexes,
            lists: &self.list_sources,
            route: None,
        };
        let route = read_json::<RouteDocument>(text)?.compile(context, PolicyLevel::Metadata)?;
        let is_local = route.gates.site_bans().next().is_none()
            && route.challenge.as_ref().is_none_or(|it| matches!(it.task, ChallengeTask::Work { .. }));
        let cause =
            "other routes must know of a site-wide ban or a challenge's `url`, so put this one in the policy";
        require(is_local, "", cause).map(|()| route)
    }

    /// The challenge that a request to `route` meets.
    pub fn challenge_on<'a>(&'a self, route: Option<&'a Route>) -> &'a Arc<Challenge> {
        route.and_then(|route| route.challenge.as_ref()).unwrap_or(&self.challenge)
    }

    pub fn route(&self, name: &str) -> Option<&Arc<Route>> {
        self.by_name.get(name)
    }

    /// The gates that a request to `route` meets; with `None`, one that fits no route.
    pub fn plan<'a>(&'a self, route: Option<&'a Route>) -> &'a RoutePlan {
        match route {
            Some(route) => route.plan.get_or_init(|| RoutePlan::new(self, Some(route), &[])),
            None => &self.unrouted_plan,
        }
    }

    pub(crate) fn plan_before_routing(&self) -> &RoutePlan {
        &self.plan_before_routing
    }

    /// Each gate that the policy declares, once, with its route; `None` is the top level.
    pub fn declared_gates(&self) -> impl Iterator<Item = (Option<&Route>, &PlannedGate)> {
        let top_level = self.gates.iter().map(|gate| (None, gate));
        let of_routes =
            self.routes.iter().flat_map(|route| route.gates.iter().map(|gate| (Some(&**route), gate)));
        top_level.chain(of_routes)
    }

    /// The rule that stands for the tags which reach `route`.
    fn tag_on(&self, route: Option<&Route>) -> Option<Arc<TagRule>> {
        match route {
            Some(route) if route.mode == Mode::Off || route.tag_rule().is_some() => route.tag_rule().cloned(),
            _ => self.site_tag.clone(),
        }
    }

    /// `None` if the policy has no limiter, or is off.
    pub fn active_limiter(&self) -> Option<&LimiterSettings> {
        if self.mode == Mode::Off { None } else { self.limiter.as_ref() }
    }

    /// Whether Envoy needs the second filter entry, which sees request bodies.
    pub fn reads_body(&self) -> bool {
        self.reads_body
    }

    /// The first gate that a client could get round by choosing its address.
    pub fn gate_on_address(&self) -> Option<&Gate> {
        let rests_on_address = |planned: &&PlannedGate| match planned {
            PlannedGate::List(_) | PlannedGate::Tag(_) => true,
            PlannedGate::Limit(limit) if limit.on_missing == OnMissing::Ip => true,
            _ => {
                let sources = planned.sources().into_iter().flat_map(|(_, sources)| sources);
                sources.flat_map(Source::kinds).any(SourceKind::rests_on_address)
            }
        };
        let gates = self.declared_gates().map(|(_, planned)| planned).filter(rests_on_address);
        gates.filter_map(PlannedGate::gate).find(|gate| gate.mode != Mode::Off)
    }

    /// Whether a gate that is not off reads a source of this `kind`.
    pub fn reads(&self, kind: &SourceKind) -> bool {
        let gates = self.declared_gates().map(|(_, planned)| planned);
        let in_use = gates.filter(|planned| planned.gate().is_some_and(|gate| gate.mode != Mode::Off));
        let sources = in_use.flat_map(PlannedGate::sources).flat_map(|(_, sources)| sources);
        sources.flat_map(Source::kinds).any(|read| read == kind)
    }

    /// Every limit, with its path in the document.
    pub fn limits(&self) -> impl Iterator<Item = (String, &Arc<Limit>)> {
        self.declared_gates().filter_map(|(_, gate)| match gate {
            PlannedGate::Limit(limit) => Some((limit.gate.id.path()?, limit)),
            _ => None,
        })
    }

    /// Checks the limits that share a counter. One history can serve several limits only if they all keep it in the
    /// same way.
    fn check_shared_counters(&self) -> Checked {
        let mut first_uses = BTreeMap::new();
        for (path, limit) in self.limits() {
            let shape = (limit.meter().algorithm, limit.meter().window_ms, &limit.calendar);
            let (first, first_shape) = first_uses.entry(&limit.counter.name).or_insert((path.clone(), shape));
            let cause = format_args!("is shared with {first}, which has another `algorithm` or `window`");
            require(*first_shape == shape, "counter", cause).within(path)?;
        }
        Ok(())
    }
}

impl LimiterDocument {
    fn compile(self, env: Env<'_>) -> Checked<LimiterSettings> {
        require(!self.cluster.is_empty(), "cluster", "must name an Envoy cluster")?;
        let timeout = self.timeout.unwrap_or(Span { ms: 100 });
        timeout.up_to(Span::seconds(60), "timeout")?;
        let token = self.token.reveal_token(env).within("token")?;
        let fits_a_header = token.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
        require(fits_a_header, "token", "must be printable ASCII, with no line end")?;
        let on_failure = self.on_failure.unwrap_or(OnFailure::Local);
        Ok(LimiterSettings {
            cluster: self.cluster,
            token,
            timeout_ms: timeout.ms,
            on_failure,
            has_allowances: self.allowances != Some(false),
        })
    }
}

/// The policy's JSON Schema.
#[cfg(feature = "schema")]
pub fn schema() -> serde_json::Value {
    schemars::schema_for!(PolicyDocument).into()
}
