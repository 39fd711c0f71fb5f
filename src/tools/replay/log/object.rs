//! A format of JSON lines: what each of an object's keys means.

use std::collections::BTreeMap;
use std::fmt;

use encoding_rs::UTF_8;
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use super::field::{Field, Values, unescape};
use super::lines::Line;
use super::template::Template;

const MAX_KEYS: usize = 256;

/// The field for each known key. Of two keys for one field, the earlier here counts, whatever a line's order.
#[derive(Clone)]
pub struct Object(Vec<(String, Field)>);

/// Finds the value of each of an object's keys.
struct Members<'a>(&'a Object);

impl Object {
    /// Reads a format that is a JSON object of single variables. It is not read as text, because Envoy writes the
    /// keys in an order of its own.
    pub fn parse(format: &str) -> Option<Self> {
        let mut keys = Vec::new();
        for (key, value) in serde_json::from_str::<BTreeMap<String, String>>(format).ok()? {
            let template = Template::parse(&value).ok()?;
            if let Some(field) = template.fields().next() {
                if !template.is_bare() {
                    return None;
                }
                keys.push((key, field.clone()));
            }
        }
        Some(Self(keys))
    }

    /// The format with those keys of `sample` that are known by name.
    pub fn seen_in(sample: &[Line]) -> Self {
        let mut keys = BTreeMap::new();
        for line in sample {
            let text = UTF_8.decode_without_bom_handling(&line.text).0;
            let members = serde_json::from_str::<BTreeMap<String, &RawValue>>(&text).unwrap_or_default();
            let fields = members.into_keys().filter_map(|key| Field::named(&key).map(|field| (key, field)));
            keys.extend(fields.take(MAX_KEYS - keys.len()));
        }
        Self(keys.into_iter().collect())
    }

    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        self.0.iter().map(|(_, field)| field)
    }

    /// Hands `take` the values of a line that is an object.
    pub fn read<T>(&self, line: &[u8], take: impl FnOnce(&Values<'_>) -> T) -> Option<T> {
        // nginx leaves bytes that are not UTF-8 in its JSON.
        let text = UTF_8.decode_without_bom_handling(line).0;
        let mut values = Values::default();
        let mut reader = serde_json::Deserializer::from_str(&text);
        let members = reader.deserialize_map(Members(self)).ok()?;
        reader.end().ok()?;
        for (field, member) in self.fields().zip(members) {
            match member.as_bytes() {
                [b'"', inner @ .., b'"'] => values.set(field, unescape(inner.trim_ascii())),
                b"null" | [b'{' | b'[', ..] => {}
                other => values.set(field, other.into()),
            }
        }
        Some(take(&values))
    }
}

impl<'de> Visitor<'de> for Members<'_> {
    type Value = Vec<&'de str>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let Self(Object(keys)) = self;
        let mut members = vec!["null"; keys.len()];
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            let key = key.get().trim_matches('"');
            if let Some(at) = keys.iter().position(|(known, _)| known == key) {
                members[at] = value.get();
            }
        }
        Ok(members)
    }
}
