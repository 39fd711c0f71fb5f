//! `limit_req` and `limit_conn`, as a limit for each case of the zone's key.

use serde_json::{Value, json};

use super::{Catalog, Directive, GateKind, Refusal, Scope};
use crate::nginx::keys::{Condition, Key, Source};
use crate::nginx::output::Names;

impl<'a> Catalog<'a> {
    /// Adds the limits that `directive` becomes, and returns their places in the catalog.
    pub(super) fn limits(
        &mut self,
        directive: &'a Directive,
        kind: GateKind,
        scope: &Scope<'a>,
    ) -> Vec<usize> {
        let refusal = Refusal::of_limit(&directive.name, scope, self.report);
        let cache_key = ([directive.id, 0], refusal);
        if let Some(places) = self.cache.get(&cache_key) {
            return places.clone();
        }
        let (zone, meter) = match self.zones.used_by(directive).and_then(|it| Ok((it, it.meter(directive)?)))
        {
            Ok(found) => found,
            Err(cause) => {
                self.report.gap(directive, cause);
                return Vec::new();
            }
        };
        let mut evaluation = self.variables.within(scope);
        let keys = evaluation.keys(&zone.key());
        if zone.loses_delay(directive) && keys.iter().any(Result::is_ok) {
            self.report
                .note(directive, "The same requests are admitted, but sooner: none is held for over 120 s.");
        }
        let zone = zone.name;
        let is_reusable = !evaluation.used_scope;
        if keys.is_empty() {
            self.report
                .note(directive, "Where its key is always empty, nginx counts nothing; nor does the policy.");
        }
        let share = if keys.iter().any(Result::is_ok) {
            "Some requests are not counted"
        } else {
            "Nothing is counted"
        };
        let mut names = Names::<()>::default();
        let mut places = Vec::new();
        for key in keys {
            match key {
                Ok(key) => {
                    let preferred =
                        if key.parts.is_empty() { format!("{zone}-{}", key.label) } else { zone.to_owned() };
                    let counter = self.counters.of((zone, key.label.clone()), &preferred);
                    let limit = limit(&names.fresh(&counter), &counter, &key, &meter, refusal);
                    places.push(self.add(kind, limit));
                }
                Err(cause) => {
                    let advice = "Write this limit with one of the policy's sources, and a `when`.";
                    self.report
                        .gap(directive, format!("{share}, as its key cannot be read: {cause}. {advice}"));
                }
            }
        }
        if is_reusable {
            self.cache.insert(cache_key, places.clone());
        }
        places
    }
}

fn limit(name: &str, counter: &str, key: &Key, meter: &Value, refusal: Refusal) -> Value {
    let mut limit = json!({"name": name, "counter": counter, "key": Value::from_iter(key.parts.iter().map(Source::json))});
    if let Some(on_missing) = key.on_missing {
        limit["on_missing"] = json!(on_missing);
    }
    for (field, value) in meter.as_object().into_iter().flatten() {
        limit[field] = value.clone();
    }
    refusal.write(&mut limit, 429);
    if key.when != Condition::ALWAYS {
        limit["when"] = key.when.json();
    }
    limit
}
