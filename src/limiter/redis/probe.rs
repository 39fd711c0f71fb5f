//! Finds out what a node can do, by running a script on it.
//!
//! An address that is no cluster node may yet have shards behind it, and need not say so. So it is surveyed:
//! probed with many keys, each of which reaches the server that holds it.

use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{Pipeline, ServerError, Value};
use tokio::time::{Instant, timeout};

use super::errors::{describe, is_out_of_memory};
use super::keys;
use super::lua::PROBE;

/// The keys in a survey. They miss a shard that holds a tenth of all keys about once in 850 deployments.
const SURVEY_KEYS: u64 = 64;
/// How many of them each probe asks about, where there may be several servers.
const KEYS_A_PROBE: usize = 4;
const COMMANDS_A_KEY: usize = 3;
const WAIT: Duration = Duration::from_millis(100);
const WAITS: u32 = 10;

/// Remembers the latest answer for each of a node's keys.
pub struct Prober {
    keys: Vec<String>,
    /// One for each key, or none before a connection's first probe.
    answers: Vec<Answer>,
    /// The run ID that each key last reached, on any connection.
    homes: Vec<Option<String>>,
    /// By run ID.
    clocks: HashMap<String, Clock>,
    next: usize,
    is_one_server: bool,
}

#[derive(Clone, PartialEq)]
pub enum Answer {
    Ran(Server),
    /// Another node of a cluster owns the key.
    Redirected,
    /// The server is a replica.
    ReadOnly(String),
    Failed(String),
}

/// What a server said of itself. A text is empty where it had nothing to say.
#[derive(Clone, PartialEq)]
pub struct Server {
    run_id: String,
    pub is_full: bool,
    /// Why no index can be trusted there.
    pub doubt: String,
    /// The rights for the feeds that the user lacks, as an ACL spells them.
    pub lacking: String,
}

/// Redis's time, and a moment just before it read that.
#[derive(Clone, Copy)]
pub struct Clock {
    unix_ms: u64,
    asked: Instant,
}

impl Prober {
    /// A prober for a node that is known to be one server, and to own `key`.
    pub fn of_key(key: String) -> Self {
        Self::new(vec![key])
    }

