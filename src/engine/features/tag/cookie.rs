//! The signed `nilgate` cookie, which names a visitor and carries its streak and tag to every Envoy.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use super::streak::Streak;
use crate::base::{Headers, Key, Signer, Time};
use crate::protocol::Tag;
use crate::request::MAX_COOKIE_COPIES;

const NAME: &str = "nilgate";
/// The first byte. The rest is positional, so any change to [`Visitor`] needs a new version.
const VERSION: u8 = 1;
const SIGNATURE_BYTES: usize = 16;
const MAX_TEXT_BYTES: usize = 512;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Visitor {
    pub id: Key,
    pub expires_ms: u64,
    /// A number that stands for the route where it last missed, and its streak there.
    pub streak: (u32, Streak),
    pub tag: Option<Tag>,
}

impl Signer {
    /// The Set-Cookie value that carries `visitor`.
    pub fn issue(&self, visitor: &Visitor, https: bool, now: Time) -> Option<String> {
        let mut bytes = postcard::to_allocvec(&(VERSION, visitor)).ok()?;
        let signature = self.sign(&bytes)?;
        bytes.extend_from_slice(&signature[..SIGNATURE_BYTES]);
        let value = BASE64_URL_SAFE_NO_PAD.encode(bytes);
        let seconds = visitor.expires_ms.saturating_sub(now.ms()).div_ceil(1000);
        let secure = if https { "; Secure" } else { "" };
        Some(format!("{NAME}={value}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Lax{secure}"))
    }

    /// The visitor that the request's cookies prove; of several, the one that is tagged for longest.
    pub fn visitor(&self, headers: &Headers<'_>, now: Time) -> Option<Visitor> {
        let valid = headers.cookies(NAME).take(MAX_COOKIE_COPIES).filter_map(|text| self.verify(text));
        let live = valid.filter(|visitor| visitor.expires_ms > now.ms());
        live.max_by_key(|visitor| (visitor.tag.as_ref().map(|tag| tag.until_ms), visitor.expires_ms))
    }

    fn verify(&self, text: &[u8]) -> Option<Visitor> {
        if !self.can_sign() || text.len() > MAX_TEXT_BYTES {
            return None;
        }
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
        let (signed, signature) = bytes.split_last_chunk::<SIGNATURE_BYTES>()?;
        if !self.has_signed(signed, signature) {
            return None;
        }
        postcard::from_bytes(signed.strip_prefix(&[VERSION])?).ok()
    }
}
