//! Finds the first route whose `match` fits a request, in any reading of its path.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::sync::Arc;

use super::MAX_PATH_BYTES;
use super::choice::{RouteChoice, RoutingProblem};
use super::routed::RoutedRequest;
use super::shortlist::Shortlist;
use crate::base::path::PathReading;
use crate::base::{Body, Mode, OverBudget, host_name, path};
use crate::policy::route::Route;
use crate::request::{Candidate, Match, PathFit, Suffixes};

/// A longer path with a format suffix is no other route's own, so none is sought.
const MAX_SUFFIXED_BYTES: usize = 256;

pub struct RouteSearch<'a, 'r> {
    routes: &'r [Arc<Route>],
    routed: &'r RoutedRequest<'a>,
    readings: Vec<Candidate<'a>>,
    /// The reading that strict routes take.
    as_nginx: OnceCell<Candidate<'a>>,
    host: OnceCell<String>,
    /// The indexes of the routes that might fit, in order.
    likely: Vec<usize>,
    /// The `regex` routes that fit no reading, which no later search tries again.
    failed: RefCell<BTreeSet<usize>>,
    is_too_long_in_shadow: Cell<bool>,
}

/// The route that one reading has found, by its index.
type Found = Option<(usize, PathFit)>;

impl<'a, 'r> RouteSearch<'a, 'r> {
    pub fn new(
        routes: &'r [Arc<Route>],
        shortlist: Option<&Shortlist>,
        routed: &'r RoutedRequest<'a>,
    ) -> Result<Self, RoutingProblem> {
        let target = routed.request.target();
        let path_bytes = path::without_query(target).len();
        if path_bytes > MAX_PATH_BYTES {
            return Err(RoutingProblem::PathTooLong);
        }
        let plain = PathReading::plain(target);
        let is_plain = plain.is_some();
        let readings = match plain {
            Some(plain) => vec![plain],
            None => PathReading::all(target).ok_or(RoutingProblem::TooLongToMatch)?,
        };
        // Two readings are ordinary, as in a path that holds a URL. But a request with a body may be routed twice.
        let scans =
            if routed.request.body == Body::Whole(&[]) { readings.len().div_ceil(2) } else { readings.len() };
        let mut search = Self {
            routes,
            routed,
            readings: readings
                .into_iter()
                .map(|reading| Candidate::new(reading, path_bytes * scans))
                .collect(),
            as_nginx: OnceCell::new(),
            host: OnceCell::new(),
            likely: Vec::new(),
            failed: RefCell::default(),
            is_too_long_in_shadow: Cell::new(false),
        };
        search.likely = match shortlist {
            Some(shortlist) => search.shortlisted(shortlist, is_plain),
            None => (0..routes.len()).collect(),
        };
        Ok(search)
    }

    /// The choice for a request with `method`. A format suffix only adds gates: the request also meets those of the
    /// route that it would otherwise have.
    pub fn for_method(&self, method: &[u8]) -> RouteChoice {
        let takes_method = |matcher: &Match| matcher.takes_method(method);
        let (choice, has_suffix) = self.first_fit(Suffixes::for_method(method), takes_method);
        let is_short = path::without_query(self.routed.request.target()).len() <= MAX_SUFFIXED_BYTES;
        if !has_suffix || !is_short || choice.trouble.is_some() {
            return choice;
        }
        let (as_spelled, _) = self.first_fit(Suffixes::None, takes_method);
        let matcher = as_spelled.route.as_ref().and_then(|route| route.matcher.as_ref());
        if as_spelled.trouble.is_some() || matcher.is_some_and(Match::names_a_suffix) {
            return as_spelled;
        }
        let fallback = if choice.can_allow(self.routed) { &as_spelled } else { &choice };
        RouteChoice::of_both(self.routed, &choice, &as_spelled).unwrap_or_else(|| fallback.clone())
    }

    /// Whether the path has a route for some other method than POST, or may have.
    pub fn has_rival_to_post(&self) -> bool {
        let (rival, _) = self.first_fit(Suffixes::Any, |matcher| !matcher.takes_method(b"POST"));
        rival.route.is_some() || rival.trouble.is_some()
    }

