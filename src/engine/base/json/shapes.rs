//! Fields that take more than one JSON shape. serde's untagged enums would lose the cause of an error.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// A short form (a string or a number), or an object.
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(untagged, inline))]
pub enum Either<S, L> {
    Short(S),
    Long(L),
}

/// A list, or one item by itself.
#[derive(Clone, Debug)]
pub struct List<T>(pub Vec<T>);

/// A value, or `false` for none.
pub struct OrFalse<T>(pub Option<T>);

/// Decides the shape from the first token, and hands the value on whole.
trait Shaped<'de>: Sized {
    const EXPECTED: &'static str;
    fn scalar<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error>;
    fn object<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error>;
    fn array<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Err(de::Error::invalid_type(de::Unexpected::Seq, &Self::EXPECTED))
    }
    fn boolean<E: de::Error>(value: bool) -> Result<Self, E> {
        Err(E::invalid_type(de::Unexpected::Bool(value), &Self::EXPECTED))
    }
}

impl<'de, T: Deserialize<'de>> Shaped<'de> for OrFalse<T> {
    const EXPECTED: &'static str = "a string, an object or `false`";

    fn scalar<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        T::deserialize(value).map(|value| Self(Some(value)))
    }

    fn object<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        Self::scalar(value)
    }

    fn boolean<E: de::Error>(value: bool) -> Result<Self, E> {
        if value {
            Err(E::invalid_value(de::Unexpected::Bool(value), &Self::EXPECTED))
        } else {
            Ok(Self(None))
        }
    }
}

impl<'de, S: Deserialize<'de>, L: Deserialize<'de>> Shaped<'de> for Either<S, L> {
    const EXPECTED: &'static str = "a single value or an object";

    fn scalar<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        S::deserialize(value).map(Self::Short)
    }

    fn object<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        L::deserialize(value).map(Self::Long)
    }
}

impl<'de, T: Deserialize<'de>> Shaped<'de> for List<T> {
    const EXPECTED: &'static str = "a list";

    fn scalar<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        T::deserialize(value).map(|item| Self(vec![item]))
    }

    fn object<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        Self::scalar(value)
    }

    fn array<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        Vec::deserialize(value).map(Self)
    }
}

struct ByShape<T>(PhantomData<T>);

impl<'de, T: Shaped<'de>> Visitor<'de> for ByShape<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<T, E> {
        T::boolean(value)
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<T, E> {
        T::scalar(value.into_deserializer())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<T, E> {
        T::scalar(value.into_deserializer())
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        T::object(MapAccessDeserializer::new(map))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<T, A::Error> {
        T::array(SeqAccessDeserializer::new(items))
    }
}

impl<'de, S: Deserialize<'de>, L: Deserialize<'de>> Deserialize<'de> for Either<S, L> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ByShape(PhantomData))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ByShape(PhantomData))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OrFalse<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ByShape(PhantomData))
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

#[cfg(feature = "schema")]
impl<T: schemars::JsonSchema> schemars::JsonSchema for List<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        format!("List_of_{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        Either::<T, Vec<T>>::json_schema(generator)
    }
}

#[cfg(feature = "schema")]
impl<T: schemars::JsonSchema> schemars::JsonSchema for OrFalse<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        format!("{}_or_false", T::schema_name()).into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"anyOf": [generator.subschema_for::<T>(), {"const": false}]})
    }
}
