//! The programs that a command starts. None outlives it.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures_util::future::{LocalBoxFuture, select_all};
use rustix::process::{Pid, Signal, kill_process};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::relay::Relay;

const STARTUP_POLL: Duration = Duration::from_millis(20);
const REVIVAL_PAUSE: Duration = Duration::from_millis(500);
/// How long a child has from SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Children {
    running: Vec<(&'static str, Child)>,
    /// How to start those again that the site can do without for a moment.
    revivable: BTreeMap<&'static str, Command>,
    relays: Vec<Relay>,
    /// What lets the work in progress end, after SIGTERM.
    drain: Option<LocalBoxFuture<'static, ()>>,
}

/// Runs `work` until it ends or a signal asks to stop, then stops what it started, last first.
pub async fn supervise(work: impl AsyncFnOnce(&mut Children) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut children = Children::default();
    let mut is_drain_due = false;
    let outcome = tokio::select! {
        outcome = work(&mut children) => outcome,
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => {
            is_drain_due = true;
            Ok(())
        }
    };
    if is_drain_due && let Some(drain) = children.drain.take() {
        tokio::select! {
            () = drain => {}
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
    for (_, child) in children.running.iter_mut().rev() {
        stop(child).await;
    }
    outcome
}

impl Children {
    /// Returns once the program listens on `address`. `advice` says how to get one that is missing.
    pub async fn start(
        &mut self,
        name: &'static str,
        command: &mut Command,
        address: SocketAddr,
        advice: &str,
    ) -> anyhow::Result<()> {
        self.spawn(name, command, advice)?;
        self.unless_one_exits(async {
            while TcpStream::connect(address).await.is_err() {
                sleep(STARTUP_POLL).await;
            }
        })
        .await
    }

    pub fn spawn(&mut self, name: &'static str, command: &mut Command, advice: &str) -> anyhow::Result<()> {
        // In a group of its own, so that Ctrl-C reaches only this process, which stops them in order.
        command.stdin(Stdio::null()).process_group(0).kill_on_drop(true);
        #[cfg(target_os = "linux")]
        die_with_this_process(command);
        let child = command.spawn().map_err(|error| {
            anyhow!("cannot start {name} ({}): {error}. {advice}", command.as_std().get_program().display())
        })?;
        self.running.push((name, child));
        Ok(())
    }

    pub async fn unless_one_exits(&mut self, wait: impl Future<Output = ()>) -> anyhow::Result<()> {
        tokio::select! {
            () = wait => Ok(()),
            error = self.exit() => Err(error),
        }
    }

    /// Has SIGTERM wait for `drain` before the children are stopped. A second signal ends the wait.
    pub fn drain_by(&mut self, drain: impl Future<Output = ()> + 'static) {
        self.drain = Some(Box::pin(drain));
    }

    /// A standard output for a child that would hoard its output while the reader of ours stalls.
    pub fn relayed_stdout(&mut self) -> io::Result<Stdio> {
        let (relay, pipe) = Relay::to(io::stdout())?;
        self.relays.push(relay);
        Ok(pipe.into())
    }

    /// From now on, the child of that name is started again whenever it stops.
    pub fn revive(&mut self, name: &'static str, command: Command) {
        self.revivable.insert(name, command);
    }

    /// Signals the child of that name, if it runs.
    pub fn signal(&self, name: &str, signal: Signal) {
        let named = self.running.iter().find(|(other, _)| *other == name);
        if let Some(id) = named.and_then(|(_, child)| process_id(child)) {
            let _ = kill_process(id, signal);
        }
    }

    /// Waits until one exits for good, which is always a failure.
    pub async fn exit(&mut self) -> anyhow::Error {
        loop {
            let exits = self.running.iter_mut().map(|(_, child)| Box::pin(child.wait()));
            let (status, index, _) = select_all(exits).await;
            let (name, child) = &mut self.running[index];
            let cause = match status {
                Ok(status) => anyhow!("{name} stopped ({status}); its own message is above"),
                Err(error) => anyhow!("lost track of {name}: {error}"),
            };
            let Some(command) = self.revivable.get_mut(name) else { return cause };
            sleep(REVIVAL_PAUSE).await;
            match command.spawn() {
                Ok(successor) => *child = successor,
                Err(error) => say!("error: cannot start {name}: {error}"),
            }
            say!("error: {cause}; starting it again");
        }
    }
}

/// `None` once it has exited.
fn process_id(child: &Child) -> Option<Pid> {
    Pid::from_raw(child.id()? as i32)
}

async fn stop(child: &mut Child) {
    let Some(id) = process_id(child) else { return };
    if kill_process(id, Signal::TERM).is_err() || timeout(GRACE, child.wait()).await.is_err() {
        let _ = child.kill().await;
    }
}

/// Has the kernel kill the child when the spawning thread ends. That thread is the main one.
#[cfg(target_os = "linux")]
fn die_with_this_process(command: &mut Command) {
    use rustix::process::{getpid, getppid, set_parent_process_death_signal};

    let parent = getpid();
    let arrange = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
    };
    // SAFETY: between fork and exec the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(arrange) };
}

pub fn free_address() -> anyhow::Result<SocketAddr> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr().context("no free port")
}
