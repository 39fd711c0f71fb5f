//! Variations on a piece of policy.

use serde_json::Value;

/// `object`, with `fields` in place of its own.
pub fn merged(mut object: Value, fields: Value) -> Value {
    object.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    object
}