    pub fn survey() -> Self {
        // Names that differ throughout, because some proxies' hashes keep similar ones together.
        let name = |number: u64| keys::probe(format!("{:016x}", number.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
        Self::new((1..=SURVEY_KEYS).map(name).collect())
    }

    fn new(keys: Vec<String>) -> Self {
        let homes = vec![None; keys.len()];
        Self { keys, answers: Vec::new(), homes, clocks: HashMap::new(), next: 0, is_one_server: false }
    }

    /// A new connection may lead to other servers.
    pub fn forget_answers(&mut self) {
        self.answers.clear();
        self.is_one_server = false;
    }

    pub fn answers(&self) -> &[Answer] {
        &self.answers
    }

    /// Whether a survey found that every key reaches one server, which takes any keys in one script.
    pub fn is_one_server(&self) -> bool {
        self.is_one_server
    }

    /// The clock that is furthest ahead, so that no server takes a timely script for a late one.
    pub fn clock(&self) -> Option<Clock> {
        let now = Instant::now();
        self.clocks.values().copied().max_by_key(|clock| clock.at(now))
    }

    /// Asks about the next few keys, and about all if one answers otherwise than before.
    ///
    /// Returns whether keys have moved between servers, or why the connection is of no more use.
    pub async fn probe(&mut self, connection: &mut MultiplexedConnection) -> Result<bool, String> {
        let count = if self.is_one_server || self.answers.is_empty() { 1 } else { KEYS_A_PROBE };
        let first = self.next;
        let end = self.keys.len().min(first + count);
        self.next = end % self.keys.len();
        let latest = self.ask(connection, first, end, self.is_one_server).await?;
        if self.answers.get(first..end) == Some(&latest) {
            return Ok(false);
        }
        let is_same_server = self.is_one_server && latest[0].run_id() == self.answers[0].run_id();
        if is_same_server || self.keys.len() == 1 {
            self.answers = vec![latest[0].clone(); self.keys.len()];
            self.clocks.retain(|run_id, _| latest[0].run_id().unwrap_or_default() == run_id);
            return Ok(false);
        }

        self.clocks.clear();
        self.answers = self.ask(connection, 0, self.keys.len(), false).await?;
        self.is_one_server = false;
        let run_id = self.answers[0].run_id();
        if run_id.is_some() && self.answers.iter().all(|answer| answer.run_id() == run_id) {
            let crossed = self.ask(connection, 0, 1, true).await?;
            self.is_one_server = crossed[0].run_id() == self.answers[0].run_id();
        }
        Ok(self.note_homes())
    }

    /// Returns whether two keys have parted or met. A server that restarts or fails over keeps its keys together.
    fn note_homes(&mut self) -> bool {
        let mut moves = Vec::new();
        for (home, answer) in self.homes.iter_mut().zip(&self.answers) {
            let Some(to) = answer.run_id() else { continue };
            if let Some(from) = home.replace(to.into()) {
                moves.push((from, to));
            }
        }
        moves.iter().any(|one| moves.iter().any(|other| (one.0 == other.0) != (one.1 == other.1)))
    }

    /// Probes the keys from `first` to `end`.
    ///
    /// With `crosses`, a key's answer is a failure unless a script may name keys of another slot beside it.
    async fn ask(
        &mut self,
        connection: &mut MultiplexedConnection,
        first: usize,
        end: usize,
        crosses: bool,
    ) -> Result<Vec<Answer>, String> {
        let keys = &self.keys[first..end];
        let mut asked = Instant::now();
        let mut replies = send(connection, &questions(keys, crosses, false)).await?;
        if replies.iter().any(|reply| error_in(reply).is_some_and(|error| error.code() == "NOSCRIPT")) {
            asked = Instant::now();
            replies = send(connection, &questions(keys, crosses, true)).await?;
        }
        let mut answers = Vec::new();
        for replies in replies.as_chunks().0 {
            answers.push(match read(replies) {
                Ok((server, unix_ms)) => {
                    self.clocks.insert(server.run_id.clone(), Clock { unix_ms, asked });
                    Answer::Ran(server)
                }
                Err(answer) => answer,
            });
        }
        Ok(answers)
    }
}

impl Answer {
    fn run_id(&self) -> Option<&str> {
        match self {
            Self::Ran(server) if !server.run_id.is_empty() => Some(&server.run_id),
            _ => None,
        }
    }
}

impl Clock {
    /// What it will show at `moment`, or a little more.
    pub fn at(self, moment: Instant) -> u64 {
        self.unix_ms + moment.saturating_duration_since(self.asked).as_millis() as u64 + 2
    }
}

/// A probe's commands. Each has a key, so every proxy takes it.
fn questions(keys: &[String], crosses: bool, with_source: bool) -> Pipeline {
    let mut pipeline = Pipeline::new();
    for key in keys {
        // This meets every check that a write does (memory, role, ACL, cluster state), but changes nothing.
        pipeline.cmd("SET").arg(key).arg("").arg("XX");
        // Other scripts need the right to EVAL, even once the probe's own is known by its hash.
        let mut named = vec![key.clone()];
        if crosses {
            named.extend([keys::probe(0), keys::probe(1)]);
        }
        pipeline.cmd("EVAL").arg("return 0").arg(named.len()).arg(named).arg(u64::MAX);
        let (verb, script) = PROBE.invocation(with_source);
        pipeline.cmd(verb).arg(script).arg(1).arg(key).arg(u64::MAX);
    }
    pipeline
}

/// The server and its time; or the answer, if the script did not run.
fn read(replies: &[Value; COMMANDS_A_KEY]) -> Result<(Server, u64), Answer> {
    let [write, eval, script] = replies;
    let is_full = error_in(write).is_some_and(is_out_of_memory);
    let write_error = if is_full { None } else { error_in(write) };
    if let Some(error) = write_error.or(error_in(script)).or(error_in(eval)) {
        return Err(match error.code() {
            "MOVED" | "ASK" => Answer::Redirected,
            "READONLY" => Answer::ReadOnly(describe(error)),
            _ => Answer::Failed(describe(error)),
        });
    }
    match redis::from_redis_value_ref(script) {
        Ok((unix_ms, run_id, doubt, lacking)) => Ok((Server { run_id, is_full, doubt, lacking }, unix_ms)),
        Err(_) => Err(Answer::Failed("a script's reply is not what Redis would give".into())),
    }
}

fn error_in(reply: &Value) -> Option<&ServerError> {
    if let Value::ServerError(error) = reply { Some(error) } else { None }
}

/// Sends a pipeline. It waits in steps, so a pause of this process takes only one, and is not blamed on Redis.
pub async fn send(connection: &mut MultiplexedConnection, pipeline: &Pipeline) -> Result<Vec<Value>, String> {
    let mut replies = pin!(connection.send_packed_commands(pipeline, 0, pipeline.len()));
    for _ in 0..WAITS {
        if let Ok(replies) = timeout(WAIT, &mut replies).await {
            return replies.map_err(|error| error.to_string());
        }
    }
    Err(format!("no answer in {:?}", WAIT * WAITS))
}
