//! The values that a source would give for a client whom an operator names.

use std::net::IpAddr;

use super::value::Value;
use super::{Source, SourceKind, header};
use crate::base::{Grouping, address_text};

impl Source {
    /// The values for `names`. Each name that is an address is tried for `ip`, and each other for any source that can
    /// hold an account.
    pub fn values_for(&self, names: &[String], routes: &[&str]) -> Vec<Value<'static>> {
        let as_address = |name: &String| name.trim().parse::<IpAddr>().ok().map(|it| it.to_canonical());
        let mut values = Vec::new();
        for alternative in &self.alternatives {
            let letter = alternative.kind.key_letter();
            match alternative.kind {
                SourceKind::Ip { v4_prefix, v6_prefix } => {
                    let grouping = Grouping::of(v4_prefix, v6_prefix);
                    let texts =
                        names.iter().filter_map(as_address).map(|it| address_text(grouping.apply(it)));
                    values.extend(texts.map(|text| Value::new(letter, text)));
                    continue;
                }
                SourceKind::Route => {
                    values.extend(routes.iter().map(|route| Value::new(letter, route.as_bytes().to_vec())));
                    continue;
                }
                SourceKind::Host | SourceKind::Method | SourceKind::Path { .. } | SourceKind::Suspicion => {
                    continue;
                }
                SourceKind::Country | SourceKind::Asn | SourceKind::Text(_) | SourceKind::Joined(_) => {
                    continue;
                }
                _ => {}
            }
            for name in names.iter().filter(|name| as_address(name).is_none()) {
                for text in as_sent(&alternative.kind, name) {
                    let Some(spelling) = alternative.spelling else {
                        values.push(Value::new(letter, text.into_bytes()));
                        continue;
                    };
                    let Some(spelled) = spelling.apply(&text) else { continue };
                    let readings = spelling.other_readings(&text, &spelled).into_iter().chain([spelled]);
                    values.extend(readings.map(|reading| Value::new(letter, reading.into_bytes())));
                }
            }
        }
        values
    }
}

/// The texts that a source of this `kind` would hold for `name`. An operator knows a token, and not the scheme before
/// it.
fn as_sent(kind: &SourceKind, name: &str) -> Vec<String> {
    if !matches!(kind, SourceKind::Header(header) if header::holds_credentials(header)) {
        return vec![name.to_owned()];
    }
    let value = header::credentials(kind.key_letter(), name.as_bytes());
    let mut texts = vec![value.text().into_owned()];
    texts.extend(value.in_other_readings().map(|other| other.text().into_owned()));
    if !name.contains(' ') {
        texts.extend(header::USUAL_SCHEMES.iter().chain(&["Token"]).map(|scheme| format!("{scheme} {name}")));
    }
    texts
}
