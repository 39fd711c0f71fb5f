//! `allow`, `deny`, `limit_except`, `internal` and a `return` that refuses, as one rule.
//!
//! It is a rule that refuses, since a policy's `allow` would skip the limits too.

use ipnet::{Ipv4Net, Ipv6Net};
use serde_json::json;

use super::{Catalog, Directive, Guard, Kind, Refusal, Scope};
use crate::nginx::keys::networks::{self, network};
use crate::nginx::keys::{Condition, Source};

impl<'a> Catalog<'a> {
    pub(super) fn access(&mut self, scope: &Scope<'a>, guard: &mut Guard<'a>) {
        let exception = scope.block.all("limit_except").next().map(|block| scope.enter(block));
        let own = self.rules(scope);
        let excepted = exception.as_ref().map_or(own, |scope| self.rules(scope));
        if own.is_empty() && excepted.is_empty() {
            return;
        }
        let refusal = Refusal::with_status(403, scope, self.report);
        let makers = [own.first().map_or(0, |it| it.id), exception.as_ref().map_or(0, |it| it.block.id)];
        if !self.made.contains_key(&(makers, refusal)) {
            let when = self.denies(own).zip(self.denies(excepted)).map(|(own, excepted)| match &exception {
                Some(exception) if own != excepted => {
                    let listed = lists_method(exception.block);
                    Condition::any([
                        Condition::all([listed.clone(), own]),
                        Condition::all([!listed, excepted]),
                    ])
                }
                _ => own,
            });
            let rule =
                when.filter(|when| *when != Condition::NEVER).map(|when| self.rule("access", when, refusal));
            self.made.insert((makers, refusal), Vec::from_iter(rule));
        }
        let places = &self.made[&(makers, refusal)];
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
    pub fn closed(&mut self, scope: &Scope<'a>) -> Option<Guard<'a>> {
        let refuser = scope.refuser()?;
        let refusal = Refusal::of_refuser(refuser, scope)?;
        let rule = self.rule(&refuser.name, Condition::ALWAYS, refusal);
        Some(Guard {
            gates: [rule].into(),
            origins: vec![(refuser, "a rule that refuses everybody".to_owned())],
        })
    }

    /// None where they are not the last word.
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

    /// `None` if an `allow` cannot be read: without it, the rest would shut out whom it names.
    fn denies(&self, rules: &[&Directive]) -> Option<Condition> {
        let (mut listed, mut denies_others) = (Vec::new(), false);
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
        self.add(Kind::Access, rule)
    }
}

fn lists_method(limit_except: &Directive) -> Condition {
    let methods = limit_except.args.iter().map(String::as_str);
    let head = methods.clone().any(|method| method.eq_ignore_ascii_case("GET")).then_some("HEAD");
    Condition::one_of(&Source::named("method"), methods.chain(head))
}
