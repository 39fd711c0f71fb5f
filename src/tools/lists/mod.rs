//! Loads a policy's named lists from their files and URLs.

mod format;
mod source;

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use ipnet::IpNet;
use nilgate_engine::base::{MAX_POLICY_BYTES, Networks};
use nilgate_engine::policy::{ListSource, Policy};
use nilgate_engine::request::Lists;
use serde_json::{Value, json};
use tokio::runtime::Builder;

pub(crate) use self::source::Source;
use crate::Output;
use crate::offline::{counted, number};
use crate::policy_file::PolicyFile;

/// The most entries in all of a policy's lists.
const MAX_ENTRIES: usize = 1_000_000;
/// A shorter list may lose most of its entries, as one that is kept by hand does.
const FEW_ENTRIES: usize = 10;

/// A list that has been read and found sound.
#[derive(Clone, PartialEq)]
pub(crate) struct List {
    pub networks: Networks,
    pub entries: usize,
}

/// A list's name, its entries as they were written, and the list that they make.
type Reading = (Arc<str>, Vec<IpNet>, List);

impl List {
    pub fn of(entries: &[IpNet]) -> anyhow::Result<Self> {
        let networks = Networks::from_iter(entries.iter().copied());
        ensure!(!networks.covers_most(), "it covers most of the internet");
        Ok(Self { networks, entries: entries.len() })
    }

    /// Fails if it looks like `last` cut short.
    pub fn check_against(&self, last: &Self) -> anyhow::Result<()> {
        let is_cut = 2 * self.entries < last.entries && (last.entries >= FEW_ENTRIES || self.entries == 0);
        ensure!(
            !is_cut,
            "it has shrunk from {} entries to {}",
            number(last.entries as u64),
            number(self.entries as u64)
        );
        Ok(())
    }
}

pub(crate) fn check_total(entries: usize) -> anyhow::Result<()> {
    ensure!(
        entries <= MAX_ENTRIES,
        "the lists may have at most {} entries in all",
        number(MAX_ENTRIES as u64)
    );
    Ok(())
}

/// Reads the lists that are files, and so finds their mistakes. `path` is the policy's.
pub fn check_files(policy: &Policy, path: &Path) -> anyhow::Result<()> {
    read_all(Source::all(policy, path).filter(|(_, source)| source.is_file())).map(drop)
}

/// The lists that the policy at `path` does not hold itself, as they are now.
pub(crate) fn load(policy: &Policy, path: &Path) -> anyhow::Result<Lists> {
    Ok(read_all(Source::all(policy, path))?
        .into_iter()
        .map(|(name, _, list)| (name, list.networks))
        .collect())
}

/// Writes each list into the policy, as it is now.
pub(crate) fn put_in(file: PolicyFile, path: &Path, output: &dyn Output) -> anyhow::Result<PolicyFile> {
    if file.policy.list_sources.values().all(|source| *source == ListSource::Policy) {
        return Ok(file);
    }
    let mut document = file.document()?;
    for (name, entries, _) in read_all(Source::all(&file.policy, path))? {
        let count = counted(entries.len() as u64, "range");
        let text = |net: &IpNet| {
            if *net == IpNet::from(net.addr()) { IpAddr::to_string(&net.addr()) } else { net.to_string() }
        };
        document["lists"][&*name] = json!({"cidr": Value::from_iter(entries.iter().map(text))});
        ensure!(
            document.to_string().len() <= MAX_POLICY_BYTES,
            "lists.{name}: with its {count} the policy would be over {} MiB; only `nilgate run` serves a list this large",
            MAX_POLICY_BYTES >> 20
        );
        output.note(&format!(
            "note: lists.{name}: it is put in as it is now, with {count}; run this again to refresh it"
        ));
    }
    file.edit(|fields| fields["lists"] = document["lists"].take())
}

fn read_all(sources: impl Iterator<Item = (Arc<str>, Source)>) -> anyhow::Result<Vec<Reading>> {
    let mut all = Vec::new();
    let mut total = 0;
    for (name, source) in sources {
        let read = || {
            let entries = Builder::new_current_thread().enable_all().build()?.block_on(source.read())?;
            check_total(total + entries.len())?;
            List::of(&entries).map(|list| (entries, list))
        };
        let (entries, list) = read().with_context(|| format!("lists.{name}"))?;
        total += entries.len();
        all.push((name, entries, list));
    }
    Ok(all)
}
