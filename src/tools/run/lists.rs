//! Keeps the policy's lists fresh, and the last good one of each in force.

use std::collections::BTreeMap;
use std::future::pending;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use nilgate_engine::features::lists::pack;
use nilgate_engine::policy::Policy;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use crate::lists::{List, Source, check_total};
use crate::offline::counted;

/// How long a start or a reload waits for its URLs.
const FIRST_FETCH: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Lists {
    lists: BTreeMap<Arc<str>, Followed>,
    /// Rises with each package.
    number: u64,
}

struct Followed {
    source: Source,
    /// `None` until it has loaded.
    good: Option<List>,
    is_stale: bool,
    readings: mpsc::Receiver<anyhow::Result<List>>,
    /// Dropping it stops the reading.
    _task: JoinSet<()>,
}

impl Lists {
    /// Takes on the lists of the policy at `path`. A bad file is a mistake in the policy, and then nothing changes. A URL
    /// that fails is not, or its server could keep the site from starting, unless the site would be open without it.
    pub async fn adopt(&mut self, policy: &Policy, path: &Path) -> anyhow::Result<()> {
        let sources = BTreeMap::from_iter(Source::all(policy, path));
        let mut total = 0;
        let mut new = BTreeMap::new();
        for (name, source) in &sources {
            match self.lists.get(name) {
                Some(list) if list.source == *source && list.good.is_some() => total += list.entries(),
                old => drop(new.insert(
                    name.clone(),
                    Followed::start(source.clone(), old.and_then(|it| it.good.clone())),
                )),
            }
        }
        let deadline = Instant::now() + FIRST_FETCH;
        for (name, list) in &mut new {
            let is_needed = list.source.is_file() || (list.good.is_none() && policy.admits_only(name));
            let first = if is_needed {
                list.next().await
            } else {
                timeout_at(deadline, list.next())
                    .await
                    .unwrap_or_else(|_| Err(anyhow!("it has yet to arrive")))
            };
            match list.take(first, total).with_context(|| format!("lists.{name}")) {
                Ok(_) => {}
                Err(error) if is_needed => return Err(error),
                Err(error) => say!("error: {error:#}; {}", list.consequence()),
            }
            total += list.entries();
        }
        self.lists.retain(|name, _| sources.contains_key(name));
        self.lists.append(&mut new);
        Ok(())
    }

    /// Waits until there is something new for Envoy.
    pub async fn changed(&mut self) {
        loop {
            if self.lists.is_empty() {
                return pending().await;
            }
            let total: usize = self.lists.values().map(Followed::entries).sum();
            let waits = self
                .lists
                .iter_mut()
                .map(|(name, list)| Box::pin(async move { (list.next().await, name, list) }));
            let ((reading, name, list), ..) = futures_util::future::select_all(waits).await;
            let was_stale = list.is_stale;
            match list.take(reading, total - list.entries()) {
                Ok(true) => return say!("lists.{name}: loaded {}", counted(list.entries() as u64, "range")),
                Ok(false) => {}
                Err(error) => say!("error: lists.{name}: {error:#}; {}", list.consequence()),
            }
            if list.is_stale != was_stale {
                return;
            }
        }
    }

    /// The lists as the module takes them. `None` if there has never been one.
    pub fn package(&mut self) -> Option<String> {
        if self.lists.is_empty() && self.number == 0 {
            return None;
        }
        self.number += 1;
        let loaded =
            self.lists.iter().filter_map(|(name, list)| Some((&**name, &list.good.as_ref()?.networks)));
        Some(pack(self.number, self.lists.values().any(|list| list.is_stale), loaded))
    }
}

impl Followed {
    fn start(source: Source, good: Option<List>) -> Self {
        let (sender, readings) = mpsc::channel(1);
        let mut task = JoinSet::new();
        let read = source.clone();
        task.spawn(async move {
            let mut stamp = read.stamp();
            loop {
                let list = read.read().await.and_then(|entries| List::of(&entries));
                let has_failed = list.is_err();
                let _ = sender.send(list).await;
                read.due(&mut stamp, has_failed).await;
            }
        });
        Self { source, good, is_stale: false, readings, _task: task }
    }

    async fn next(&mut self) -> anyhow::Result<List> {
        match self.readings.recv().await {
            Some(reading) => reading,
            None => pending().await,
        }
    }

    /// Puts a reading in force if it is sound, beside `others` entries. Returns whether the list has changed.
    fn take(&mut self, reading: anyhow::Result<List>, others: usize) -> anyhow::Result<bool> {
        self.is_stale = true;
        let list = reading?;
        check_total(others + list.entries)?;
        if let Some(good) = &self.good {
            list.check_against(good)?;
        }
        self.is_stale = false;
        let has_changed = self.good.as_ref() != Some(&list);
        self.good = Some(list);
        Ok(has_changed)
    }

    fn consequence(&self) -> &'static str {
        match self.good {
            Some(_) => "the last good one stays in force",
            None => "the gates that need it do not apply until it loads",
        }
    }

    fn entries(&self) -> usize {
        self.good.as_ref().map_or(0, |list| list.entries)
    }
}
