//! What surrounds the filter: the flags that `run` and `envoy` share, and the mistakes that can be made in them.

use std::fs::File;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use serde_json::Value;

use super::upstream::{Pool, Share, Target, Upstream, pools};
use super::{Endpoint, Trust, cors, limits, tls, trust};
use crate::geoip::GeoIp;
use crate::policy_file::PolicyFile;

#[derive(clap::Args)]
pub(crate) struct Proxy {
    /// An origin: HOST:PORT, https://HOST or unix:PATH (repeats; those for one host and prefix are a pool)
    #[arg(long = "upstream", id = "upstream", value_name = "[[HOST][/PREFIX]=]TARGET")]
    pub upstreams: Vec<Upstream>,
    /// The authorities that sign https upstreams' certificates [default: the system's]
    #[arg(long, value_name = "FILE")]
    pub upstream_ca: Option<PathBuf>,
    /// Where tagged clients' reads go in place of the origin
    #[arg(long, value_name = "TARGET")]
    pub cache_upstream: Option<Target>,
    /// Where clients connect (repeats); beyond loopback, it needs --trusted-proxies or --trusted-hops
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:10000")]
    pub listen: Vec<SocketAddr>,
    #[command(flatten)]
    pub tls: tls::TlsOptions,
    /// Envoy's admin interface; beyond loopback it serves only metrics and /ready
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:9901")]
    pub admin: SocketAddr,
    /// A running `nilgate limiter`, at HOST:PORT or https://HOST:PORT (repeats)
    #[arg(long = "limiter", value_name = "HOST:PORT")]
    pub limiters: Vec<Endpoint>,
    /// The authorities that sign https limiters' certificates [default: the system's]
    #[arg(long, value_name = "FILE", env = "NILGATE_LIMITER_CA")]
    pub limiter_ca: Option<PathBuf>,
    #[command(flatten)]
    pub trust: Trust,
    /// Take connections only from --trusted-proxies, each with the client's address in the PROXY protocol
    #[arg(long)]
    pub proxy_protocol: bool,
    /// The header in which --trusted-proxies give the client's address, such as CF-Connecting-IP
    #[arg(long, value_name = "NAME", value_parser = trust::header_name)]
    pub client_header: Option<String>,
    /// Let pages at this origin read refusals, such as https://app.example or * (repeats)
    #[arg(long = "cors-origin", value_name = "ORIGIN", value_parser = cors::origin, value_delimiter = ',')]
    pub cors_origins: Vec<String>,
    #[command(flatten)]
    pub geoip: GeoIp,
    /// Append every request to this file, as JSON that `replay` reads
    #[arg(long, value_name = "FILE")]
    pub access_log: Option<PathBuf>,
    /// Near this much heap, Envoy answers new requests with 503; set it below the memory that Envoy may have
    #[arg(long, value_name = "MIB", default_value_t = limits::DEFAULT_MAX_HEAP_MIB, value_parser = clap::value_parser!(u32).range(64..))]
    pub max_heap: u32,
}

impl Proxy {
    /// Plain HTTP, before one origin.
    pub fn plain(upstream: SocketAddr, listen: SocketAddr, admin: SocketAddr, trust: Trust) -> Self {
        Self {
            upstreams: vec![Upstream { share: Share::default(), target: Target::Server(upstream.into()) }],
            upstream_ca: None,
            cache_upstream: None,
            listen: vec![listen],
            tls: tls::TlsOptions::default(),
            admin,
            limiters: Vec::new(),
            limiter_ca: None,
            trust,
            proxy_protocol: false,
            client_header: None,
            cors_origins: Vec::new(),
            access_log: None,
            geoip: GeoIp::default(),
            max_heap: limits::DEFAULT_MAX_HEAP_MIB,
        }
    }

    /// Fails for a mistake in the flags or the certificates, and returns a warning for each thing that is unwise.
    pub fn check(&self) -> anyhow::Result<Vec<String>> {
        let mut warnings = Vec::from_iter(self.trust.check(&self.listen)?);
        let needs_ranges =
            [("--proxy-protocol", self.proxy_protocol), ("--client-header", self.client_header.is_some())];
        for (flag, is_given) in needs_ranges {
            ensure!(
                !is_given || !self.trust.ranges().is_empty(),
                "{flag} is believed only from --trusted-proxies: give their ranges"
            );
        }
        for pool in self.pools() {
            let has_socket = pool.members.iter().any(|member| member.endpoint().is_none());
            let has_name = pool.members.iter().filter_map(Target::endpoint).any(Endpoint::needs_dns);
            ensure!(
                !(has_socket && has_name),
                "--upstream: a pool cannot have both a `unix:` socket and a host's name"
            );
        }
        for (flag, path) in [("--upstream-ca", &self.upstream_ca), ("--limiter-ca", &self.limiter_ca)] {
            if let Some(path) = path {
                crate::http::authorities(Some(path)).context(flag)?;
            }
        }
        warnings.extend(self.tls.check()?);
        Ok(warnings)
    }

    /// Fails if the access log cannot be written, which Envoy would not say.
    pub fn check_access_log(&self) -> anyhow::Result<()> {
        if let Some(path) = &self.access_log
            && let Err(error) = File::options().create(true).append(true).open(path)
        {
            bail!("--access-log: cannot write {}: {error}", path.display());
        }
        Ok(())
    }

    /// Every address that Envoy listens on, with its flag.
    pub fn addresses(&self) -> Vec<(&'static str, SocketAddr)> {
        let mut all = Vec::from_iter(self.listen.iter().map(|address| ("--listen", *address)));
        all.extend(self.tls.redirect_listen.iter().map(|address| ("--redirect-listen", *address)));
        all.push(("--admin", self.admin));
        all
    }

    pub fn pools(&self) -> Vec<Pool> {
        pools(&self.upstreams)
    }

    /// Whose X-Forwarded-For is believed. A balancer that speaks the PROXY protocol passes on what a client wrote.
    pub fn header_trust(&self) -> Trust {
        if self.proxy_protocol && self.client_header.is_none() {
            Trust::default()
        } else {
            self.trust.clone()
        }
    }

    /// Tells the policy where the site is parted between pools.
    pub fn with_pools(&self, file: PolicyFile) -> anyhow::Result<PolicyFile> {
        let shares =
            self.pools().into_iter().map(|pool| pool.share).filter(|share| *share != Share::default());
        let pools = Vec::from_iter(shares.map(|share| share.for_policy()));
        if pools.is_empty() {
            return Ok(file);
        }
        file.edit(|fields| {
            let own = fields.get("pools").and_then(Value::as_array).cloned().unwrap_or_default();
            fields.insert("pools".into(), [own, pools].concat().into());
        })
    }
}
