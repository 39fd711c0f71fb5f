//! Calls a limiter's admin API.

use std::path::Path;

use anyhow::{Context, bail};
use hyper::Request;
use hyper::header::AUTHORIZATION;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;

use crate::envoy_config::Endpoint;
use crate::http::HttpClient;

pub const ADMIN_TOKEN_VARIABLE: &str = "NILGATE_ADMIN_TOKEN";
pub const READ_TOKEN_VARIABLE: &str = "NILGATE_READ_TOKEN";

/// Blocks on each call, because a customer query asks through a plain closure.
pub struct AdminClient<'a> {
    runtime: &'a Runtime,
    http: HttpClient,
    limiter: &'a Endpoint,
    token: String,
}

impl<'a> AdminClient<'a> {
    pub fn new(
        runtime: &'a Runtime,
        limiter: &'a Endpoint,
        authorities: Option<&Path>,
    ) -> anyhow::Result<Self> {
        let token = std::env::var(ADMIN_TOKEN_VARIABLE)
            .or_else(|_| std::env::var(READ_TOKEN_VARIABLE))
            .with_context(|| format!("set {ADMIN_TOKEN_VARIABLE} to the value that the limiter has"))?;
        let http = if limiter.has_tls { HttpClient::with_tls(authorities)? } else { HttpClient::default() };
        Ok(Self { runtime, http, limiter, token })
    }

    pub fn post<T: DeserializeOwned>(&self, path: &str, message: &impl Serialize) -> anyhow::Result<T> {
        let limiter = self.limiter;
        let unreachable = || format!("cannot reach a limiter at {limiter} (name one with --limiter)");
        let request = Request::post(limiter.url() + path)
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
