//! Sends script calls, one pipeline a node. A call is sent again only when Redis says that it did not run.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use redis::{Cmd, Pipeline, RedisResult, ServerError, Value};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::warn;

use super::errors::{describe, is_out_of_memory};
use super::lua::Call;
use super::node::{Node, Role};
use super::{Store, keys};
use crate::lock;

/// The pause before another try, while a slot or a primary is moving, doubles from 1 ms to this.
const LONGEST_PAUSE_MS: u64 = 16;
/// The tries made with no pause, for a missing script and a redirection.
const PROMPT_TRIES: u32 = 2;
const MAX_TRIES: u32 = 64;
/// How long past its deadline a reply is listened for, where the caller wants it.
const LATEST_REPLY: Duration = Duration::from_secs(5);
const COMPLAIN_EVERY: Duration = Duration::from_secs(10);

/// When an error was last logged, so that one which meets every call does not flood the log.
#[derive(Default)]
pub struct Complaints(Mutex<Option<Instant>>);

struct Attempt<'a> {
    call: &'a Call,
    reply: &'a mut Option<Value>,
    /// Takes a reply that comes after the deadline.
    late: Option<oneshot::Sender<Value>>,
    /// Where a redirection pointed, in place of the slot's known owner.
    node: Option<Arc<Node>>,
    asking: bool,
    with_source: bool,
}

impl Store {
    /// One reply for each call; `None` where it failed, or was not answered by `deadline`.
    pub async fn run(&self, calls: &[Call], deadline: Instant) -> Vec<Option<Value>> {
        self.run_with_late(calls, deadline, Vec::new()).await
    }

    /// As [`Self::run`]. `late` is empty, or has for each call where its reply goes if it comes after `deadline`.
    pub async fn run_with_late(
        &self,
        calls: &[Call],
        deadline: Instant,
        late: Vec<oneshot::Sender<Value>>,
    ) -> Vec<Option<Value>> {
        if let Some(redis) = &self.simulated {
            let deadline_ms = redis.now_ms() + deadline.duration_since(Instant::now()).as_millis() as u64;
            let run = async |call: &Call| {
                let arguments = [&call.arguments[..], &[deadline_ms.to_string().into_bytes()]].concat();
                redis.eval(&call.script.source, &call.keys, &arguments).await
            };
            return join_all(calls.iter().map(run)).await;
        }
        let mut replies = vec![None; calls.len()];
        let mut late = late.into_iter();
        let first = |(call, reply)| Attempt {
            call,
            reply,
            late: late.next(),
            node: None,
            asking: false,
            with_source: false,
        };
        self.spread(calls.iter().zip(&mut replies).map(first).collect(), deadline, 0).await;
        replies
    }

    /// Sends each node its calls, and retries them by node, so that a frozen one delays no other.
    fn spread<'a>(&'a self, attempts: Vec<Attempt<'a>>, deadline: Instant, tries: u32) -> BoxFuture<'a, ()> {
        let topology = self.topology();
        let mut by_node: Vec<(Arc<Node>, Vec<Attempt>)> = Vec::new();
        for attempt in attempts {
            let owner = || topology.owner(attempt.call.keys.first()?);
            let Some(node) = attempt.node.as_ref().or_else(owner).cloned() else { continue };
            match by_node.iter_mut().find(|(known, _)| Arc::ptr_eq(known, &node)) {
                Some((_, attempts)) => attempts.push(attempt),
                None => by_node.push((node, vec![attempt])),
            }
        }
        let sent = by_node.into_iter().map(move |(node, attempts)| async move {
            let again = self.send(&node, attempts, deadline).await;
            if !again.is_empty() && tries < MAX_TRIES {
                if let Some(waits) = tries.checked_sub(PROMPT_TRIES) {
                    let pause = Duration::from_millis((1 << waits).min(LONGEST_PAUSE_MS));
                    let _ = timeout_at(deadline, sleep(pause)).await;
                }
                self.spread(again, deadline, tries + 1).await;
            }
        });
        Box::pin(async { drop(join_all(sent).await) })
    }

