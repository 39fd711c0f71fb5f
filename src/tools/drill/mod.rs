//! Rehearses an attack of guessed IDs, amid real traffic, on the operator's own stack.

mod client;
mod ids;
mod report;
mod traffic;

use std::fs::File;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use nilgate_engine::base::Span;
use nilgate_engine::policy::IdCheck;
use nilgate_limiter::now_ms;

use self::client::{Site, SiteClient};
use self::ids::Ids;
pub use self::report::Report;
use self::traffic::Drill;
use crate::demo;
use crate::flags::{choose, parse_span};
use crate::ids::IdFile;
use crate::policy_file::PolicyFile;
use crate::process::raise_descriptor_limit;

const LONGEST: Span = Span::seconds(600);
const DEMO: &str = "http://127.0.0.1:10000";

#[derive(clap::Args)]
#[command(
    after_help = "Clients' addresses are made up in X-Forwarded-For, so Envoy must trust this machine as a proxy."
)]
pub struct DrillOptions {
    /// An Envoy of yours, as http://HOST:PORT [default: the demo's, http://127.0.0.1:10000]
    #[arg(long, value_name = "URL")]
    target: Option<Site>,
    /// The policy that it runs [default: the demo's]
    #[arg(long, value_name = "FILE", requires_all = ["ids", "target"])]
    policy: Option<PathBuf>,
    /// IDs that exist, as `ids load` takes them
    #[arg(long, value_name = "FILE", requires = "policy")]
    ids: Option<PathBuf>,
    /// The column that holds them
    #[arg(long, value_name = "NAME|NUMBER", requires = "ids")]
    column: Option<String>,
    /// A route with `id` [default: the only one]
    #[arg(long, value_name = "NAME")]
    route: Option<String>,
    /// What to ask for, with {id} in it [default: from the route]
    #[arg(long, value_name = "PATH")]
    path: Option<String>,
    /// The same site without nilgate, to measure the added latency against
    #[arg(long, value_name = "URL")]
    baseline: Option<Site>,
    /// A header for every request, such as 'Host: shop.example.com' (repeats)
    #[arg(long = "header", short = 'H', value_name = "NAME: VALUE", value_parser = header)]
    headers: Vec<(HeaderName, HeaderValue)>,
    /// Requests a second during the attack, up to 20000
    #[arg(long, value_name = "N", default_value_t = 400, value_parser = clap::value_parser!(u32).range(1..=20_000))]
    rate: u32,
    /// Up to 10m; the first and the last sixth have only real traffic
    #[arg(long, value_name = "TIME", default_value = "12s", value_parser = parse_span)]
    duration: Span,
}

impl DrillOptions {
    /// A drill on the demo that listens at `address`.
    pub(crate) fn on_demo(address: SocketAddr, rate: u32, duration: Span) -> Self {
        Self {
            target: Some(address.into()),
            policy: None,
            ids: None,
            column: None,
            route: None,
            path: None,
            baseline: None,
            headers: Vec::new(),
            rate,
            duration,
        }
    }
}

pub async fn run(options: DrillOptions) -> anyhow::Result<Report> {
    ensure!(options.duration <= LONGEST, "--duration is at most 10m");
    raise_descriptor_limit();
    let file = match &options.policy {
        Some(path) => PolicyFile::load(path)?,
        None => PolicyFile::parse(demo::EXAMPLE.into())?,
    };
    let routes = file.policy.routes.iter().filter_map(|route| Some((route, route.id.as_ref()?)));
    let (route, check) =
        choose("--route", "route with `id`", routes, |it| &it.0.name, options.route.as_deref())?;
    let path = options.path.clone().or_else(|| own_path(&file, &route.name, check));
    let path =
        path.filter(|path| path.starts_with('/') && path.matches('{').count() == 1 && path.contains("{id}"));
    let path = path.context("say what to ask for, as in --path '/content/{id}'")?;

    let mut ids = Ids::new(check.range.clone(), now_ms());
    match &options.ids {
        Some(path) => read_ids(path, options.column.as_deref(), check, &mut ids)
            .with_context(|| path.display().to_string())?,
        None => demo::origin::articles(now_ms()).for_each(|id| ids.add(&id.to_string())),
    }
    let site = options.target.map_or_else(|| DEMO.parse(), Ok).map_err(anyhow::Error::msg)?;
    let headers = HeaderMap::from_iter(options.headers);
    let target = SiteClient::new(site, headers.clone());
    let baseline = match options.policy {
        Some(_) => options.baseline,
        None => options.baseline.or(Some(demo_origin(&target).await?)),
    };
    let drill = Drill {
        target,
        baseline: baseline.map(|site| SiteClient::new(site, headers)),
        route: Arc::clone(route),
        path,
        rate: options.rate,
        duration: Duration::from_millis(options.duration.ms),
    };
    Arc::new(drill).run(ids.finish()?).await
}

/// Asks the demo for its origin, so that no load goes to something that only happens to have its port.
async fn demo_origin(target: &SiteClient) -> anyhow::Result<Site> {
    let answer = target.get(demo::origin::ADDRESS_PATH, HeaderMap::new()).await;
    let address =
        answer.ok().and_then(|answer| str::from_utf8(answer.body()).ok()?.parse::<SocketAddr>().ok());
    let address = address.filter(|address| address.ip().is_loopback()).with_context(|| {
        format!(
            "no demo answers at {}; start it with `make run`, or give --target, --policy and --ids",
            target.site
        )
    })?;
    Ok(address.into())
}

fn read_ids(path: &Path, column: Option<&str>, check: &IdCheck, ids: &mut Ids) -> anyhow::Result<()> {
    let usual = check.indexes.first().and_then(|index| index.source.column.as_deref());
    let mut file = IdFile::open(File::open(path)?, column, usual, &check.range.formats)?;
    while let Some(id) = file.next()? {
        ids.add(id);
    }
    Ok(())
}

fn own_path(file: &PolicyFile, route: &str, check: &IdCheck) -> Option<String> {
    let policy = file.document().ok()?;
    let template =
        policy["routes"].as_array()?.iter().find(|it| it["name"] == route)?["match"]["path"].as_str()?;
    match check.from.to_string().split_once(':')? {
        ("path", name) => Some(template.replace(&format!("{{{name}}}"), "{id}")),
        ("query", name) => Some(format!("{template}?{name}={{id}}")),
        _ => None,
    }
}

fn header(text: &str) -> anyhow::Result<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':').context("expected NAME: VALUE")?;
    Ok((name.trim().parse()?, value.trim().parse()?))
}
