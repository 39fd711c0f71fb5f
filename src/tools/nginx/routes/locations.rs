//! A server's tree of locations, and an order of routes in which the first that fits is nginx's choice.
//!
//! In each block nginx takes an exact location; else it enters the longest prefix, and looks there first. If that
//! finds only prefixes it tries the block's own regular expressions, unless the prefix has `^~`.

use std::rc::Rc;

use anyhow::ensure;

use super::{Catalog, Directive, Hosts, LocationGates, MAX_ROUTES, Paths, Regex, Route, Scope};

pub struct Location<'a> {
    pub scope: Scope<'a>,
    pub selector: Selector,
    pub guard: LocationGates<'a>,
    /// What clients meet in place of `guard`, where nginx refuses them all.
    pub closed: Option<LocationGates<'a>>,
    pub inner: Vec<Rc<Location<'a>>>,
}

pub enum Selector {
    Exact(String),
    Prefix { text: String, stops_regexes: bool },
    Regex(Rc<Regex>),
    Named,
}

/// The routes of one block.
#[derive(Default)]
struct Order<'a> {
    /// The routes that come before the regular expressions of the enclosing blocks.
    early: Vec<Route<'a>>,
    /// The routes that come after them.
    late: Vec<Route<'a>>,
}

impl<'a> Location<'a> {
    pub fn of_server(scope: Scope<'a>, catalog: &mut Catalog<'a>) -> anyhow::Result<Rc<Self>> {
        let mut rewritten = Vec::new();
        for directive in &scope.block.block {
            // A redirect under a condition, as to HTTPS, is reported with its `if`.
            let counts =
                |step: &&Directive| step.name == "rewrite" && !(directive.name == "if" && step.is_redirect());
            rewritten.extend(directive.steps().iter().filter(counts).map(Paths::rewritten_by));
        }
        Self::read(scope, &rewritten, catalog)
    }

    /// Reads a block and the locations in it. `rewritten` has the paths that the server may send elsewhere before
    /// it chooses a location.
    fn read(scope: Scope<'a>, rewritten: &[Paths], catalog: &mut Catalog<'a>) -> anyhow::Result<Rc<Self>> {
        let selector = Selector::of(scope.block);
        let guard = catalog.guard(&scope)?;
        let mut closed = catalog.closed(&scope);
        if closed.is_some() && selector.paths().is_none_or(|own| rewritten.iter().any(|it| it.overlaps(&own)))
        {
            closed = None;
        }
        let blocks = scope.block.all("location");
        let inner = blocks.map(|block| Self::read(scope.enter(block), rewritten, catalog));
        let inner = inner.collect::<anyhow::Result<_>>()?;
        Ok(Rc::new(Self { selector, scope, guard, closed, inner }))
    }

