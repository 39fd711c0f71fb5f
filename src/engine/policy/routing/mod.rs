//! Which route a request belongs to: by its Envoy route's metadata, else by the first `match` that fits.

mod choice;
mod pools;
mod routed;
mod search;
mod shortlist;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use self::choice::RouteChoice;
pub(crate) use self::choice::RoutingProblem;
use self::pools::is_between_pools;
pub(crate) use self::pools::{Pool, PoolDocument};
pub use self::routed::RoutedRequest;
use self::search::RouteSearch;
pub(crate) use self::shortlist::Shortlist;
use super::route::Route;
use crate::base::{Body, Request, RouteHint};

/// The most routes from metadata that are kept compiled. Past this the cache starts afresh.
const MAX_CACHED_ROUTES: usize = 4096;
/// The longest path, without its query.
pub const MAX_PATH_BYTES: usize = 8192;

#[derive(Default)]
pub struct Router {
    /// `None` for metadata that is bad.
    from_metadata: BTreeMap<Vec<u8>, Option<Arc<Route>>>,
}

impl Router {
    /// Gives `routed` its route. `earlier` is what was chosen before its body came.
    pub fn route(&mut self, routed: &mut RoutedRequest<'_>, earlier: Option<RouteChoice>) {
        let body_names_method =
            || routed.reader.method_override(true) != routed.reader.method_override(false);
        let choice = match earlier {
            Some(choice) if !choice.hangs_on_body || !body_names_method() => choice,
            _ => self.choose(routed),
        };
        routed.set_choice(choice);
    }

    fn choose(&mut self, routed: &RoutedRequest<'_>) -> RouteChoice {
        let policy = routed.policy;
        let request = routed.request;
        let named = match request.route {
            RouteHint::None => return in_policy(routed),
            RouteHint::Config(json) => self.cached(json, || {
                let route = policy.parse_route(&String::from_utf8_lossy(json));
                route
                    .map(Arc::new)
                    .map_err(|error| format!("`config` is not a route object in a JSON string: {error}"))
            }),
            RouteHint::Name(name) => {
                let text = String::from_utf8_lossy(name);
                match policy.route(&text) {
                    Some(route) => Ok(route.clone()),
                    None => self
                        .cached(name, || Err(format!("`route` is {text:?}, which the policy does not have"))),
                }
            }
            RouteHint::Unreadable => {
                self.cached(b"", || Err("it must have a string `config` or `route`".to_owned()))
            }
        };
        match named {
            Ok(route) => {
                let by_match = by_own_match(&route, routed);
                RouteChoice { route: Some(route), other_ways: Vec::new(), ..by_match }
            }
            Err(cause) => {
                RouteChoice { trouble: Some(RoutingProblem::BadMetadata(cause)), ..in_policy(routed) }
            }
        }
    }

    fn cached(
        &mut self,
        metadata: &[u8],
        compile: impl FnOnce() -> Result<Arc<Route>, String>,
    ) -> Result<Arc<Route>, Option<String>> {
        if let Some(known) = self.from_metadata.get(metadata) {
            return known.clone().ok_or(None);
        }
        if self.from_metadata.len() >= MAX_CACHED_ROUTES {
            self.from_metadata.clear();
        }
        let compiled = compile();
        self.from_metadata.insert(metadata.to_vec(), compiled.as_ref().ok().cloned());
        compiled.map_err(Some)
    }
}

/// How a request fits this one route's `match`.
pub(crate) fn by_own_match(route: &Arc<Route>, routed: &RoutedRequest<'_>) -> RouteChoice {
    match RouteSearch::new(std::slice::from_ref(route), None, routed) {
        Ok(search) => search.for_method(routed.request.method()),
        Err(trouble) => RouteChoice::from(trouble),
    }
}

fn in_policy(routed: &RoutedRequest<'_>) -> RouteChoice {
    let policy = routed.policy;
    let request = routed.request;
    if policy.routes.is_empty() {
        return RouteChoice::default();
    }
    let search = match RouteSearch::new(&policy.routes, Some(&policy.shortlist), routed) {
        Ok(search) => search,
        Err(trouble) => return RouteChoice::from(trouble),
    };
    if is_between_pools(&policy.pools, request) {
        return RouteChoice::from(RoutingProblem::BetweenPools);
    }
    let as_sent = search.for_method(request.method());
    if !policy.routes_by_method || as_sent.trouble.is_some() {
        return as_sent;
    }
    // Without a gate that reads bodies, Envoy has no filter entry that could hold one.
    let hangs_on_body = policy.reads_body() && may_name_a_method(request) && search.has_rival_to_post();
    let choice = match routed.reader.method_override(hangs_on_body) {
        Ok(None) => Some(as_sent),
        Ok(Some(method)) => RouteChoice::of_both(routed, &as_sent, &search.for_method(method.as_bytes())),
        Err(_) => None,
    };
    RouteChoice {
        hangs_on_body,
        ..choice.unwrap_or_else(|| RouteChoice::from(RoutingProblem::AmbiguousMethod))
    }
}

/// Whether the body may have a `_method` field, and is known to be small enough to wait for.
fn may_name_a_method(request: &Request<'_>) -> bool {
    let is_at_hand = match request.body {
        Body::Pending | Body::BehindHeaders => request.headers.get("content-length").is_some(),
        Body::Whole(body) => !body.is_empty(),
        _ => false,
    };
    is_at_hand && request.method().eq_ignore_ascii_case(b"POST")
}
