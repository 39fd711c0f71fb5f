//! The limiter's console.

mod access;
mod clients;
mod demo;
mod networks;
mod page;
mod statistics;

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::support::client::{Reply, request};
use crate::support::limiter::Limiter;
use crate::support::process::{ADMIN_TOKEN, eventually};
use crate::support::site::{Backend, Site, per_ip};

/// A login that bans on the third refusal, and locks nobody's account.
fn shop() -> Value {
    let mut tries = per_ip(2, "1h");
    tries["ban"] = json!({"after": 3, "within": "1m", "for": "1h", "scope": "site"});
    json!({"namespace": "shop", "routes": [{"name": "login", "match": {"path": "/login"}, "limits": [tries]}]})
}

/// Returns once the console knows its policy.
async fn start(policy: Value) -> Site {
    let site = Site::start_small(Backend::Redis, policy).await;
    view_when(&site.limiters[0], "the policy is known", json!({}), |view| view["policy"].is_string()).await;
    site
}

async fn call(limiter: SocketAddr, name: &str, bearer: &str, message: &Value) -> Reply {
    let request = request(limiter, "POST", &format!("/v1/console/{name}"));
    request.header("authorization", format!("Bearer {bearer}")).json(message).send().await
}

async fn view(limiter: &Limiter, query: &Value) -> Value {
    call(limiter.address, "view", ADMIN_TOKEN, query).await.json()
}

async fn view_when(limiter: &Limiter, what: &str, query: Value, holds: impl Fn(&Value) -> bool) -> Value {
    let mut latest = Value::Null;
    eventually(what, async || {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        latest = view(limiter, &query).await;
        holds(&latest)
    })
    .await;
    latest
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}
