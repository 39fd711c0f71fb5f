//! `nilgate import-nginx`: reads a configuration, works out each location's gates, and orders them as routes.

mod config;
mod gates;
mod guards;
mod keys;
mod leftovers;
mod output;
mod patterns;
mod proxies;
mod routes;

use std::path::PathBuf;

use anyhow::{Context, ensure};

use self::gates::Catalog;
use self::output::Report;
use super::policy_file::PolicyFile;
use nilgate_limiter::now_ms;

#[derive(clap::Args)]
pub struct Arguments {
    /// An nginx.conf, a part of one, or the output of `nginx -T`; `-` is standard input
    file: PathBuf,
    /// Import only the servers that listen here
    #[arg(long, value_name = "[ADDRESS:]PORT")]
    listen: Option<String>,
    /// Fail, and print no policy, if anything could not be carried over
    #[arg(long)]
    strict: bool,
}

pub fn main(arguments: Arguments) -> anyhow::Result<()> {
    let report = Report::default();
    let root = config::load(&arguments.file, &report)?;
    let http = root.all("http").next().unwrap_or(&root);
    let mut catalog = Catalog::new(http, &report);
    let site = routes::of_site(http, arguments.listen.as_deref(), &mut catalog, &report)?;
    let text = output::policy(site.routes, &catalog)?;
    let file = PolicyFile::parse(text).context("this configuration does not fit in a policy")?;

    leftovers::list(&root, &report);
    proxies::advise(http, &site.scopes, &report);
    catalog.advise();
    if let Some(warning) = file.policy.warnings(now_ms()).first() {
        report.advise(format!("Read the warnings of `nilgate check`. The first is {warning}."));
    }
    // A reader that has had enough of the report still gets its policy.
    say!("{}", report.to_string().trim_end());
    ensure!(!arguments.strict || report.is_complete(), "--strict: not everything could be carried over");
    super::print(&file.text)
}
