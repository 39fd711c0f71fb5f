//! Finds the shards, and follows them through failovers and resharding.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, select_ok};
use redis::{Pipeline, RedisError, Value, aio::ConnectionLike};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::Store;
use super::dial::Address;
use super::node::Node;
use super::topology::{Layout, Topology};

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
/// Short, because a primary that Sentinel has replaced goes on taking writes that will be lost.
const SENTINEL_PAUSE: Duration = Duration::from_millis(100);
/// Long, because a cluster redirects a call that goes astray.
const CLUSTER_PAUSE: Duration = Duration::from_secs(1);
const ANSWER_TIMEOUT: Duration = Duration::from_millis(500);
const NODES_ASKED: usize = 3;
/// While Redis is not found. The first may be only a timeout, and a later one what must be mended.
const MAX_LOGGED_CAUSES: usize = 8;

type Found<T> = Result<T, String>;

pub async fn follow(store: Arc<Store>, seeds: Vec<Arc<Node>>, sentinel: Option<String>) {
    let (mut known, mut causes) = (None, HashSet::new());
    for round in 0.. {
        let found = match &sentinel {
            Some(name) => ask_sentinels(&seeds, name).await,
            None => ask_nodes(&seeds, &store.topology(), round).await,
        };
        match &found {
            Ok(layout) if known.as_ref() != Some(layout) => {
                if known.as_ref().map(Layout::primaries) != Some(layout.primaries()) {
                    let names: Vec<_> = layout.primaries().iter().map(ToString::to_string).collect();
                    info!("using Redis at {}", names.join(", "));
                }
                store.adopt(Topology::new(layout, |address| store.node(address)));
                known = Some(layout.clone());
            }
            Err(cause) if causes.len() < MAX_LOGGED_CAUSES && causes.insert(cause.clone()) => {
                warn!("cannot find Redis: {cause}");
            }
            _ => {}
        }
        if found.is_ok() {
            causes.clear();
        }
        let pause = match (&known, &sentinel) {
            (Some(Layout::Single(_)), None) if seeds.len() > 1 => {
                return warn!("Redis is not a cluster, so only the first URL is used");
            }
            (Some(Layout::Single(_)), None) => return,
            _ if found.is_err() || store.shards().down > 0 => Duration::ZERO,
            (_, Some(_)) => SENTINEL_PAUSE,
            (_, None) => CLUSTER_PAUSE,
        };
        sleep(SHORTEST_PAUSE).await;
        let _ = timeout(pause, store.stale.notified()).await;
    }
}

/// Sentinels disagree during a failover; the one with the latest epoch is right.
async fn ask_sentinels(sentinels: &[Arc<Node>], name: &str) -> Found<Layout> {
    let mut question = redis::pipe();
    question.cmd("SENTINEL").arg("MASTER").arg(name);
    question.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name);
    let answers = join_all(sentinels.iter().map(async |sentinel| {
        let answer = Value::Array(ask(sentinel, &question).await?).extract_error();
        let read = answer.and_then(|answer| redis::from_redis_value(answer).map_err(RedisError::from));
        let (facts, (host, port)): (HashMap<String, String>, (String, u16)) =
            read.map_err(|error| format!("{}: {error}", sentinel.address))?;
        let epoch = facts.get("config-epoch").and_then(|epoch| epoch.parse::<u64>().ok());
        Ok((epoch, Address { host, port }))
    }));
    let latest = answers.await.into_iter().max_by_key(|answer: &Found<_>| answer.clone().ok());
    latest.unwrap_or(Err("no Sentinel is given".into())).map(|(_, address)| Layout::Single(address))
}

/// Asks a few nodes, others each round, and believes the first to answer.
async fn ask_nodes(seeds: &[Arc<Node>], topology: &Topology, round: usize) -> Found<Layout> {
    let mut question = redis::pipe();
    question.cmd("CLUSTER").arg("SLOTS");
    let sources: Vec<_> = seeds.iter().chain(&topology.shards).collect();
    let chosen = sources.iter().cycle().skip(round % sources.len()).take(NODES_ASKED.min(sources.len()));
    let answers = chosen.map(|node| {
        let question = &question;
        Box::pin(async move {
            let layout = match ask(node, question).await?.first() {
                Some(Value::Array(slots)) => Layout::of_cluster(slots, &node.address),
                Some(Value::ServerError(error)) if matches!(error.code(), "ERR" | "NOPERM") => {
                    (!topology.is_cluster()).then(|| Layout::Single(seeds[0].address.clone()))
                }
                _ => None,
            };
            layout.ok_or_else(|| format!("{} names no cluster slots", node.address))
        })
    });
    select_ok(answers).await.map(|(layout, _)| layout)
}

async fn ask(node: &Node, question: &Pipeline) -> Found<Vec<Value>> {
    let answer = async {
        let mut connection = node.connection().await?;
        connection.req_packed_commands(question, 0, question.len()).await.map_err(|error| error.to_string())
    };
    let answer = timeout(ANSWER_TIMEOUT, answer).await.unwrap_or_else(|_| Err("no answer".into()));
    answer.map_err(|cause| format!("{}: {cause}", node.address))
}
