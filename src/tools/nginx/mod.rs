//! Imports an nginx configuration: reads it, works out each location's gates, orders them as routes, and writes the command that serves them.

mod command;
mod config;
mod gates;
mod guards;
mod ingress;
mod keys;
mod leftovers;
mod output;
mod patterns;
mod proxies;
mod routes;

use std::path::PathBuf;

use anyhow::Context;
use nilgate_limiter::now_ms;

use self::config::Directive;
use self::gates::Catalog;
pub use self::ingress::{IngressOptions, import_ingress};
use self::output::Report;
use self::routes::Site;
use crate::Output;
use crate::policy_file::PolicyFile;

#[derive(clap::Args)]
pub struct ImportOptions {
    /// An nginx.conf, a part of one, or the output of `nginx -T`; `-` is standard input
    file: PathBuf,
    /// Import only the servers that listen here
    #[arg(long, value_name = "[ADDRESS:]PORT")]
    listen: Option<String>,
    /// Fail, and print no policy, if anything could not be carried over
    #[arg(long)]
    strict: bool,
}

/// Returns the policy. The report of what was carried over goes to `output`, even if `--strict` then fails.
pub fn import(options: &ImportOptions, output: &dyn Output) -> anyhow::Result<String> {
    let report = Report::default();
    let (root, folder) = config::load(&options.file, &report)?;
    let policy = translate(&root, options.listen.as_deref(), &report, |http, site| {
        let client_flags = proxies::advise(http, &site.scopes, &report);
        command::write(http, site, &folder, client_flags, &report);
    })?;
    report.deliver(options.strict, output).map(|()| policy)
}

/// Returns the policy for a configuration. `advise` adds to the report what its source alone needs.
fn translate(
    root: &Directive,
    listen: Option<&str>,
    report: &Report,
    advise: impl FnOnce(&Directive, &Site<'_>),
) -> anyhow::Result<String> {
    let http = root.all("http").next().unwrap_or(root);
    let mut catalog = Catalog::new(http, report);
    let mut site = routes::of_site(http, listen, &mut catalog, report)?;
    let text = output::policy(std::mem::take(&mut site.routes), &catalog)?;
    let file = PolicyFile::parse(text).context("this configuration does not fit in a policy")?;

    leftovers::list(root, report);
    advise(http, &site);
    catalog.advise();
    if let Some(warning) = file.policy.warnings(now_ms()).first() {
        report.advise(format!("Read the warnings of `nilgate check`. The first is {warning}."));
    }
    Ok(file.text)
}
