//! Reads strict JSON documents, with errors that name the field.

mod error;
mod shapes;
mod values;

pub(crate) use self::error::{Checked, Within, between, fault, read_json, require, suggestion};
pub use self::error::{MAX_POLICY_BYTES, PolicyError};
pub(crate) use self::shapes::{Either, List, OrFalse};
pub(crate) use self::values::{Env, Name, Secret, Status, Whole, clock_seconds, offset_seconds};
pub use self::values::{Moment, Span};

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
