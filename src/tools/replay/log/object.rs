//! A format of JSON lines: what each of an object's keys means, at any depth.

use std::collections::BTreeMap;
use std::fmt;

use encoding_rs::UTF_8;
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::field::{Field, Values, unescape};
use super::lines::Line;
use super::template::Template;

const MAX_KEYS: usize = 256;

/// What each known key holds. Of two keys for one field, the earlier here counts, whatever a line's order.
#[derive(Clone)]
pub struct Object(Vec<(String, Member)>);

#[derive(Clone)]
enum Member {
    Field(Field),
    /// A list, such as a header's lines. The first item counts.
    First(Field),
    Object(Object),
}

/// Finds the value of each of an object's keys.
struct Members<'a>(&'a Object);

impl Object {
    /// Reads a format that is a JSON object of single variables. It is not read as text, because Envoy writes the
    /// keys in an order of its own.
    pub fn parse(format: &str) -> Option<Self> {
        Self::like(&serde_json::from_str(format).ok()?)
    }

    fn like(example: &Value) -> Option<Self> {
        let mut keys = Vec::new();
        for (key, value) in example.as_object()? {
            if value.is_object() {
                keys.push((key.clone(), Member::Object(Self::like(value)?)));
                continue;
            }
            let template = Template::parse(value.get(0).unwrap_or(value).as_str()?).ok()?;
            let Some(field) = template.fields().next().cloned() else { continue };
            if !template.is_bare() {
                return None;
            }
            keys.push((
                key.clone(),
                if value.is_array() { Member::First(field) } else { Member::Field(field) },
            ));
        }
        Some(Self(keys))
    }

    /// The format with those keys of `sample` that are known by name.
    pub fn seen_in(sample: &[Line]) -> Self {
        let mut keys = BTreeMap::new();
        for line in sample {
            let text = UTF_8.decode_without_bom_handling(&line.text).0;
            let members = serde_json::from_str::<BTreeMap<String, &RawValue>>(&text).unwrap_or_default();
            let fields =
                members.into_keys().filter_map(|key| Field::named(&key).map(|it| (key, Member::Field(it))));
            keys.extend(fields.take(MAX_KEYS - keys.len()));
        }
        Self(keys.into_iter().collect())
    }

    pub fn fields(&self) -> Vec<&Field> {
        let mut fields = Vec::new();
        for (_, member) in &self.0 {
            match member {
                Member::Field(field) | Member::First(field) => fields.push(field),
                Member::Object(inner) => fields.extend(inner.fields()),
            }
        }
        fields
    }

    /// Hands `take` the values of a line that is an object.
    pub fn read<T>(&self, line: &[u8], take: impl FnOnce(&Values<'_>) -> T) -> Option<T> {
        // nginx leaves bytes that are not UTF-8 in its JSON.
        let text = UTF_8.decode_without_bom_handling(line).0;
        let mut values = Values::default();
        self.gather(&text, &mut values)?;
        Some(take(&values))
    }

    fn gather<'a>(&'a self, text: &'a str, values: &mut Values<'a>) -> Option<()> {
        let mut reader = serde_json::Deserializer::from_str(text);
        let found = reader.deserialize_map(Members(self)).ok()?;
        reader.end().ok()?;
        for ((_, member), text) in self.0.iter().zip(found) {
            match member {
                Member::Field(field) => set(values, field, text),
                Member::First(field) => {
                    let items: Vec<&RawValue> = serde_json::from_str(text).unwrap_or_default();
                    set(values, field, items.first().map_or(text, |first| first.get()));
                }
                Member::Object(inner) => _ = inner.gather(text, values),
            }
        }
        Some(())
    }
}

fn set<'a>(values: &mut Values<'a>, field: &'a Field, json: &'a str) {
    match json.as_bytes() {
        [b'"', inner @ .., b'"'] => values.set(field, unescape(inner.trim_ascii())),
        b"null" | [b'{' | b'[', ..] => {}
        other => values.set(field, other.into()),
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
