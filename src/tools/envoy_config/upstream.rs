//! `--upstream`: which requests go to which servers.

use std::fmt;
use std::path::{self, PathBuf};
use std::str::FromStr;

use serde_json::{Value, json};

use super::Endpoint;
use super::endpoint::is_host_name;

/// One value of `--upstream`.
#[derive(Clone)]
pub struct Upstream {
    pub share: Share,
    pub target: Target,
}

/// The requests that a pool takes. The default takes all that no other does.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share {
    /// A name, or `*.` and a domain.
    pub host: Option<String>,
    pub prefix: Option<Prefix>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Prefix {
    /// `/api`: that path, and those below it.
    Segments(String),
    /// `/api/` or `/api*`: every path that starts with the text, as in nginx.
    Text(String),
}

#[derive(Clone, PartialEq)]
pub enum Target {
    Server(Endpoint),
    Unix(PathBuf),
}

pub struct Pool {
    pub share: Share,
    pub members: Vec<Target>,
}

/// The pools, in the order in which each is first named.
pub fn pools(upstreams: &[Upstream]) -> Vec<Pool> {
    let mut pools: Vec<Pool> = Vec::new();
    for Upstream { share, target } in upstreams.iter().cloned() {
        match pools.iter_mut().find(|pool| pool.share == share) {
            Some(pool) if pool.members.contains(&target) => {}
            Some(pool) => pool.members.push(target),
            None => pools.push(Pool { share, members: vec![target] }),
        }
    }
    pools
}

impl Pool {
    /// The name of its cluster. Envoy's statistics take a dot for the end of a name.
    pub fn name(&self) -> String {
        if self.share == Share::default() {
            return "origin".into();
        }
        format!("origin {}", self.share.to_string().replace('.', ","))
    }

    pub fn grpc_name(&self) -> String {
        self.name().replacen("origin", "origin_grpc", 1)
    }
}

impl Share {
    /// As an item of the policy's `pools`.
    pub fn for_policy(&self) -> Value {
        let mut pool = json!({});
        if let Some(host) = &self.host {
            pool["host"] = json!(host);
        }
        if let Some(prefix) = &self.prefix {
            pool["prefix"] = json!(prefix.text());
        }
        pool
    }
}

impl Prefix {
    /// What each of its paths starts with, once it has a final slash.
    pub fn text(&self) -> String {
        match self {
            Self::Segments(path) => format!("{path}/"),
            Self::Text(text) => text.clone(),
        }
    }
}

impl Target {
    /// As Envoy's `Address` message.
    pub fn address(&self) -> Value {
        match self {
            Self::Server(endpoint) => endpoint.address(),
            Self::Unix(path) => json!({"pipe": {"path": path.to_string_lossy()}}),
        }
    }

    pub fn endpoint(&self) -> Option<&Endpoint> {
        match self {
            Self::Server(endpoint) => Some(endpoint),
            Self::Unix(_) => None,
        }
    }
}

impl FromStr for Upstream {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (share, target) =
            text.split_once('=').filter(|_| !text.starts_with("unix:")).unwrap_or(("", text));
        Ok(Self { share: share.parse()?, target: target.parse()? })
    }
}

impl FromStr for Share {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (host, path) = text.split_at(text.find('/').unwrap_or(text.len()));
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        if !host.is_empty() && !is_host_name(host.strip_prefix("*.").unwrap_or(&host)) {
            return Err(
                "before `=` comes a host with no port, such as shop.example or *.example, a /prefix, or both",
            );
        }
        let stem = path.strip_suffix('*').unwrap_or(path);
        // No other character has just one spelling, once Envoy has normalised a path.
        let is_plain = stem.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte));
        if !is_plain || stem.contains("//") || stem.split('/').any(|segment| [".", ".."].contains(&segment)) {
            return Err(
                "a prefix has only letters, digits and `-._~` between single slashes, and may end in `*`",
            );
        }
        let prefix = match stem {
            "" | "/" => None,
            _ if stem == path && !stem.ends_with('/') => Some(Prefix::Segments(stem.into())),
            _ => Some(Prefix::Text(stem.into())),
        };
        Ok(Self { host: Some(host).filter(|host| !host.is_empty()), prefix })
    }
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        /// The room for a path in a socket's address.
        const MAX_PATH_BYTES: usize = 107;
        let Some(path) = text.strip_prefix("unix:") else { return text.parse().map(Self::Server) };
        let path = path::absolute(path).ok().filter(|path| path.as_os_str().len() <= MAX_PATH_BYTES);
        path.map(Self::Unix).ok_or("`unix:` takes a path of 1 to 107 bytes")
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.host.as_deref().unwrap_or_default())?;
        match &self.prefix {
            Some(Prefix::Segments(path)) => f.write_str(path),
            Some(Prefix::Text(text)) if text.ends_with('/') => f.write_str(text),
            Some(Prefix::Text(text)) => write!(f, "{text}*"),
            None => Ok(()),
        }
    }
}
