//! What a node's probes add up to, and what is logged of that.

use std::collections::HashSet;

use tracing::{info, warn};

use super::dial::Address;
use super::probe::{Answer, Clock, Prober};

/// The most causes logged in one outage. The first may be only a timeout, and a later one the fault.
pub const MAX_LOGGED_CAUSES: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Untried,
    Up,
    /// Out of memory: it still answers what needs no write.
    Full,
    /// Some of the shards behind it fail.
    Partial,
    Down,
}

#[derive(Default)]
pub struct Report {
    pub health: Health,
    /// Why it is down, or partly so.
    pub cause: String,
    pub clock: Option<Clock>,
    pub is_one_server: bool,
    /// Why an index there refuses no ID.
    pub index_fault: Option<String>,
    /// What works less well than it could, though limits are counted.
    pub warnings: Vec<String>,
}

/// Logs each change once.
pub struct Log {
    address: Address,
    health: Health,
    causes: HashSet<String>,
    warnings: Vec<String>,
    is_one_server: Option<bool>,
}

impl Health {
    pub fn is_usable(self) -> bool {
        matches!(self, Self::Up | Self::Full | Self::Partial)
    }
}

impl Report {
    pub fn down(cause: String) -> Self {
        Self { health: Health::Down, cause, ..Self::default() }
    }

    pub fn of(prober: &Prober) -> Self {
        let mut servers = Vec::new();
        let mut failure = None;
        for answer in prober.answers() {
            match answer {
                Answer::Ran(server) => servers.push(server),
                Answer::Redirected => {}
                Answer::ReadOnly(cause) | Answer::Failed(cause) => failure = failure.or(Some(cause)),
            }
        }
        let health = match failure {
            Some(_) if servers.is_empty() => Health::Down,
            Some(_) => Health::Partial,
            None if servers.iter().any(|server| server.is_full) => Health::Full,
            None => Health::Up,
        };
        let index_fault = servers.iter().find(|server| !server.doubt.is_empty()).map(|server| {
            format!(
                "no index can be trusted on this Redis, as {}, so lost writes would not show",
                server.doubt
            )
        });
        let mut warnings = Vec::from_iter(index_fault.clone());
        if let Some(server) = servers.iter().find(|server| !server.lacking.is_empty()) {
            warnings.push(format!("the Redis user lacks {}, which tags and bans need", server.lacking));
        }
        // Only a survey has several answers.
        if prober.answers().len() > 1 && prober.answers().contains(&Answer::Redirected) {
            warnings.push(
                "this cluster node does not answer CLUSTER SLOTS, so every call goes through it; grant +cluster|slots"
                    .into(),
            );
        }
        Self {
            health,
            cause: failure.cloned().unwrap_or_default(),
            clock: prober.clock(),
            is_one_server: prober.is_one_server(),
            index_fault,
            warnings,
        }
    }
}

impl Log {
    pub fn new(address: Address) -> Self {
        let causes = HashSet::new();
        Self { address, health: Health::Untried, causes, warnings: Vec::new(), is_one_server: None }
    }

    pub fn health(&mut self, Report { health, cause, .. }: &Report) {
        let address = &self.address;
        if *health != self.health {
            self.health = *health;
            self.causes = HashSet::from([cause.clone()]);
            match health {
                Health::Up => info!("Redis at {address} is up"),
                Health::Full => warn!("Redis at {address} is full: what needs a write gets no verdict"),
                Health::Partial => warn!("Redis at {address} has lost some of its shards: {cause}"),
                Health::Untried | Health::Down => warn!("Redis at {address} is down: {cause}"),
            }
        } else if self.causes.len() < MAX_LOGGED_CAUSES && self.causes.insert(cause.clone()) {
            warn!("Redis at {address} still fails: {cause}");
        }
    }

    pub fn warnings(&mut self, report: &Report) {
        if !report.health.is_usable() || report.warnings == self.warnings {
            return;
        }
        for warning in report.warnings.iter().filter(|warning| !self.warnings.contains(warning)) {
            warn!("Redis at {}: {warning}", self.address);
        }
        self.warnings.clone_from(&report.warnings);
    }

    /// Logs whether a surveyed node is one server.
    pub fn kind(&mut self, report: &Report) {
        if !report.health.is_usable() || self.is_one_server == Some(report.is_one_server) {
            return;
        }
        self.is_one_server = Some(report.is_one_server);
        if report.is_one_server {
            info!("Redis at {} is one server, so a batch takes one script call", self.address);
        } else {
            info!("Redis at {} may have shards behind it, so each client takes a script call", self.address);
        }
    }
}
