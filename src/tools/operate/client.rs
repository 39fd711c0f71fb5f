//! Calls a limiter's admin API.

use anyhow::{Context, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::Agent;

use crate::envoy_config::Endpoint;

pub const ADMIN_TOKEN_VARIABLE: &str = "NILGATE_ADMIN_TOKEN";

pub struct Client {
    agent: Agent,
    limiter: Endpoint,
    token: String,
}

impl Client {
    pub fn new(limiter: Endpoint) -> anyhow::Result<Self> {
        let token = std::env::var(ADMIN_TOKEN_VARIABLE)
            .with_context(|| format!("set {ADMIN_TOKEN_VARIABLE} to the value that the limiter has"))?;
        Ok(Self { agent: crate::http::http_client(), limiter, token })
    }

    pub fn post<T: DeserializeOwned>(&self, path: &str, message: &impl Serialize) -> anyhow::Result<T> {
        let request = self.agent.post(format!("http://{}{path}", self.limiter));
        let sent = request
            .header("authorization", format!("Bearer {}", self.token))
            .send(serde_json::to_vec(message)?);
        let mut response = sent.with_context(|| {
            format!("cannot reach a limiter at {} (name one with --limiter)", self.limiter)
        })?;
        let text = response.body_mut().read_to_string()?;
        if !response.status().is_success() {
            bail!("the limiter at {} answers {}: {}", self.limiter, response.status(), text.trim());
        }
        serde_json::from_str(&text).with_context(|| format!("{} is not a nilgate limiter", self.limiter))
    }
}
