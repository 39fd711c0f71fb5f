//! One Redis address: its connection, and a task that probes it and connects again.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::Value;
use redis::aio::MultiplexedConnection;
use tokio::sync::{Notify, watch};
use tokio::task::AbortHandle;
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};

use super::dial::{Address, Target};
use super::errors::describe;
use super::health::{Health, Log, Report};
use super::probe::{self, Answer, Prober};
use super::{keys, memory};
use crate::{exposure, lock};

/// Between probes, and between attempts to connect. There is no back-off: it would only delay recovery.
const PROBE_EVERY: Duration = Duration::from_millis(100);
/// The most attempts to connect at once. They overlap, so one whose packets were lost holds up no other.
const MAX_ATTEMPTS: usize = 8;
/// After this many calls in a row went unanswered, the next ones fail at once until a probe succeeds.
const MAX_FAILURES: u32 = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It is only asked where the shards are.
    Seed,
    /// One server, which a cluster or a Sentinel named.
    Server,
    /// The URL's own address, with any number of servers behind it.
    Endpoint,
}

/// What a store's nodes tell it.
#[derive(Default)]
pub struct Observer {
    /// Whether to count evictions and to warn of settings. A short command leaves that to the limiters.
    pub advises: bool,
    pub evicted_keys: AtomicU64,
    pub keys_moved: Notify,
}

pub struct Node {
    pub address: Address,
    pub target: Target,
    role: Role,
    link: Arc<Link>,
    tasks: Vec<AbortHandle>,
}

/// What a node shares with its task.
struct Link {
    state: watch::Sender<State>,
    failures: AtomicU32,
    /// A key to probe with from now on.
    new_key: Mutex<Option<String>>,
    probe_now: Notify,
}

#[derive(Default)]
struct State {
    report: Report,
    connection: Option<MultiplexedConnection>,
}

impl Node {
    pub fn start(target: Target, role: Role, observer: &Arc<Observer>) -> Arc<Self> {
        let link = Arc::new(Link {
            state: watch::Sender::default(),
            failures: AtomicU32::new(0),
            new_key: Mutex::default(),
            probe_now: Notify::new(),
        });
        let address = target.address();
        let keeper = Keeper {
            link: link.clone(),
            target: target.clone(),
            role,
            observer: observer.clone(),
            prober: if role == Role::Endpoint { Prober::survey() } else { Prober::of_key(keys::probe(0)) },
            log: Log::new(address.clone()),
        };
        let mut tasks = vec![tokio::spawn(keeper.run()).abort_handle()];
        if role != Role::Seed && observer.advises {
            tasks.push(tokio::spawn(memory::watch(target.clone(), observer.clone())).abort_handle());
            if target.is_plain_tcp() {
                let check = exposure::check_redis(address.host.clone(), address.port);
                tasks.push(tokio::spawn(check).abort_handle());
            }
        }
        Arc::new(Self { address, target, role, link, tasks })
    }

    /// Sets the probes' key. In a cluster, a node runs a script only for a key that it owns.
    pub fn probe_with(&self, key: String) {
        *lock(&self.link.new_key) = Some(key);
    }

    pub fn health(&self) -> Health {
        if self.link.is_tripped() { Health::Down } else { self.link.state.borrow().report.health }
    }

    /// Why it is not usable, or is only in part.
    pub fn cause(&self) -> String {
        let report = &self.link.state.borrow().report;
        if report.cause.is_empty() { "no answer".into() } else { report.cause.clone() }
    }

    pub fn index_fault(&self) -> Option<String> {
        self.link.state.borrow().report.index_fault.clone()
    }

    pub fn warnings(&self) -> Vec<String> {
        self.link.state.borrow().report.warnings.clone()
    }

    /// Whether something at this address may choose a server for each script, by its first key.
    pub fn may_route(&self) -> bool {
        self.role == Role::Endpoint && !self.link.state.borrow().report.is_one_server
    }