    /// This location and all those inside it.
    pub fn tree(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.inner.iter().flat_map(|it| it.tree())).collect()
    }

    /// Whether only nginx's own redirects lead here.
    pub fn is_internal(&self) -> bool {
        matches!(self.selector, Selector::Named) || !self.scope.all("internal").is_empty()
    }

    pub fn denies_all(&self) -> bool {
        self.scope.all("allow").first().is_some_and(|rule| rule.name == "deny" && rule.arg(0) == "all")
    }

    /// Whether clients reach it, and nothing in it answers them or hands them on.
    pub fn serves_only_files(&self) -> bool {
        let hands_on = |it: &Directive| match &*it.name {
            "try_files" => !it.last_arg().starts_with('='),
            name => it.is_pass() || ["rewrite", "deny"].contains(&name),
        };
        !self.is_internal()
            && self.scope.answer().is_none()
            && !self.scope.block.block.iter().flat_map(Directive::steps).any(hands_on)
    }

    /// The routes of a server, in order. The last one takes every path.
    pub fn routes(self: &Rc<Self>) -> anyhow::Result<Vec<Route<'a>>> {
        self.check_count(self.tree().len())?;
        let Order { early, late } = self.order(&Paths::all(), &[])?;
        Ok([self.exact_routes(), early, late].concat())
    }

    fn exact_routes(&self) -> Vec<Route<'a>> {
        let own = self.inner.iter().filter_map(|inner| match &inner.selector {
            Selector::Exact(path) => Some(inner.route(Paths::all().and(&Paths::Exact(path.clone()))?)),
            _ => None,
        });
        let prefixes = self.prefixes();
        let mut routes: Vec<_> = own.collect();
        for (_, _, inner) in &prefixes {
            routes.extend(inner.exact_routes().into_iter().filter(|route| {
                let longest = prefixes.iter().rfind(|(paths, ..)| paths.covers(&route.paths));
                longest.is_some_and(|(.., longest)| Rc::ptr_eq(longest, inner))
            }));
        }
        routes
    }

    /// The routes of this block within `paths`, without the exact ones. `outer` has the routes for the regular
    /// expressions that nginx goes back to if this block has only prefixes.
    fn order(self: &Rc<Self>, paths: &Paths, outer: &[Route<'a>]) -> anyhow::Result<Order<'a>> {
        let own = self.regex_routes(paths);
        let own_then_outer = [&own, outer].concat();
        // Shortest first, as each depends on those that it extends.
        let mut orders: Vec<(Paths, Order<'a>)> = Vec::new();
        let mut count = own.len();
        for (prefix, stops_regexes, inner) in self.prefixes() {
            let Some(prefix) = paths.and(&prefix) else { continue };
            let tried = if stops_regexes { outer } else { &own_then_outer };
            let mut order = inner.order(&prefix, tried)?;
            // A sealed prefix settles its requests here, so that they reach no route that nginx would not try.
            let is_sealed = (stops_regexes && !own.is_empty())
                || orders.iter().any(|(shorter, order)| !order.early.is_empty() && shorter.covers(&prefix));
            if is_sealed {
                let narrowed = tried.iter().filter_map(|it| Some(it.location.route(it.paths.and(&prefix)?)));
                order.early.extend(narrowed.chain(order.late.drain(..)));
            }
            count += order.early.len() + order.late.len();
            self.check_count(count)?;
            orders.push((prefix, order));
        }
        let mut whole = Order::default();
        for (_, order) in orders.into_iter().rev() {
            whole.early.extend(order.early);
            whole.late.extend(order.late);
        }
        whole.early.extend(own);
        whole.late.push(self.route(paths.clone()));
        Ok(whole)
    }

    /// The routes of the locations with regular expressions. Inside one, nginx looks only at further ones.
    fn regex_routes(&self, paths: &Paths) -> Vec<Route<'a>> {
        let mut routes = Vec::new();
        for inner in &self.inner {
            if let Selector::Regex(regex) = &inner.selector
                && let Some(paths) = paths.and(&Paths::Under(String::new(), vec![regex.clone()]))
            {
                routes.append(&mut inner.regex_routes(&paths));
                routes.push(inner.route(paths));
            }
        }
        routes
    }

    /// The prefix locations, each with whether it has `^~`. Shortest first, and last written first among equals.
    fn prefixes<'s>(&'s self) -> Vec<(Paths, bool, &'s Rc<Self>)> {
        let prefix = |inner: &'s Rc<Self>| match &inner.selector {
            Selector::Prefix { text, stops_regexes } => Some((text, *stops_regexes, inner)),
            _ => None,
        };
        let mut prefixes: Vec<_> = self.inner.iter().rev().filter_map(prefix).collect();
        prefixes.sort_by_key(|(text, ..)| text.len());
        prefixes
            .into_iter()
            .map(|(text, stops, inner)| (Paths::Under(text.clone(), Vec::new()), stops, inner))
            .collect()
    }

    fn route(self: &Rc<Self>, paths: Paths) -> Route<'a> {
        Route { hosts: Hosts::Any, paths, location: self.clone() }
    }

    fn check_count(&self, routes: usize) -> anyhow::Result<()> {
        let place = self.scope.block.place();
        ensure!(
            routes <= MAX_ROUTES,
            "{place}: the locations of this block need more than {MAX_ROUTES} routes"
        );
        Ok(())
    }
}

impl Selector {
    /// All the paths that it could take, if no other location did.
    fn paths(&self) -> Option<Paths> {
        match self {
            Self::Exact(path) => Some(Paths::Exact(path.clone())),
            Self::Prefix { text, .. } => Some(Paths::Under(text.clone(), Vec::new())),
            Self::Regex(regex) => Some(Paths::Under(String::new(), vec![regex.clone()])),
            Self::Named => None,
        }
    }

    fn of(block: &Directive) -> Self {
        if block.name != "location" {
            return Self::Prefix { text: "/".to_owned(), stops_regexes: false };
        }
        // The modifier may stand apart from the path, or not.
        let joined = ["=", "^~", "~*", "~"].iter().find_map(|it| Some((*it, block.arg(0).strip_prefix(it)?)));
        let (modifier, text) = match &*block.args {
            [modifier, text] => (modifier.as_str(), text.as_str()),
            _ => joined.unwrap_or(("", block.arg(0))),
        };
        match modifier {
            "=" => Self::Exact(text.to_owned()),
            "~" | "~*" => Self::Regex(Regex::from_pcre(text, modifier == "~*").into()),
            "" if text.starts_with('@') => Self::Named,
            _ => Self::Prefix { text: text.to_owned(), stops_regexes: modifier == "^~" },
        }
    }
}