    /// The first fit among the routes that `is_wanted` picks. Also says whether the fit needs one of `suffixes`.
    fn first_fit(&self, suffixes: Suffixes, is_wanted: impl Fn(&Match) -> bool) -> (RouteChoice, bool) {
        let Ok(found) = self.fit_each_reading(suffixes, is_wanted) else {
            return (RouteChoice::from(RoutingProblem::TooLongToMatch), false);
        };
        let mut choice =
            RouteChoice { is_too_long_in_shadow: self.is_too_long_in_shadow.get(), ..RouteChoice::default() };
        let has_dots = self.readings.iter().any(|path| path.reading.had_dot_segment);
        if has_dots && found.windows(2).any(|pair| pair[0] != pair[1]) {
            choice.trouble = Some(RoutingProblem::AmbiguousPath);
        }
        let Some((index, fit)) = found.into_iter().flatten().min_by_key(|(index, _)| *index) else {
            return (choice, false);
        };
        (
            RouteChoice { route: Some(self.routes[index].clone()), captures: fit.captures, ..choice },
            fit.has_suffix,
        )
    }

    fn fit_each_reading(
        &self,
        suffixes: Suffixes,
        is_wanted: impl Fn(&Match) -> bool,
    ) -> Result<Vec<Found>, OverBudget> {
        let mut found: Vec<Found> = vec![None; self.readings.len()];
        for &index in &self.likely {
            let route = &self.routes[index];
            let Some(matcher) = &route.matcher else { continue };
            if self.failed.borrow().contains(&index)
                || !is_wanted(matcher)
                || !matcher.takes_host(|| self.host())
            {
                continue;
            }
            let strict_fit =
                if matcher.strict { self.fit(route, matcher, self.as_nginx(), suffixes)? } else { None };
            for (path, found) in self.readings.iter().zip(&mut found).filter(|(_, found)| found.is_none()) {
                let fit = if matcher.strict {
                    strict_fit.clone()
                } else {
                    self.fit(route, matcher, path, suffixes)?
                };
                *found = fit.map(|fit| (index, fit));
            }
            if found.iter().all(Option::is_some) {
                break;
            }
            if matcher.has_regex() && found.iter().all(Option::is_none) {
                self.failed.borrow_mut().insert(index);
            }
        }
        Ok(found)
    }

    /// How `path` fits one route. A route that is not enforced refuses nothing, so past its budget it only fails to
    /// fit.
    fn fit(
        &self,
        route: &Route,
        matcher: &Match,
        path: &Candidate<'_>,
        suffixes: Suffixes,
    ) -> Result<Option<PathFit>, OverBudget> {
        match matcher.fit(path, suffixes, self.routed.reader.budget(route.mode)) {
            Err(OverBudget) if route.mode != Mode::Enforce => {
                self.is_too_long_in_shadow
                    .set(self.is_too_long_in_shadow.get() || route.mode == Mode::Shadow);
                Ok(None)
            }
            result => result,
        }
    }

    fn shortlisted(&self, shortlist: &Shortlist, is_plain: bool) -> Vec<usize> {
        let host = || self.host();
        let mut likely = Vec::new();
        for reading in self.readings.iter().map(|path| &path.reading) {
            shortlist.gather(host, &reading.segments, &mut likely);
            // A prefix does not tell a separator from a slash within a segment.
            if !is_plain && reading.segments.iter().any(|it| it.contains('/')) {
                let pieces = Vec::from_iter(reading.segments.iter().flat_map(|it| it.split('/')));
                shortlist.gather(host, &pieces, &mut likely);
            }
        }
        if !is_plain {
            shortlist.gather(host, &self.as_nginx().reading.segments, &mut likely);
        }
        likely.sort_unstable();
        likely.dedup();
        likely
    }

    fn host(&self) -> &String {
        self.host.get_or_init(|| host_name(self.routed.request.authority()))
    }

    fn as_nginx(&self) -> &Candidate<'a> {
        let target = self.routed.request.target();
        self.as_nginx
            .get_or_init(|| Candidate::new(PathReading::as_nginx(target), path::without_query(target).len()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;
    use crate::base::{Headers, Peer, Request, RouteHint};
    use crate::policy::Policy;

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
        "a.json",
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
            select(vec!["^/ab", "k$", "^/a/k", "(?i)^/A//a", "^/k/?$", "^/ab|k"])
                .prop_map(|text| ("regex", text.to_owned())),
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
                let request = Request {
                    headers,
                    peer: Peer::parse(b""),
                    route: RouteHint::None,
                    body: Body::Pending,
                    attribute: &|_| None,
                };
                let [quick, slow] = [Some(&policy.shortlist), None].map(|shortlist| {
                    let routed = RoutedRequest::new(&policy, &request);
                    let search = RouteSearch::new(&policy.routes, shortlist, &routed).ok().unwrap();
                    let choice = search.for_method(b"GET");
                    (choice.route.map(|it| it.name.0.clone()), choice.trouble.is_some())
                });
                prop_assert_eq!(quick, slow, "{}", path);
            }
        }
    }
}
