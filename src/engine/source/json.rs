//! Follows a JSON pointer through every copy of a repeated field, keeping long numbers exact.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::Value;
use crate::path::fold_case;

/// `pointer` is in lower case: Go and .NET match field names in any case, so these do too.
pub fn values<'a>(document: &'a RawValue, pointer: &[String]) -> serde_json::Result<Vec<Value<'a>>> {
    let mut found = vec![document];
    for step in pointer {
        let mut next = Vec::new();
        for parent in found {
            let children = children(parent.get())?;
            next.extend(
                children.into_iter().filter(|(name, _)| fold_case(name) == **step).map(|(_, child)| child),
            );
        }
        found = next;
    }
    found.into_iter().map(|raw| value(raw.get())).collect()
}

/// How many elements or members a JSON array or object has; `None` for other text.
pub fn count_items(text: &str) -> Option<usize> {
    text.starts_with(['[', '{']).then(|| children(text).ok())?.map(|children| children.len())
}

fn children(text: &str) -> serde_json::Result<Vec<(String, &RawValue)>> {
    Ok(match text.as_bytes().first() {
        Some(b'{') => serde_json::from_str::<Members<'_>>(text)?.0,
        Some(b'[') => {
            let elements: Vec<&RawValue> = serde_json::from_str(text)?;
            elements.into_iter().enumerate().map(|(index, element)| (index.to_string(), element)).collect()
        }
        _ => Vec::new(),
    })
}

fn value(text: &str) -> serde_json::Result<Value<'_>> {
    Ok(match text.as_bytes().first() {
        Some(b'"') => Value::parameter(serde_json::from_str::<String>(text)?.into_bytes()),
        Some(b'{' | b'[') => Value { structured: true, ..Value::parameter(text.as_bytes()) },
        Some(b'n') => Value::parameter(Vec::new()),
        // 7.0 and 7e0 are 7 to the origin.
        Some(b'-' | b'0'..=b'9') if text.contains(['.', 'e', 'E']) => {
            Value::parameter(serde_json::from_str::<f64>(text)?.to_string().into_bytes())
        }
        _ => Value::parameter(text.as_bytes()),
    })
}

/// An object's members, repeats and all.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
