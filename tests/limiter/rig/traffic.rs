//! One question after another, in the background, while a test breaks something.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::task::JoinHandle;

use super::{Caller, Draw};
use crate::support::process::{PATIENCE, eventually};

const PAUSE: Duration = Duration::from_millis(1);

pub struct Traffic {
    progress: Arc<Progress>,
    task: JoinHandle<Report>,
}

#[derive(Default)]
struct Progress {
    admitted: AtomicU32,
    stop: AtomicBool,
}

#[derive(Debug, Default)]
pub struct Report {
    pub admitted: u32,
    pub unanswered: u32,
    /// Between two verdicts.
    pub longest_gap: Duration,
}

impl Traffic {
    /// The limits must be too high to reach.
    pub async fn start(caller: &Caller, draws: &[&Draw]) -> Self {
        let (caller, progress) = (caller.clone(), Arc::<Progress>::default());
        let draws = draws.iter().copied().cloned().collect();
        let traffic = Self { task: tokio::spawn(run(caller, draws, progress.clone())), progress };
        traffic.flows().await;
        traffic
    }

    pub fn admitted(&self) -> u32 {
        self.progress.admitted.load(Relaxed)
    }

    /// Waits for some more admissions.
    pub async fn flows(&self) {
        let wanted = self.admitted() + 20;
        eventually("traffic flows", async || self.admitted() >= wanted).await;
    }

    pub async fn finish(self) -> Report {
        self.flows().await;
        self.progress.stop.store(true, Relaxed);
        self.task.await.unwrap()
    }
}

async fn run(caller: Caller, draws: Vec<Draw>, progress: Arc<Progress>) -> Report {
    let (draws, mut report, mut answered) = (Vec::from_iter(&draws), Report::default(), Instant::now());
    while !progress.stop.load(Relaxed) && answered.elapsed() < PATIENCE {
        if let Ok(Some(verdict)) = caller.try_ask(&draws).await {
            assert!(verdict.waits_ms.is_empty());
            report.admitted = progress.admitted.fetch_add(1, Relaxed) + 1;
            report.longest_gap = report.longest_gap.max(answered.elapsed());
            answered = Instant::now();
        } else {
            report.unanswered += 1;
        }
        tokio::time::sleep(PAUSE).await;
    }
    report
}
