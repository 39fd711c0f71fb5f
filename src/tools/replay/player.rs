//! Drives the filter's state machine on a log's clock: requests, ticks and responses, in order of time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::rc::Rc;

use nilgate_engine::base::{
    BUSY_TICK_MS, Grouping, Headers, IDLE_TICK_MS, Outcome, Request, Response, StreamId, Time,
};
use nilgate_engine::edge::{Edge, Output, Step};

use super::log::LogEntry;
use super::suggest::Suggester;
use super::tally::{Journal, RequestSummary};
use crate::offline::{Memory, Surroundings, start};
use crate::policy_file::PolicyFile;

/// The most requests that are delayed, and the most at the origin. Past it, they end early.
const MAX_IN_PROGRESS: usize = 65_536;
/// The time between idle ticks when there are adaptive limits, which learn from quiet minutes too.
const LEARNING_TICK_MS: u64 = 10_000;
/// The longest silence that is ticked through. A longer one is a hole in the log.
const LONGEST_QUIET_US: u64 = 86_400_000_000;

pub struct Player<'a> {
    file: &'a PolicyFile,
    surroundings: Surroundings<'a>,
    edge: Edge,
    pub memory: Rc<Memory>,
    journal: Journal,
    pub suggester: Option<Suggester>,
    pub ended_early: u64,
    learns: bool,
    stretch: u32,
    now_us: u64,
    stream: StreamId,
    delayed: BTreeMap<StreamId, RequestSummary>,
    /// The requests at the origin, by the time of their responses.
    forwarded: BinaryHeap<Reverse<(u64, StreamId, RequestSummary)>>,
}

impl<'a> Player<'a> {
    pub fn new(
        file: &'a PolicyFile,
        surroundings: Surroundings<'a>,
        suggester: Option<Suggester>,
    ) -> anyhow::Result<Self> {
        let memory = Rc::new(Memory::default());
        Ok(Self {
            file,
            edge: start(file, &surroundings, &memory)?,
            surroundings,
            memory,
            journal: Journal::default(),
            suggester,
            ended_early: 0,
            learns: file.policy.limits().any(|(_, limit)| limit.adaptive.is_some()),
            stretch: 0,
            now_us: 0,
            stream: 0,
            delayed: BTreeMap::new(),
            forwarded: BinaryHeap::new(),
        })
    }

    pub fn play(&mut self, stretch: u32, entry: &LogEntry) -> anyhow::Result<()> {
        if stretch != self.stretch {
            self.finish();
            self.edge = start(self.file, &self.surroundings, &self.memory)?;
            self.stretch = stretch;
            self.now_us = 0;
        }
        self.advance(entry.start_us);
        let attribute = |path: &[&str]| self.surroundings.attribute(entry.peer.address, path);
        let request = Request { attribute: &attribute, ..entry.request() };
        let client = Grouping::CLIENT.apply(entry.peer.address);
        let summary =
            RequestSummary { client, start_us: entry.start_us, took_us: entry.took_us, status: entry.status };
        self.stream = self.stream.wrapping_add(1);
        let step = self.edge.on_request(self.stream, &request, Time::from_us(self.now_us));
        self.memory.take_decisions(|decisions, labels| {
            self.journal.request(&summary, decisions);
            if let Some(suggester) = &mut self.suggester {
                let is_allowed = decisions.iter().any(|it| {
                    matches!(
                        labels[*it].outcome,
                        Outcome::Allowed | Outcome::ShadowAllowed | Outcome::Exempt | Outcome::ShadowExempt
                    )
                });
                suggester.add(&self.file.policy, &request, &summary, is_allowed, self.now_us / 1000);
            }
        });
        match step {
            Step::Decided(_) | Step::ReadBody => self.forward(self.stream, summary),
            Step::Wait if self.delayed.len() < MAX_IN_PROGRESS => {
                self.delayed.insert(self.stream, summary);
            }
            Step::Wait => {
                self.ended_early += 1;
                self.edge.on_end(self.stream, Time::from_us(self.now_us));
            }
        }
        Ok(())
    }

    /// Runs the clock until no request is in progress.
    pub fn finish(&mut self) {
        while !self.delayed.is_empty() || !self.forwarded.is_empty() {
            self.advance(self.next_response_us().unwrap_or(self.now_us + IDLE_TICK_MS * 1000));
        }
        if let Some(suggester) = &mut self.suggester {
            suggester.end_stretch();
        }
    }

    pub fn take_journal(&mut self) -> Journal {
        self.journal.take(&self.memory.labels())
    }

    fn advance(&mut self, until_us: u64) {
        let last_tick_us = self.now_us + if self.now_us == 0 { 0 } else { LONGEST_QUIET_US };
        loop {
            let tick_us = self.tick_ms().map(|ms| self.now_us + ms * 1000).filter(|at| *at < last_tick_us);
            let mut next_us = until_us;
            if let Some(tick_us) = tick_us {
                next_us = next_us.min(tick_us);
            }
            if let Some(response_us) = self.next_response_us() {
                next_us = next_us.min(response_us);
            }
            self.now_us = self.now_us.max(next_us);
            self.poll();
            if self.next_response_us().is_some_and(|at_us| at_us <= self.now_us) {
                self.respond();
            } else if self.now_us >= until_us {
                return;
            }
        }
    }

    /// The time until the filter's next tick. `None` while a tick can change nothing.
    fn tick_ms(&self) -> Option<u64> {
        if self.delayed.is_empty() {
            return if self.learns { Some(LEARNING_TICK_MS) } else { None };
        }
        Some(if self.edge.is_busy(Time::from_us(self.now_us)) { BUSY_TICK_MS } else { IDLE_TICK_MS })
    }

    fn poll(&mut self) {
        let mut released = Vec::new();
        while let Some(output) = self.edge.poll(Time::from_us(self.now_us)) {
            if let Output::Decided(stream, _) = output
                && let Some(summary) = self.delayed.remove(&stream)
            {
                released.push((stream, summary));
            }
        }
        // The decisions on each delayed request end with `Passed` or `Refused`.
        self.memory.take_decisions(|decisions, labels| {
            let each = decisions
                .split_inclusive(|it| matches!(labels[*it].outcome, Outcome::Passed | Outcome::Refused));
            for (decisions, (_, summary)) in each.zip(&released) {
                self.journal.note(summary, decisions);
            }
        });
        for (stream, summary) in released {
            self.forward(stream, summary);
        }
    }

    fn forward(&mut self, stream: StreamId, summary: RequestSummary) {
        if !self.edge.follows(stream) {
            return;
        }
        if self.forwarded.len() == MAX_IN_PROGRESS {
            self.ended_early += 1;
            self.respond();
        }
        self.forwarded.push(Reverse((self.now_us + summary.took_us, stream, summary)));
    }

    fn next_response_us(&self) -> Option<u64> {
        self.forwarded.peek().map(|Reverse((at_us, ..))| *at_us)
    }

    fn respond(&mut self) {
        let Some(Reverse((_, stream, summary))) = self.forwarded.pop() else { return };
        // Each response gets its own microsecond. A streak orders its results by them, and a log has none.
        self.now_us += 1;
        if let Some(status) = summary.status {
            let digits = [100, 10, 1].map(|unit| b'0' + (status / unit % 10) as u8);
            let headers = Headers(vec![(b":status", &digits)]);
            self.edge.on_response(
                stream,
                &Response { headers, from_origin: true, has_body: false },
                Time::from_us(self.now_us),
            );
        }
        self.edge.on_end(stream, Time::from_us(self.now_us));
        self.memory.take_decisions(|decisions, _| self.journal.note(&summary, decisions));
    }
}
