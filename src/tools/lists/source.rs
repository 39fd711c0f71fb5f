//! Where a list is read from, and when it is read again.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use hyper::header::{LOCATION, USER_AGENT};
use hyper::{Request, StatusCode, Uri};
use ipnet::IpNet;
use nilgate_engine::policy::{ListSource, Policy};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::format;
use crate::http::HttpClient;

const MAX_BYTES: usize = 64 << 20;
const MAX_REDIRECTS: usize = 5;
const POLL: Duration = Duration::from_millis(500);
/// How soon a URL that has failed is tried again.
const RETRY: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq)]
pub enum Source {
    File(PathBuf),
    Url { url: String, every: Duration },
}

/// What shows that a file has changed: its time and its length.
pub type Stamp = Option<(SystemTime, u64)>;

impl Source {
    /// The lists that the policy at `path` does not hold itself.
    pub fn all(policy: &Policy, path: &Path) -> impl Iterator<Item = (Arc<str>, Self)> {
        let folder = path.parent().unwrap_or(path);
        policy.list_sources.iter().filter_map(|(name, source)| match source {
            ListSource::Policy => None,
            ListSource::File(file) => Some((name.clone(), Self::File(folder.join(file)))),
            ListSource::Url { url, every } => {
                Some((name.clone(), Self::Url { url: url.clone(), every: Duration::from_millis(every.ms) }))
            }
        })
    }

    pub fn is_file(&self) -> bool {
        matches!(self, Self::File(_))
    }

    /// No error names the URL, which may hold a key.
    pub async fn read(&self) -> anyhow::Result<Vec<IpNet>> {
        match self.clone() {
            Self::File(path) => {
                spawn_blocking(move || read_file(&path).with_context(|| path.display().to_string())).await?
            }
            Self::Url { url, .. } => {
                let body = fetch(&url).await.context("cannot fetch it")?;
                let entries = spawn_blocking(move || format::parse(&body)).await??;
                ensure!(!entries.is_empty(), "the server sent no address");
                Ok(entries)
            }
        }
    }

    pub fn stamp(&self) -> Stamp {
        let Self::File(path) = self else { return None };
        let metadata = fs::metadata(path).ok()?;
        Some((metadata.modified().ok()?, metadata.len()))
    }

    /// Waits until it should be read again. A file must have changed from `stamp`, and then been still for a moment.
    pub async fn due(&self, stamp: &mut Stamp, has_failed: bool) {
        if let Self::Url { every, .. } = self {
            return sleep(if has_failed { RETRY.min(*every) } else { *every }).await;
        }
        let mut previous = *stamp;
        loop {
            sleep(POLL).await;
            let latest = self.stamp();
            if latest != *stamp && latest == previous {
                *stamp = latest;
                return;
            }
            previous = latest;
        }
    }
}

fn read_file(path: &Path) -> anyhow::Result<Vec<IpNet>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_BYTES, "a list may be at most {} MiB", MAX_BYTES >> 20);
    format::parse(&bytes)
}

async fn fetch(url: &str) -> anyhow::Result<Bytes> {
    let client = HttpClient::with_tls(None)?;
    let mut url: Uri = url.parse()?;
    for _ in 0..=MAX_REDIRECTS {
        let request = Request::get(&url).header(USER_AGENT, concat!("nilgate/", env!("CARGO_PKG_VERSION")));
        let response = client.send_for(request.body(Bytes::new())?, MAX_BYTES).await?;
        match response.headers().get(LOCATION) {
            Some(location) if response.status().is_redirection() => {
                url = redirected(&url, location.to_str()?)?
            }
            _ if response.status() == StatusCode::OK => return Ok(response.into_body()),
            _ => bail!("the server answers {}", response.status()),
        }
    }
    bail!("it is redirected over {MAX_REDIRECTS} times")
}

/// A redirect stays on its host or goes to HTTPS, so a publisher cannot aim this process at a plain port nearby.
fn redirected(from: &Uri, location: &str) -> anyhow::Result<Uri> {
    let mut to = location.parse::<Uri>()?.into_parts();
    if to.scheme.is_none() {
        to.scheme = from.scheme().cloned();
        to.authority = to.authority.or(from.authority().cloned());
    }
    let to = Uri::from_parts(to)?;
    let is_same = to.scheme() == from.scheme() && to.authority() == from.authority();
    ensure!(is_same || to.scheme_str() == Some("https"), "it is redirected to plain HTTP elsewhere");
    Ok(to)
}
