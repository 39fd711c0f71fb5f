//! Puts the requests of several logs in the order in which they began, in bounded memory.

use std::collections::{BTreeMap, VecDeque};

use super::log::{Log, LogEntry, Skips};

/// The size of the requests that are held back, in case earlier ones are still to come.
const HELD_BYTES: usize = 32 << 20;
/// Requests are read and sorted this much at a time.
const STEP_BYTES: usize = 512 << 10;
/// A request that ended this long before the last one released belongs to another stretch of time.
const MAX_LATE_US: u64 = 60_000_000;

pub struct Timeline {
    logs: Vec<Log>,
    /// The next request of each log, by its time and that log's index.
    heads: BTreeMap<(u64, usize), LogEntry>,
    /// The requests held back, in order. Those of one instant stay in the order in which they were read.
    held: VecDeque<OrderedEntry>,
    held_bytes: usize,
    /// The stretch and the time of the latest request released.
    released: (u32, u64),
    skips: Skips,
    /// How many requests came too late to be put in their places.
    pub late: u64,
}

pub struct OrderedEntry {
    /// Counts how often time has gone back, as where an older log was appended to a newer one.
    pub stretch: u32,
    pub entry: LogEntry,
}

impl Timeline {
    pub fn new(logs: Vec<Log>, skips: Skips) -> anyhow::Result<Self> {
        let mut timeline = Self {
            logs,
            heads: BTreeMap::new(),
            held: VecDeque::new(),
            held_bytes: 0,
            released: (0, 0),
            skips,
            late: 0,
        };
        for index in 0..timeline.logs.len() {
            timeline.refill(index)?;
        }
        Ok(timeline)
    }

    pub fn next(&mut self) -> anyhow::Result<Option<OrderedEntry>> {
        if self.held_bytes < HELD_BYTES {
            self.hold_more()?;
        }
        let Some(earliest) = self.held.pop_front() else { return Ok(None) };
        self.held_bytes -= earliest.entry.bytes();
        self.late += u64::from(earliest.at() < self.released);
        self.released = self.released.max(earliest.at());
        Ok(Some(earliest))
    }

    pub fn steps_back(&self) -> u32 {
        self.released.0
    }

    pub fn close(self) -> Skips {
        self.skips
    }

    fn refill(&mut self, index: usize) -> anyhow::Result<()> {
        if let Some(entry) = self.logs[index].next(&mut self.skips)? {
            self.heads.insert((entry.start_us, index), entry);
        }
        Ok(())
    }

    fn hold_more(&mut self) -> anyhow::Result<()> {
        let (stretch, released_us) = self.released;
        let mut fresh = Vec::new();
        while self.held_bytes < HELD_BYTES + STEP_BYTES
            && let Some(((_, index), entry)) = self.heads.pop_first()
        {
            self.refill(index)?;
            let is_long_past = entry.start_us + entry.took_us + MAX_LATE_US < released_us;
            self.held_bytes += entry.bytes();
            fresh.push(OrderedEntry { stretch: stretch + u32::from(is_long_past), entry });
        }
        // A log is nearly in order, so only the last few of those held are sorted again.
        let Some(earliest) = fresh.iter().map(OrderedEntry::at).min() else { return Ok(()) };
        fresh.splice(..0, self.held.drain(self.held.partition_point(|it| it.at() <= earliest)..));
        fresh.sort_by_key(OrderedEntry::at);
        self.held.extend(fresh);
        Ok(())
    }
}

impl OrderedEntry {
    fn at(&self) -> (u32, u64) {
        (self.stretch, self.entry.start_us)
    }
}
