//! Finds where nginx moves a request to another location, or answers it early, so that it meets other gates.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::locations::{Location, Selector};
use super::{Catalog, Directive, Paths, Report, Route};
use crate::nginx::gates::GateKind;

/// Follows the internal redirects of one server.
pub struct Redirects<'r, 'a> {
    server: &'r Location<'a>,
    /// Every route that a request can reach, in order.
    routes: &'r [Route<'a>],
    /// The locations that each URI leads to. They are cached, as every location inherits the same error pages.
    targets: HashMap<String, Rc<[&'r Location<'a>]>>,
    catalog: &'r Catalog<'a>,
    report: &'r Report,
}

impl<'r, 'a> Redirects<'r, 'a> {
    pub fn list(
        server: &'r Location<'a>,
        routes: &'r [Route<'a>],
        catalog: &'r Catalog<'a>,
        report: &'r Report,
    ) {
        let locations = server.tree();
        let mut redirects = Self { server, routes, targets: HashMap::new(), catalog, report };
        for location in &locations {
            redirects.refusals(location);
        }
        if locations.iter().any(|location| !location.guard.gates.is_empty()) {
            let reached: HashSet<_> = routes.iter().map(|route| route.location.scope.block.id).collect();
            for location in locations {
                redirects.scripts(location);
                if reached.contains(&location.scope.block.id) || location.is_internal() {
                    redirects.second_passes(location);
                }
            }
        }
    }

    /// Reports each rewrite to a location that refuses. That is an access rule, even in a server with no gates.
    fn refusals(&mut self, location: &Location<'a>) {
        if location.scope.answer().is_some() {
            return;
        }
        for directive in &location.scope.block.block {
            for rewrite in directive.steps().iter().filter(|step| step.name == "rewrite") {
                // A path with a variable may lead anywhere.
                let is_fixed = rewrite.arg(1).split('?').next().is_some_and(|path| !path.contains('$'));
                if !is_fixed || !self.moves(location, rewrite) {
                    continue;
                }
                let targets = self.targets(rewrite.arg(1));
                if let Some(target) =
                    targets.iter().find(|it| it.scope.answer().is_some_and(Directive::is_refusal))
                {
                    let block = target.scope.block;
                    let cause =
                        format!("This sends requests to `{block}` ({}), which refuses them.", block.place());
                    self.report.gap(directive, cause + " Write it as a rule, or keep it in the origin.");
                }
            }
        }
    }

    fn scripts(&mut self, location: &'r Location<'a>) {
        if location.scope.answer().is_some() {
            return;
        }
        for directive in &location.scope.block.block {
            self.early_answer(location, directive);
            for rewrite in directive.steps().iter().filter(|step| step.name == "rewrite") {
                self.rewrite(location, rewrite);
            }
        }
    }

    fn second_passes(&mut self, location: &Location<'a>) {
        let block = location.scope.block;
        let pages = if location.is_internal() { &[] } else { location.scope.all("error_page") };
        let pages = pages.iter().copied();
        if let Some(answer) = location.scope.answer() {
            // `return 418` with an `error_page` is the usual way to jump to a named location.
            for page in pages.filter(|page| page.has(answer.arg(0)) && page.last_arg().starts_with('@')) {
                self.second_pass(location, page, page.last_arg());
            }
            return;
        }
        for directive in block.all("try_files").chain(pages) {
            self.second_pass(location, directive, directive.last_arg());
        }
        if let Selector::Prefix { text, .. } = &location.selector
            && !block.block.iter().any(Directive::is_pass)
        {
            for index in location.scope.all("index") {
                for name in &index.args {
                    self.second_pass(location, index, &format!("{}/{name}", text.trim_end_matches('/')));
                }
            }
        }
    }

    fn early_answer(&self, location: &Location<'a>, directive: &Directive) {
        // An `if` that refuses is reported by `answers`, wherever it stands.
        if directive.name == "if"
            && directive.block.iter().any(|step| step.is_answer() && !step.is_refusal())
            && (self.is_server(location) || !location.guard.gates.is_empty())
        {
            let advice = "To leave them out, give the gates a `when`.";
            let cause = "nginx answers these requests before any limit or access rule; they now meet both.";
            self.report.gap(directive, format!("{cause} {advice}"));
        }
    }

    /// Reports a rewrite to a location with other gates. A rewrite runs before the gates, so the request meets only
    /// those of its new location.
    fn rewrite(&mut self, location: &'r Location<'a>, rewrite: &Directive) {
        if !self.moves(location, rewrite) {
            return;
        }
        let sources = if self.is_server(location) {
            self.locations_for(&Paths::rewritten_by(rewrite))
        } else {
            vec![location]
        };
        let differs = |target: &&Location<'_>| sources.iter().any(|it| it.guard.gates != target.guard.gates);
        if let Some(target) = self.targets(rewrite.arg(1)).iter().copied().find(differs) {
            self.report_other_gates(rewrite, target);
        }
    }

    /// Reports an internal redirect that brings a request to new gates. The request has met its first location's
    /// gates, and nginx applies each kind of limit only once.
    fn second_pass(&mut self, location: &Location<'a>, directive: &Directive, target: &str) {
        let met = &location.guard.gates;
        let targets = self.targets(target);
        let is_new = |gate: &usize| match self.catalog.get(*gate).kind {
            GateKind::Access => !met.contains(gate),
            kind => met.iter().all(|it| self.catalog.get(*it).kind != kind),
        };
        if let Some(target) = targets.iter().find(|it| it.guard.gates.iter().any(is_new)) {
            self.report_other_gates(directive, target);
        }
    }

    fn targets(&mut self, uri: &str) -> Rc<[&'r Location<'a>]> {
        if !self.targets.contains_key(uri) {
            let path = uri.split('?').next().unwrap_or_default().trim_end_matches("$is_args$args");
            let targets = if uri.starts_with('@') {
                self.server.inner.iter().filter(|it| it.scope.block.arg(0) == uri).map(|it| &**it).collect()
            } else if let Some((start, _)) = path.split_once('$') {
                self.locations_for(&Paths::Under(start.to_owned(), Vec::new()))
            } else {
                self.locations_for(&Paths::Exact(path.to_owned()))
            };
            self.targets.insert(uri.to_owned(), targets.into());
        }
        self.targets[uri].clone()
    }

    /// The locations that may get some of these paths. Of those with the same gates, only the first is listed.
    fn locations_for(&self, paths: &Paths) -> Vec<&'r Location<'a>> {
        let mut locations = Vec::new();
        let mut seen = HashSet::new();
        for route in self.routes.iter().filter(|route| route.paths.overlaps(paths)) {
            if seen.insert(&route.location.guard.gates) {
                locations.push(&*route.location);
            }
            if route.paths.covers(paths) {
                break;
            }
        }
        locations
    }

    /// Whether nginx chooses a location again after `rewrite`.
    fn moves(&self, location: &Location<'a>, rewrite: &Directive) -> bool {
        !rewrite.is_redirect() && (rewrite.arg(2) != "break" || self.is_server(location))
    }

    fn is_server(&self, location: &Location<'a>) -> bool {
        std::ptr::eq(location, self.server)
    }

    fn report_other_gates(&self, directive: &Directive, target: &Location<'_>) {
        let block = target.scope.block;
        let cause = format!("Requests may go on to `{block}` ({}), which has other gates.", block.place());
        let advice = "A policy sees only the path that the client sent: give that path's route the gates that it needs.";
        self.report.gap(directive, format!("{cause} {advice}"));
    }
}
