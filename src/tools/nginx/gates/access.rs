//! `allow`, `deny`, `limit_except`, `internal` and a `return` that refuses, as one rule.
//!
//! The rule always refuses and never allows, because a policy's `allow` would skip the limits too.

use ipnet::{Ipv4Net, Ipv6Net};
use serde_json::json;

use super::{Catalog, Directive, GateKind, LocationGates, Refusal, Scope};
use crate::nginx::keys::networks::{self, network};
use crate::nginx::keys::{Condition, Source};

impl<'a> Catalog<'a> {
    /// Adds the access rule of `scope` to `guard`, if it has one.
    pub(super) fn access(&mut self, scope: &Scope<'a>, guard: &mut LocationGates<'a>) {
        let exception = scope.block.all("limit_except").next().map(|block| scope.enter(block));
        let own = self.rules(scope);
        let excepted = exception.as_ref().map_or(own, |scope| self.rules(scope));
        if own.is_empty() && excepted.is_empty() {
            return;
        }
        let refusal = Refusal::with_status(403, scope, self.report);
        let directive_ids =
            [own.first().map_or(0, |it| it.id), exception.as_ref().map_or(0, |it| it.block.id)];
        let cache_key = (directive_ids, refusal);
        if !self.cache.contains_key(&cache_key) {
            let mut places = Vec::new();
            if let Some(when) = self.denies_by_method(own, excepted, exception.as_ref())
                && when != Condition::NEVER
            {
                places.push(self.rule("access", when, refusal));
            }
            self.cache.insert(cache_key, places);
        }
        let places = &self.cache[&cache_key];
        guard.gates.extend(places);
        for rules in [own, excepted].into_iter().filter(|rules| !rules.is_empty()) {
            let what = match (places.len(), rules.len()) {
                (0, _) => "nothing, as nobody is denied".to_owned(),
                (_, 1) => "an access rule".to_owned(),
                (_, lines) => {
                    format!("an access rule, from the {lines} `allow` and `deny` lines of its block")
                }
            };
            guard.origins.push((rules[0], what));
        }
    }

    /// The one rule of a location that refuses every client. `None` if it does not, or a page may serve them.
    pub fn closed(&mut self, scope: &Scope<'a>) -> Option<LocationGates<'a>> {
        let refuser = scope.refuser()?;
        let refusal = Refusal::of_refuser(refuser, scope)?;
        let rule = self.rule(&refuser.name, Condition::ALWAYS, refusal);
        Some(LocationGates {
            gates: [rule].into(),
            origins: vec![(refuser, "a rule that refuses everybody".to_owned())],
        })
    }

    /// The `allow` and `deny` lines in force. Empty if another check may overrule them.
    fn rules<'s>(&self, scope: &'s Scope<'a>) -> &'s [&'a Directive] {
        let rules = scope.all("allow");
        let needs_one = scope.value("satisfy").is_some_and(|it| it.eq_ignore_ascii_case("any"));
        match (rules.first(), scope.other_check()) {
            (Some(first), Some(check)) if needs_one => {
                let cause =
                    format!("Under `satisfy any`, `{}` may admit those whom these rules deny.", check.name);
                self.report.gap(first, cause + " Keep both checks in the origin.");
                &[]
            }
            _ => rules,
        }
    }

    /// The condition under which a location denies a request. `own` are its rules, and `excepted` those for the
    /// methods that its `limit_except` does not list.
    fn denies_by_method(
        &self,
        own: &[&Directive],
        excepted: &[&Directive],
        exception: Option<&Scope<'_>>,
    ) -> Option<Condition> {
        // Both lists are read before either can fail, so that the faults of both are reported.
        let own = self.denies(own);
        let excepted = self.denies(excepted)?;
        let own = own?;
        match exception {
            Some(exception) if own != excepted => {
                let listed = lists_method(exception.block);
                Some(Condition::any([
                    Condition::all([listed.clone(), own]),
                    Condition::all([!listed, excepted]),
                ]))
            }
            _ => Some(own),
        }
    }

    /// The condition under which `rules` deny a request. `None` if an `allow` cannot be read, because the other
    /// rules would then shut out the clients that it names.
    fn denies(&self, rules: &[&Directive]) -> Option<Condition> {
        let mut listed = Vec::new();
        let mut denies_others = false;
        for rule in rules.iter().filter(|rule| rule.arg(0) != "unix:") {
            let denies = rule.name == "deny";
            match network(rule.arg(0)) {
                Some(network) => listed.push((network, denies)),
                None if rule.arg(0) == "all" => {
                    denies_others = denies;
                    break;
                }
                None if denies => self.report.gap(rule, "This is no address or network. Correct it."),
                None => {
                    let cause =
                        "This is no address or network, so its block's rules are left out. Correct it.";
                    self.report.gap(rule, cause);
                    self.report.pass_over(rules[0]);
                    return None;
                }
            }
        }
        Some(networks::gives(&Source::named("ip"), &networks::first_deciding(listed), &denies_others, &true))
    }

    fn rule(&mut self, name: &str, mut when: Condition, refusal: Refusal) -> usize {
        if when == Condition::ALWAYS {
            when = Condition::Cidr(
                Source::named("ip"),
                vec![Ipv4Net::default().into(), Ipv6Net::default().into()],
            );
        }
        let mut rule = json!({"name": name, "when": when.json()});
        refusal.write(&mut rule, 403);
        self.add(GateKind::Access, rule)
    }
}

/// The condition that a request's method is listed. As in nginx, GET brings HEAD with it.
fn lists_method(limit_except: &Directive) -> Condition {
    let mut methods: Vec<&str> = limit_except.args.iter().map(String::as_str).collect();
    if methods.iter().any(|method| method.eq_ignore_ascii_case("GET")) {
        methods.push("HEAD");
    }
    Condition::one_of(&Source::named("method"), methods)
}
