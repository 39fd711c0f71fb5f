//! Client keys: what a counter or a penalty is about, reduced to a fixed-size hash.

use std::fmt;
use std::hash::Hasher;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest, Sha256};
use siphasher::sip128::{Hasher128, SipHasher24};

/// A 128-bit hash. It is written as 22 characters of URL-safe base64, on the wire and in Redis keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub [u8; 16]);

/// Builds a [`Key`] from parts. Its output is stored in Redis, so it must never change.
#[derive(Clone, Copy)]
pub struct KeyHasher(SipHasher24);

impl KeyHasher {
    pub fn new(secret: &[u8]) -> Self {
        let digest: [u8; 32] = Sha256::digest(secret).into();
        Self(SipHasher24::new_with_key(&digest.first_chunk().copied().unwrap_or_default()))
    }

    /// A hasher for what limiters and commands must hash too, with no secret.
    pub fn unkeyed() -> Self {
        Self(SipHasher24::new())
    }

    /// Adds a part. Its kind and its length keep two parts from running together, and a header from posing as an
    /// address.
    #[must_use]
    pub fn part(mut self, kind: u8, value: &[u8]) -> Self {
        self.0.write(&[kind]);
        self.0.write(&(value.len() as u32).to_le_bytes());
        self.0.write(value);
        self
    }

    pub fn finish(self) -> Key {
        Key(self.0.finish128().as_bytes())
    }
}

/// Keys that nobody can guess without the seed.
pub struct Random {
    hasher: KeyHasher,
    drawn: u64,
}

impl Random {
    pub fn new(seed: &[u8]) -> Self {
        Self { hasher: KeyHasher::new(seed), drawn: 0 }
    }

    pub fn key(&mut self) -> Key {
        self.drawn += 1;
        self.hasher.part(0, &self.drawn.to_le_bytes()).finish()
    }
}

impl Key {
    /// Enough of the hash to tell a handful of things apart.
    pub fn short(self) -> u32 {
        u128::from_le_bytes(self.0) as u32
    }

    /// This client's entry in one of an Envoy's own tables, for the counter or streak that `scope` stands for.
    #[must_use]
    pub fn within(self, scope: Self) -> Self {
        Self((u128::from_le_bytes(self.0) ^ u128::from_le_bytes(scope.0)).to_le_bytes())
    }

    /// A second scope that is as unlike all others as this one.
    #[must_use]
    pub fn inverse(self) -> Self {
        Self(self.0.map(|byte| !byte))
    }

    fn with_text<T>(self, read: impl FnOnce(&str) -> T) -> T {
        let mut text = [0; 22];
        let _ = BASE64_URL_SAFE_NO_PAD.encode_slice(self.0, &mut text);
        read(str::from_utf8(&text).unwrap_or_default())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_text(|text| f.write_str(text))
    }
}

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            self.with_text(|text| serializer.serialize_str(text))
        } else {
            self.0.serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return Deserialize::deserialize(deserializer).map(Self);
        }
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(String::deserialize(deserializer)?).ok();
        let key = bytes.and_then(|bytes| bytes.try_into().ok());
        key.map(Self).ok_or_else(|| de::Error::custom("a key is 22 characters of URL-safe base64"))
    }
}