    /// The connection, or why the node is not usable. Waits only for a node that was never tried.
    pub async fn connection(&self) -> Result<MultiplexedConnection, String> {
        if self.health() == Health::Untried {
            let _ =
                self.link.state.subscribe().wait_for(|state| state.report.health != Health::Untried).await;
        }
        let connection = self.link.state.borrow().connection.clone();
        match connection {
            Some(connection) if self.health().is_usable() => Ok(connection),
            _ => Err(self.cause()),
        }
    }

    /// What Redis's clock will show at `moment`, or a little more.
    pub fn time_at(&self, moment: Instant) -> Option<u64> {
        Some(self.link.state.borrow().report.clock?.at(moment))
    }

    pub fn answered(&self) {
        self.link.failures.store(0, Ordering::Relaxed);
    }

    pub fn failed(&self) {
        self.link.failures.fetch_add(1, Ordering::Relaxed);
        self.link.probe_now.notify_one();
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.tasks.iter().for_each(AbortHandle::abort);
    }
}

impl Link {
    fn is_tripped(&self) -> bool {
        self.failures.load(Ordering::Relaxed) >= MAX_FAILURES
    }
}

/// The task that connects to a node and probes it.
struct Keeper {
    link: Arc<Link>,
    target: Target,
    role: Role,
    observer: Arc<Observer>,
    prober: Prober,
    log: Log,
}

impl Keeper {
    async fn run(mut self) {
        let target = self.target.clone();
        let mut pace = interval(PROBE_EVERY);
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let mut attempts = FuturesUnordered::new();
            let connection = loop {
                tokio::select! {
                    _ = pace.tick(), if attempts.len() < MAX_ATTEMPTS => attempts.push(target.connect()),
                    Some(outcome) = attempts.next() => match outcome {
                        Ok(connection) => break connection,
                        Err(error) => self.record(Report::down(target.explain(&error)), None),
                    },
                }
            };
            drop(attempts);
            let cause = self.watch(connection).await;
            self.record(Report::down(cause), None);
        }
    }

    /// Probes until the connection is of no more use, and says why.
    async fn watch(&mut self, mut connection: MultiplexedConnection) -> String {
        self.prober.forget_answers();
        loop {
            let outcome = match self.role {
                Role::Seed => ping(&mut connection).await,
                Role::Server | Role::Endpoint => self.probe(&mut connection).await,
            };
            let report = match outcome {
                Ok(report) => report,
                Err(cause) => return cause,
            };
            self.link.failures.store(0, Ordering::Relaxed);
            self.record(report, Some(connection.clone()));
            let _ = timeout(PROBE_EVERY, self.link.probe_now.notified()).await;
        }
    }

    async fn probe(&mut self, connection: &mut MultiplexedConnection) -> Result<Report, String> {
        if let Some(key) = lock(&self.link.new_key).take() {
            self.prober = Prober::of_key(key);
        }
        let have_keys_moved = self.prober.probe(connection).await?;
        if have_keys_moved {
            self.observer.keys_moved.notify_one();
        }
        let report = Report::of(&self.prober);
        // A demoted primary's host name may lead to the new one by now.
        if self.prober.answers().iter().all(|answer| matches!(answer, Answer::ReadOnly(_))) {
            return Err(report.cause);
        }
        Ok(report)
    }

    fn record(&mut self, report: Report, connection: Option<MultiplexedConnection>) {
        if self.role != Role::Seed {
            self.log.health(&report);
        }
        if self.role == Role::Endpoint {
            self.log.kind(&report);
        }
        if self.observer.advises {
            self.log.warnings(&report);
        }
        self.link.state.send_replace(State { report, connection });
    }
}

async fn ping(connection: &mut MultiplexedConnection) -> Result<Report, String> {
    let replies = probe::send(connection, redis::pipe().cmd("PING")).await?;
    Ok(match replies.first() {
        Some(Value::ServerError(error)) if error.code() != "NOPERM" => Report::down(describe(error)),
        _ => Report { health: Health::Up, ..Report::default() },
    })
}
