//! Follows a JSON pointer through every copy of a repeated field, keeping long numbers exact.

use std::fmt;

use serde::Deserializer;
use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::MAX_COPIES;
use super::form::MAX_FIELDS;
use super::value::Value;
use crate::base::path::folds_to;

pub enum Fault {
    Malformed,
    TooManyCopies,
    TooManyMembers,
}

/// The values at `pointer`, which is in lower case. Go and .NET match field names in any case, so these do too.
pub fn values<'a>(document: &'a RawValue, pointer: &[String]) -> Result<Vec<Value<'a>>, Fault> {
    let mut found = vec![document];
    for step in pointer {
        let mut next = Vec::new();
        let mut members = 0;
        for parent in found {
            let is_searched = match parent.get().as_bytes().first() {
                Some(b'{') => true,
                Some(b'[') => step.parse::<usize>().is_ok(),
                _ => false,
            };
            if is_searched {
                let children = Children { step, found: &mut next, members: &mut members };
                if parent.deserialize_any(children).is_err() {
                    return Err(if members > MAX_FIELDS { Fault::TooManyMembers } else { Fault::Malformed });
                }
            }
        }
        if next.len() > MAX_COPIES {
            return Err(Fault::TooManyCopies);
        }
        found = next;
    }
    found.into_iter().map(|raw| value(raw.get()).map_err(|_| Fault::Malformed)).collect()
}

/// How many elements or members a JSON array or object has; `None` for other text.
pub fn count_items(text: &str) -> Option<usize> {
    if !text.starts_with(['[', '{']) {
        return None;
    }
    let mut parser = serde_json::Deserializer::from_str(text);
    let count = parser.deserialize_any(Counter).ok()?;
    parser.end().ok()?;
    Some(count)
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

/// Gathers the children that one step of a pointer names, and skips the others without copying them.
struct Children<'s, 'de> {
    step: &'s str,
    found: &'s mut Vec<&'de RawValue>,
    /// How many have been looked at for this step.
    members: &'s mut usize,
}

impl<'de> Visitor<'de> for Children<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(is_named) = members.next_key_seed(IsNamed(self.step))? {
            *self.members += 1;
            if *self.members > MAX_FIELDS {
                return Err(Error::custom("too many members"));
            }
            if is_named && self.found.len() <= MAX_COPIES {
                self.found.push(members.next_value()?);
            } else {
                members.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        for _ in 0..self.step.parse::<usize>().unwrap_or_default() {
            if elements.next_element::<IgnoredAny>()?.is_none() {
                return Ok(());
            }
        }
        if let Some(element) = elements.next_element::<&RawValue>()? {
            self.found.push(element);
        }
        while elements.next_element::<IgnoredAny>()?.is_some() {}
        Ok(())
    }
}

/// Compares a member's name with this one.
struct IsNamed<'s>(&'s str);

impl<'de> DeserializeSeed<'de> for IsNamed<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, name: D) -> Result<bool, D::Error> {
        name.deserialize_str(self)
    }
}

impl Visitor<'_> for IsNamed<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a name")
    }

    fn visit_str<E>(self, name: &str) -> Result<bool, E> {
        Ok(folds_to(name, self.0))
    }
}

struct Counter;

impl<'de> Visitor<'de> for Counter {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<usize, A::Error> {
        let mut count = 0;
        while members.next_entry::<IgnoredAny, IgnoredAny>()?.is_some() {
            count += 1;
        }
        Ok(count)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<usize, A::Error> {
        let mut count = 0;
        while elements.next_element::<IgnoredAny>()?.is_some() {
            count += 1;
        }
        Ok(count)
    }
}
