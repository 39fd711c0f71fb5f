//! `nilgate check`.

use std::path::PathBuf;

use anyhow::Context;
use indicatif::HumanBytes;
use nilgate_engine::id::Format;
use nilgate_engine::index::{IndexPlan, Shape};
use nilgate_tools::kubernetes::{Checked, policies_in};

use super::terminal::{note, print};

#[derive(clap::Args)]
pub struct Arguments {
    /// A policy in JSON or YAML, or the Kubernetes manifests that hold one
    file: PathBuf,
}

pub fn main(arguments: Arguments) -> anyhow::Result<()> {
    let path = arguments.file.display();
    for checked in policies_in(&arguments.file).with_context(|| path.to_string())? {
        let name =
            checked.resource.as_ref().map_or(path.to_string(), |resource| format!("{path}: {resource}"));
        report(&name, checked)?;
    }
    Ok(())
}

fn report(name: &str, Checked { file, warnings, .. }: Checked) -> anyhow::Result<()> {
    file.require_key_secret().with_context(|| name.to_owned())?;
    for warning in [file.warnings(), warnings].concat() {
        note(&warning);
    }
    let routes = file.policy.routes.len();
    let plural = if routes == 1 { "" } else { "s" };
    let indexes =
        file.policy.indexes.keys().filter_map(|name| Some(describe(name, &file.policy.index_plan(name)?)));
    print(&format!("{name}: valid, {routes} route{plural}\n{}", String::from_iter(indexes)))
}

fn describe(name: &str, plan: &IndexPlan) -> String {
    if !plan.holds_time() {
        let kind = if plan.formats == [Format::Integer] {
            "an exact bitmap if the IDs are dense, or else a Bloom filter"
        } else {
            "a Bloom filter"
        };
        return format!(
            "index `{name}`: {kind}; of Redis's memory it takes about {} at `capacity`\n",
            HumanBytes(plan.period_bytes())
        );
    }
    let kind = if matches!(plan.shape, Shape::Bitmap { .. }) { "an exact bitmap" } else { "a Bloom filter" };
    let daily = HumanBytes((plan.period_bytes() as f64 * 86_400_000.0 / plan.span_ms as f64) as u64);
    let all = plan
        .periods_kept()
        .map_or("without end".into(), |kept| format!("{} in all", HumanBytes(kept * plan.period_bytes())));
    format!("index `{name}`: {kind}; of Redis's memory it takes up to {daily} a day, {all}\n")
}
