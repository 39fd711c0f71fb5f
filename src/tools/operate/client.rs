//! Calls a limiter's admin API.

use anyhow::{Context, bail};
use hyper::Request;
use hyper::header::AUTHORIZATION;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;

use crate::envoy_config::Endpoint;
use crate::http::HttpClient;

pub const ADMIN_TOKEN_VARIABLE: &str = "NILGATE_ADMIN_TOKEN";

/// Blocks on each call, because a customer query asks through a plain closure.
pub struct AdminClient<'a> {
    runtime: &'a Runtime,
    http: HttpClient,
    limiter: &'a Endpoint,
    token: String,
}

impl<'a> AdminClient<'a> {
    pub fn new(runtime: &'a Runtime, limiter: &'a Endpoint) -> anyhow::Result<Self> {
        let token = std::env::var(ADMIN_TOKEN_VARIABLE)
            .with_context(|| format!("set {ADMIN_TOKEN_VARIABLE} to the value that the limiter has"))?;
        Ok(Self { runtime, http: HttpClient::default(), limiter, token })
    }

    pub fn post<T: DeserializeOwned>(&self, path: &str, message: &impl Serialize) -> anyhow::Result<T> {
        let limiter = self.limiter;
        let unreachable = || format!("cannot reach a limiter at {limiter} (name one with --limiter)");
        let request = Request::post(format!("http://{limiter}{path}"))
            .header(AUTHORIZATION, format!("Bearer {}", self.token))
            .body(serde_json::to_vec(message)?.into())
            .with_context(unreachable)?;
        let response = self.runtime.block_on(self.http.send(request)).with_context(unreachable)?;
        let text = String::from_utf8_lossy(response.body());
        if !response.status().is_success() {
            bail!("the limiter at {limiter} answers {}: {}", response.status(), text.trim());
        }
        serde_json::from_str(&text).with_context(|| format!("{limiter} is not a nilgate limiter"))
    }
}
