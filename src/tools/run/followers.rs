//! Follows the tables that the policy's indexes name, on a thread of its own. No fault of theirs stops the site.

use std::time::Duration;

use futures_util::future::join_all;
use indicatif::ProgressBar;
use nilgate_engine::index::IndexPlan;
use nilgate_engine::policy::{Policy, TableSource};
use tokio::runtime::Builder;
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{error, warn};

use crate::Output;
use crate::database::Database;
use crate::ids::{OpenIndex, Pace, follow};
use crate::policy_file::PolicyFile;
use crate::redis_options::RedisOptions;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

pub struct Followers {
    policy: watch::Sender<String>,
    /// The namespace and the tables of the policy that is followed.
    followed: (String, Vec<Followed>),
}

#[derive(PartialEq)]
struct Followed {
    index: String,
    source: TableSource,
    plan: Option<IndexPlan>,
}

/// Sends a load's notes to the log.
struct Log;

impl Followers {
    pub fn start(file: &PolicyFile, database: Database, redis: RedisOptions) -> anyhow::Result<Self> {
        let (policy, mut changes) = watch::channel(file.text.clone());
        std::thread::Builder::new().name("followers".into()).spawn(move || -> anyhow::Result<()> {
            loop {
                let file = PolicyFile::parse(changes.borrow_and_update().clone())?;
                // Dropping the runtime closes the connections of the last policy's followers.
                Builder::new_current_thread().enable_all().build()?.block_on(async {
                    tokio::select! {
                        changed = changes.changed() => changed,
                        () = follow_all(&file.policy, &database, &redis) => changes.changed().await,
                    }
                })?;
            }
        })?;
        Ok(Self { policy, followed: followed(&file.policy) })
    }

    /// Starts them again if the new policy has other indexes.
    pub fn reload(&mut self, file: &PolicyFile) {
        let followed = followed(&file.policy);
        if self.followed != followed {
            self.followed = followed;
            self.policy.send_replace(file.text.clone());
        }
    }
}

pub fn names_tables(policy: &Policy) -> bool {
    !followed(policy).1.is_empty()
}

fn followed(policy: &Policy) -> (String, Vec<Followed>) {
    let with_tables = policy.indexes.values().filter(|index| index.source.table.is_some());
    let tables = with_tables.map(|index| Followed {
        index: index.name.to_string(),
        source: index.source.clone(),
        plan: policy.index_plan(&index.name),
    });
    (policy.namespace.to_string(), tables.collect())
}

async fn follow_all(policy: &Policy, database: &Database, redis: &RedisOptions) {
    let follow_one = async |Followed { index, source, .. }| {
        let mut pause = FIRST_PAUSE;
        let mut target = None;
        loop {
            let work = async {
                let open = match target.take() {
                    Some(open) => open,
                    None => OpenIndex::open(policy, Some(&index), redis.clone()).await?,
                };
                follow(target.insert(open), &source, database, Pace::default(), &Log).await
            };
            if let Err(fault) = work.await {
                error!("{fault:#}; guesses may pass, and it is tried again in {pause:?}");
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    };
    join_all(followed(policy).1.into_iter().map(follow_one)).await;
}

impl Output for Log {
    fn print(&self, text: &str) -> anyhow::Result<()> {
        self.note(text);
        Ok(())
    }

    fn note(&self, line: &str) {
        warn!("{}", line.trim_start_matches("warning: "));
    }

    fn progress_bar(&self, _: Option<u64>, _: &str) -> anyhow::Result<ProgressBar> {
        Ok(ProgressBar::hidden())
    }
}
