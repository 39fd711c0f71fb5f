//! Which route a request belongs to: by its Envoy route's metadata, else by the first `match` that fits.

mod shortlist;

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use self::shortlist::Shortlist;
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
            RouteHint::None => return in_policy(policy, request),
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
                let by_match = by_match(std::slice::from_ref(&route), None, request);
                Choice { route: Some(route), ..by_match }
            }
            Err(cause) => Choice { trouble: Some(Trouble::BadMetadata(cause)), ..in_policy(policy, request) },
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

fn in_policy(policy: &Policy, request: &Request<'_>) -> Choice {
    by_match(&policy.routes, Some(&policy.shortlist), request)
}

pub(crate) fn by_match(
    routes: &[Arc<Route>],
    shortlist: Option<&Shortlist>,
    request: &Request<'_>,
) -> Choice {
    if routes.is_empty() {
        return Choice::default();
    }
    let (target, method) = (request.target(), request.method());
    if target.len() > MAX_PATH_BYTES && !target[..=MAX_PATH_BYTES].contains(&b'?') {
        return Choice { trouble: Some(Trouble::PathTooLong), ..Choice::default() };
    }
    let host = LazyCell::new(|| host_name(request.authority()));
    let as_nginx = LazyCell::new(|| Candidate::from(Reading::as_nginx(target)));
    let first_fit = |path: Candidate<'_>, is_plain: bool| {
        let (segments, mut likely) = (&path.reading.segments, Vec::new());
        match shortlist {
            Some(shortlist) => {
                shortlist.gather(|| &host, segments, &mut likely);
                if !is_plain {
                    // A prefix does not tell a separator from a slash within a segment.
                    if segments.iter().any(|it| it.contains('/')) {
                        let pieces = Vec::from_iter(segments.iter().flat_map(|it| it.split('/')));
                        shortlist.gather(|| &host, &pieces, &mut likely);
                    }
                    shortlist.gather(|| &host, &as_nginx.reading.segments, &mut likely);
                }
                likely.sort_unstable();
                likely.dedup();
            }
            None => likely.extend(0..routes.len()),
        }
        likely.into_iter().find_map(|index| {
            let matcher = routes[index].matcher.as_ref().filter(|it| it.admits(|| &host, method))?;
            let captures = if matcher.strict { matcher.captures(&as_nginx) } else { matcher.captures(&path) };
            Some((index, captures?))
        })
    };
    let (earliest, ambiguous) = if let Some(plain) = Reading::plain(target) {
        (first_fit(plain.into(), true), false)
    } else {
        let readings = Reading::all(target);
        let has_dots = readings.iter().any(|reading| reading.had_dot_segment);
        let fits: Vec<_> = readings.into_iter().map(|reading| first_fit(reading.into(), false)).collect();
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;
    use crate::address::Peer;
    use crate::http::{Body, Headers};

    /// The Kelvin sign folds to `k`, and a capital `ẞ` to what would fold again.
    const WORDS: &[&str] = &[
        "a",
        "ab",
        "A",
        "k",
        "%E2%84%AA",
        "é",
        "%C3%89",
        "ẞ",
        "ß",
        "a%2Fab",
        "%2Fa",
        "k%2F",
        "a;k",
        "..",
        "",
    ];

    fn path(words: Vec<&'static str>) -> impl Strategy<Value = String> {
        prop::collection::vec(select(words), 0..4).prop_map(|words| format!("/{}", words.join("/")))
    }

    fn matcher() -> impl Strategy<Value = Value> {
        let hosts =
            select(vec![json!(null), json!(["a.test"]), json!(["A.test", "b.test"]), json!(["*.test"])]);
        let shape = prop_oneof![
            path(WORDS.into()).prop_map(|text| ("prefix", text)),
            path([WORDS, &["{x}", "a{y}"]].concat()).prop_map(|text| ("path", text)),
            select(vec!["^/ab", "k$"]).prop_map(|text| ("regex", text.to_owned())),
        ];
        (shape, hosts, any::<bool>())
            .prop_map(|((kind, text), hosts, strict)| json!({kind: text, "hosts": hosts, "strict": strict}))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_shortlist_changes_no_choice(
            matchers in prop::collection::vec(matcher(), 1..12),
            asked in prop::collection::vec((select(vec!["a.test", "B.test:80", "a.test.x"]), path(WORDS.into())), 64),
        ) {
            let parse = |routes: &[Value]| Policy::parse(&json!({"routes": routes}).to_string(), &|_| None);
            let routes = matchers.iter().enumerate().map(|(at, it)| json!({"name": format!("r{at}"), "match": it}));
            let policy = parse(&Vec::from_iter(routes.filter(|it| parse(std::slice::from_ref(it)).is_ok()))).unwrap();
            for (host, path) in asked {
                let headers = Headers(vec![(b":authority", host.as_bytes()), (b":path", path.as_bytes())]);
                let (peer, route, body) = (Peer::parse(b""), RouteHint::None, Body::Pending);
                let request = Request { headers, peer, route, body, attribute: &|_| None };
                let [quick, slow] = [Some(&policy.shortlist), None].map(|shortlist| {
                    let choice = by_match(&policy.routes, shortlist, &request);
                    (choice.route.map(|it| it.name.0.clone()), choice.trouble.is_some())
                });
                prop_assert_eq!(quick, slow, "{}", path);
            }
        }
    }
}
