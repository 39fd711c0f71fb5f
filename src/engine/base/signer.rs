//! Signs and verifies with the policy's `secrets`.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

pub struct Signer {
    /// One MAC for each secret. Each has been fed the namespace, so that one site's cookie means nothing on another.
    secrets: Vec<Hmac<Sha256>>,
}

impl Signer {
    pub fn new(namespace: &str, secrets: &[String]) -> Self {
        let keyed =
            secrets.iter().filter_map(|secret| Hmac::<Sha256>::new_from_slice(secret.as_bytes()).ok());
        Self { secrets: keyed.map(|mac| mac.chain_update(format!("visitor {namespace} "))).collect() }
    }

    pub fn can_sign(&self) -> bool {
        !self.secrets.is_empty()
    }

    pub fn sign(&self, message: &[u8]) -> Option<[u8; 32]> {
        Some(self.secrets.first()?.clone().chain_update(message).finalize().into_bytes().into())
    }

    /// Whether any of the secrets signed `message`. `signature` may be cut short, so the caller fixes its length.
    pub fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        self.secrets
            .iter()
            .any(|mac| mac.clone().chain_update(message).verify_truncated_left(signature).is_ok())
    }
}