    /// Sends one pipeline, and returns the attempts that did not run and may succeed yet.
    async fn send<'a>(
        &self,
        node: &Arc<Node>,
        attempts: Vec<Attempt<'a>>,
        deadline: Instant,
    ) -> Vec<Attempt<'a>> {
        let Ok(Ok(mut connection)) = timeout_at(deadline, node.connection()).await else { return Vec::new() };
        if Instant::now() >= deadline {
            return Vec::new();
        }
        let mut pipeline = Pipeline::with_capacity(attempts.len());
        let deadline_ms = node.time_at(deadline).unwrap_or(u64::MAX);
        let is_routed = node.may_route();
        for attempt in &attempts {
            if attempt.asking {
                pipeline.cmd("ASKING");
            }
            pipeline.add_command(attempt.command(is_routed, deadline_ms));
        }
        let mut sent =
            Box::pin(async move { connection.send_packed_commands(&pipeline, 0, pipeline.len()).await });
        let outcome = timeout_at(deadline, &mut sent).await;
        let is_late = outcome.is_err();
        let Ok(Ok(replies)) = outcome else {
            if is_late && attempts.iter().any(|attempt| attempt.late.is_some()) {
                tokio::spawn(pass_on_late(
                    sent,
                    attempts.into_iter().map(|it| (it.asking, it.late)).collect(),
                ));
            }
            node.failed();
            self.stale.notify_one();
            return Vec::new();
        };
        node.answered();
        let mut replies = replies.into_iter();
        let settle = |attempt: Attempt<'a>| match replies.nth(attempt.asking.into())? {
            Value::ServerError(error) => self.retry(node, attempt, &error),
            reply => {
                *attempt.reply = Some(reply);
                None
            }
        };
        attempts.into_iter().filter_map(settle).collect()
    }

    fn retry<'a>(&self, node: &Node, attempt: Attempt<'a>, error: &ServerError) -> Option<Attempt<'a>> {
        match error.code() {
            "NOSCRIPT" => Some(Attempt { with_source: true, ..attempt }),
            code @ ("MOVED" | "ASK") if !self.is_one_server() => {
                let (host, port) = error.details()?.split_once(' ')?.1.rsplit_once(':')?;
                let node = Some(self.node(&node.address.neighbour(host, port.parse().ok()?), Role::Server));
                self.stale.notify_one();
                Some(Attempt { node, asking: code == "ASK", ..attempt })
            }
            "TRYAGAIN" | "READONLY" => {
                self.stale.notify_one();
                Some(Attempt { node: None, asking: false, ..attempt })
            }
            // The node's probe finds these too, and logs them once.
            "CLUSTERDOWN" | "LOADING" => None,
            _ => {
                self.complain(format_args!("Redis at {} refuses a script", node.address), error);
                None
            }
        }
    }

    /// Logs an error now and then. A full Redis is left to the probes, which log it once.
    pub fn complain(&self, what: fmt::Arguments, error: &ServerError) {
        let mut last = lock(&self.complaints.0);
        if !is_out_of_memory(error) && last.is_none_or(|last| last.elapsed() >= COMPLAIN_EVERY) {
            *last = Some(Instant::now());
            warn!("{what}: {}", describe(error));
        }
    }
}

/// Hands on the replies of a pipeline that missed its deadline.
///
/// `listeners` has, for each call of the pipeline, whether ASKING went before it and where its reply goes.
async fn pass_on_late(
    sent: impl Future<Output = RedisResult<Vec<Value>>>,
    listeners: Vec<(bool, Option<oneshot::Sender<Value>>)>,
) {
    let Ok(Ok(replies)) = timeout(LATEST_REPLY, sent).await else { return };
    let mut replies = replies.into_iter();
    for (asking, listener) in listeners {
        if let (Some(reply), Some(listener)) = (replies.nth(asking.into()), listener) {
            let _ = listener.send(reply);
        }
    }
}

impl Attempt<'_> {
    /// The script's command. Its last argument is the time, by Redis's clock, after which nobody waits for it.
    fn command(&self, is_routed: bool, deadline_ms: u64) -> Cmd {
        let Call { script, keys, arguments } = self.call;
        let route = match keys.first() {
            Some(key) if is_routed => keys::route(key),
            _ => None,
        };
        let (verb, script) = script.invocation(self.with_source);
        let bytes = keys.iter().map(String::len).chain(arguments.iter().map(Vec::len)).sum::<usize>();
        let mut command = Cmd::with_capacity(5 + keys.len() + arguments.len(), 80 + script.len() + bytes);
        command.arg(verb).arg(script).arg(route.iter().len() + keys.len()).arg(route.as_slice()).arg(keys);
        command.arg(arguments).arg(deadline_ms);
        command
    }
}
