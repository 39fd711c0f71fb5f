//! Which route a request belongs to: by its Envoy route's metadata, else by the first `match` that fits.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::http::{Request, RouteHint};
use crate::matcher::{Candidate, Captures, host_name};
use crate::path::Reading;
use crate::policy::{Policy, Route};

/// Routes compiled from metadata. Past this the cache starts afresh.
const MAX_CACHED_ROUTES: usize = 4096;
/// Without the query. It bounds the time that one request can spend in routes' regular expressions.
pub const MAX_PATH_BYTES: usize = 8192;

#[derive(Default)]
pub struct Choice {
    pub route: Option<Arc<Route>>,
    pub captures: Captures,
    pub trouble: Option<Trouble>,
}

pub enum Trouble {
    /// A hidden dot segment makes the route depend on how the origin reads the path.
    AmbiguousPath,
    PathTooLong,
    /// With the cause, the first time that this metadata is seen.
    BadMetadata(Option<String>),
}

#[derive(Default)]
pub struct Router {
    /// `None` for metadata that is bad.
    from_metadata: BTreeMap<Vec<u8>, Option<Arc<Route>>>,
}

impl Router {
    pub fn choose(&mut self, policy: &Policy, request: &Request<'_>) -> Choice {
        let named = match request.route {
            RouteHint::None => return by_match(&policy.routes, request),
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
                let by_match = by_match(std::slice::from_ref(&route), request);
                Choice { route: Some(route), ..by_match }
            }
            Err(cause) => {
                Choice { trouble: Some(Trouble::BadMetadata(cause)), ..by_match(&policy.routes, request) }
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

fn by_match(routes: &[Arc<Route>], request: &Request<'_>) -> Choice {
    if routes.is_empty() {
        return Choice::default();
    }
    let (target, method) = (request.target(), request.method());
    if target.len() > MAX_PATH_BYTES && !target[..=MAX_PATH_BYTES].contains(&b'?') {
        return Choice { trouble: Some(Trouble::PathTooLong), ..Choice::default() };
    }
    let host = LazyCell::new(|| host_name(request.authority()));
    let as_nginx = LazyCell::new(|| Candidate::from(Reading::as_nginx(target)));
    let first_fit = |path: Candidate<'_>| {
        routes.iter().enumerate().find_map(|(index, route)| {
            let matcher = route.matcher.as_ref().filter(|matcher| matcher.admits(|| &host, method))?;
            let captures = if matcher.strict { matcher.captures(&as_nginx) } else { matcher.captures(&path) };
            Some((index, captures?))
        })
    };
    let (earliest, ambiguous) = if let Some(plain) = Reading::plain(target) {
        (first_fit(plain.into()), false)
    } else {
        let readings = Reading::all(target);
        let has_dots = readings.iter().any(|reading| reading.had_dot_segment);
        let fits: Vec<_> = readings.into_iter().map(|reading| first_fit(reading.into())).collect();
        let ambiguous = has_dots && fits.windows(2).any(|pair| pair[0] != pair[1]);
        (fits.into_iter().flatten().min_by_key(|(index, _)| *index), ambiguous)
    };
    let (route, captures) = earliest.map(|(index, captures)| (routes[index].clone(), captures)).unzip();
    Choice {
        route,
        captures: captures.unwrap_or_default(),
        trouble: ambiguous.then_some(Trouble::AmbiguousPath),
    }
}
