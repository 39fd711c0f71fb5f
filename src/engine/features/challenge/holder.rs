//! Passes. A puzzle is a signed ticket, and the ticket with its solution is the pass.
//!
//! So nothing is stored until a pass is used, and all solutions of one puzzle share one budget.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

use crate::base::{Key, Signer, Time};
use crate::limit::PendingCharge;
use crate::meter::Take;
use crate::policy::{Challenge, ChallengeTask, RoutedRequest};
use crate::request::MAX_COOKIE_COPIES;

/// Where a client that keeps no cookies sends its pass.
pub const PASS_HEADER: &str = "nilgate-pass";

/// The origin's response header. Its value names the route whose challenge was met.
pub const GRANT_HEADER: &str = "x-nilgate-pass";

/// The length of a ticket's facts: the difficulty, six bytes of expiry and eight of identity. With the signature that
/// is 40 characters, so that a ticket and its solution fit one block of SHA-256.
const FACT_BYTES: usize = 15;

const SIGNATURE_BYTES: usize = 15;

const MAX_PASS_BYTES: usize = 64;

/// The cookie attributes that let a pass go with another site's form, and work in its frames where third-party
/// cookies are blocked. Each top-level site has its own partition, so none can spend a pass that was earned
/// elsewhere. Plain HTTP allows none of this, and there a cookie with no SameSite goes furthest.
const SECURE_SCOPE: &str = "; SameSite=None; Secure; Partitioned";

/// One client, before one `challenge`.
pub struct PassHolder {
    pub challenge: Arc<Challenge>,
    binding: Key,
    https: bool,
}

impl PassHolder {
    pub fn new(challenge: &Arc<Challenge>, routed: &RoutedRequest<'_>) -> Self {
        let route = challenge.route.as_deref().unwrap_or_default();
        let request = routed.request;
        let mut hasher = routed.policy.hasher.part(b'r', route.as_bytes());
        if let Some(range) = challenge.address {
            hasher = hasher.part(b'a', &routed.reader.address(range).subject(routed.policy.hasher).0);
        }
        hasher = hasher.part(b'h', request.headers.get("user-agent").unwrap_or_default());
        for source in &challenge.bind {
            let values = routed.reader.names(source).unwrap_or_default();
            hasher = values.iter().fold(hasher.part(0, &[]), |key, value| value.extend(key));
        }
        Self { challenge: challenge.clone(), binding: hasher.finish(), https: request.is_https() }
    }

    /// What using the request's pass costs; `None` if it has no valid one.
    pub fn charges(&self, routed: &RoutedRequest<'_>, now: Time) -> Option<[PendingCharge; 2]> {
        let headers = &routed.request.headers;
        let offered = headers.get(PASS_HEADER).into_iter().chain(headers.cookies(&self.challenge.cookie));
        let mut valid =
            offered.take(MAX_COOKIE_COPIES).filter_map(|it| self.verify(it, &routed.policy.signer, now));
        let pass = routed.policy.hasher.part(b'k', &valid.next()?).finish();
        Some([
            PendingCharge::enforced(&self.challenge.budget, pass, Take { cost: 1, item: 0 }),
            PendingCharge::enforced(
                &self.challenge.cap,
                routed.reader.address_key(),
                Take { cost: 1, item: pass.short() },
            ),
        ])
    }

    /// The Set-Cookie value for a client that the site's own page has let through.
    pub fn grant(&self, signer: &Signer, random: Key, now: Time) -> Option<String> {
        let pass = self.ticket(signer, random, now)? + ".0";
        let name = &self.challenge.cookie;
        let seconds = self.seconds();
        let scope = if self.https { SECURE_SCOPE } else { "" };
        Some(format!("{name}={pass}; HttpOnly; Max-Age={seconds}; Path=/{scope}"))
    }

    /// The Set-Cookie values that remove a pass. A partitioned cookie and a plain one are two cookies.
    pub(super) fn withdrawals(&self) -> [String; 2] {
        ["", SECURE_SCOPE].map(|scope| format!("{}=; Max-Age=0; Path=/{scope}", self.challenge.cookie))
    }

    pub(super) fn ticket(&self, signer: &Signer, random: Key, now: Time) -> Option<String> {
        let expires = (now.ms() + self.challenge.lasts_ms).to_be_bytes();
        let facts = [&[self.difficulty()], &expires[2..], &random.0[..8]].concat();
        let signature = signer.sign(&self.message(&facts))?;
        Some(BASE64_URL_SAFE_NO_PAD.encode([&facts, &signature[..SIGNATURE_BYTES]].concat()))
    }

    /// Checks a pass, and returns its ticket's facts if it is valid.
    fn verify(&self, pass: &[u8], signer: &Signer, now: Time) -> Option<[u8; FACT_BYTES]> {
        if pass.len() > MAX_PASS_BYTES {
            return None;
        }
        let ticket = pass.split(|byte| *byte == b'.').next()?;
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(ticket).ok()?;
        let (facts, signature) = bytes.split_first_chunk::<FACT_BYTES>()?;
        let expires_ms = facts[1..7].iter().fold(0, |ms, byte| ms << 8 | u64::from(*byte));
        let zeros = u32::from_be_bytes(*Sha256::digest(pass).first_chunk()?).leading_zeros();
        // A proof of work must not stand in for the site's own check, once the policy asks for that.
        let is_same_task = (facts[0] == 0) == (self.difficulty() == 0);
        let is_valid = is_same_task
            && expires_ms > now.ms()
            && zeros >= facts[0].into()
            && signature.len() == SIGNATURE_BYTES
            && signer.has_signed(&self.message(facts), signature);
        if is_valid { Some(*facts) } else { None }
    }

    /// The text that a ticket's signature covers. It starts unlike any visitor's cookie, which the same secrets sign.
    fn message(&self, facts: &[u8]) -> Vec<u8> {
        [b"pass", &self.binding.0[..], facts].concat()
    }

    pub(super) fn difficulty(&self) -> u8 {
        if let ChallengeTask::Work { difficulty } = self.challenge.task { difficulty } else { 0 }
    }

    pub(super) fn seconds(&self) -> u64 {
        self.challenge.lasts_ms.div_ceil(1000)
    }
}
