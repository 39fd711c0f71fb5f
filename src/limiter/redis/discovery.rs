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
use super::errors::describe;
use super::health::MAX_LOGGED_CAUSES;
use super::node::Node;
use super::topology::{Layout, Topology};
use crate::lock;

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
/// Between questions to Sentinels. It is short, as a replaced primary takes writes that will be lost.
const SENTINEL_PAUSE: Duration = Duration::from_millis(100);
/// Between questions to a cluster. It is long, as a cluster redirects a call that goes astray.
const CLUSTER_PAUSE: Duration = Duration::from_secs(1);
const ANSWER_TIMEOUT: Duration = Duration::from_millis(500);
/// How long to wait for a proxy to hang up, on a new connection.
const HANG_UP_TIMEOUT: Duration = Duration::from_secs(3);
const NODES_ASKED: usize = 3;
/// The errors of a server that may yet turn out to be a cluster node.
const PASSING_ERRORS: [&str; 5] = ["BUSY", "CLUSTERDOWN", "LOADING", "MASTERDOWN", "NOAUTH"];

type Found<T> = Result<T, String>;

pub async fn follow(store: Arc<Store>, seeds: Vec<Arc<Node>>, sentinel: Option<String>) {
    let mut known = None;
    let mut causes = HashSet::new();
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
                store.adopt(Topology::new(layout, |address, role| store.node(address, role)));
                known = Some(layout.clone());
            }
            Err(cause) if causes.len() < MAX_LOGGED_CAUSES && causes.insert(cause.clone()) => {
                warn!("cannot find Redis: {cause}");
            }
            _ => {}
        }
        match &found {
            Ok(_) => causes.clear(),
            Err(cause) => lock(&store.discovery_fault).clone_from(cause),
        }
        let pause = match (&known, &sentinel) {
            (Some(Layout::Endpoint(_)), _) if seeds.len() > 1 => {
                return warn!("Redis is not a cluster, so only the first URL is used");
            }
            (Some(Layout::Endpoint(_)), _) => return,
            _ if found.is_err() || store.shards().down > 0 => Duration::ZERO,
            (_, Some(_)) => SENTINEL_PAUSE,
            (_, None) => CLUSTER_PAUSE,
        };
        sleep(SHORTEST_PAUSE).await;
        let _ = timeout(pause, store.stale.notified()).await;
    }
}

/// Finds the primary. Sentinels disagree during a failover, and the one with the latest epoch is right.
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
    latest.unwrap_or(Err("no Sentinel is given".into())).map(|(_, address)| Layout::Primary(address))
}

/// Asks a few nodes, others each round, and believes the first to answer.
async fn ask_nodes(seeds: &[Arc<Node>], topology: &Topology, round: usize) -> Found<Layout> {
    let sources: Vec<_> = seeds.iter().chain(&topology.shards).collect();
    let chosen = sources.iter().cycle().skip(round % sources.len()).take(NODES_ASKED.min(sources.len()));
    let answers = chosen.map(|node| {
        Box::pin(async move {
            if topology.is_cluster() {
                return read_slots(node, ask(node, &slots_question()).await?.first());
            }
            Ok(first_layout(node).await?.unwrap_or_else(|| Layout::Endpoint(seeds[0].address.clone())))
        })
    });
    select_ok(answers).await.map(|(layout, _)| layout)
}

/// The cluster that `seed` is a node of; `None` if it is no cluster node, or does not say.
async fn first_layout(seed: &Node) -> Found<Option<Layout>> {
    let was_usable = matches!(timeout(ANSWER_TIMEOUT, seed.connection()).await, Ok(Ok(_)));
    let replies = match ask(seed, &slots_question()).await {
        Ok(replies) => replies,
        Err(_) if was_usable && hangs_up_on_cluster(seed).await => return Ok(None),
        Err(cause) => return Err(cause),
    };
    if let Some(Value::ServerError(error)) = replies.first()
        && !PASSING_ERRORS.contains(&error.code())
    {
        return Ok(None);
    }
    let layout = read_slots(seed, replies.first())?;
    if is_proxy(seed, &layout).await? { Ok(None) } else { Ok(Some(layout)) }
}

/// Whether `seed` hangs up on `CLUSTER`, as twemproxy does on any command that it does not know.
async fn hangs_up_on_cluster(seed: &Node) -> bool {
    let hangs_up = async {
        let Ok(mut connection) = seed.target.connect_and_ping().await else { return false };
        let outcome = connection.req_packed_commands(&slots_question(), 0, 1).await;
        outcome.is_err_and(|error| error.is_connection_dropped())
    };
    timeout(HANG_UP_TIMEOUT, hangs_up).await.unwrap_or(false)
}

/// Whether `seed` is a proxy that passes on the slots of a cluster behind it. Unlike a node, it serves several
/// primaries' keys.
async fn is_proxy(seed: &Node, layout: &Layout) -> Found<bool> {
    let mut question = redis::pipe();
    for key in layout.primaries().into_iter().filter_map(|primary| layout.key_of(primary)) {
        question.cmd("PTTL").arg(key);
    }
    let replies = ask(seed, &question).await?;
    Ok(replies.iter().filter(|reply| matches!(reply, Value::Int(_))).count() > 1)
}

fn slots_question() -> Pipeline {
    let mut question = redis::pipe();
    question.cmd("CLUSTER").arg("SLOTS");
    question
}

fn read_slots(node: &Node, reply: Option<&Value>) -> Found<Layout> {
    let layout = match reply {
        Some(Value::Array(slots)) => Layout::of_cluster(slots, &node.address),
        Some(Value::ServerError(error)) => return Err(format!("{}: {}", node.address, describe(error))),
        _ => None,
    };
    layout.ok_or_else(|| format!("{} names no cluster slots", node.address))
}

async fn ask(node: &Node, question: &Pipeline) -> Found<Vec<Value>> {
    let answer = async {
        let mut connection = node.connection().await?;
        connection.req_packed_commands(question, 0, question.len()).await.map_err(|error| error.to_string())
    };
    let answer = timeout(ANSWER_TIMEOUT, answer).await.unwrap_or_else(|_| Err("no answer".into()));
    answer.map_err(|cause| format!("{}: {cause}", node.address))
}
