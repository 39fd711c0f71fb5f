//! Draws real IDs, and makes up missing ones from them.

use std::hash::{BuildHasher, RandomState};

use anyhow::ensure;
use nilgate_engine::id::{Format, IdRange, canonical, decimal};

const DAY_MS: u64 = 86_400_000;
const SAMPLE: usize = 100_000;
/// The most real IDs remembered. Beyond it a guess may turn out to exist, and is left out of the figures.
const MAX_KNOWN: usize = 20_000_000;
const TRIES: usize = 32;
/// How far from `max_age` an ID must be, so as not to pass it during the drill.
const MARGIN_MS: u64 = 900_000;

pub struct Ids {
    range: IdRange,
    now_ms: u64,
    /// Hashes of the real ones.
    known: Vec<u64>,
    hasher: RandomState,
    sample: Vec<String>,
    seen: usize,
    oldest_ms: u64,
    /// The highest real integer.
    highest: u64,
}

#[derive(Clone, Copy)]
pub enum Guess {
    OutOfRange,
    BeforeToday,
    /// One that might be new: today's, or an integer above the highest.
    Today,
    Neighbour,
}

impl Ids {
    pub fn new(range: IdRange, now_ms: u64) -> Self {
        Self {
            range,
            now_ms,
            known: Vec::new(),
            hasher: RandomState::new(),
            sample: Vec::new(),
            seen: 0,
            oldest_ms: now_ms,
            highest: 0,
        }
    }

    pub fn add(&mut self, id: &str) {
        if self.known.len() < MAX_KNOWN {
            self.known.push(self.hasher.hash_one(canonical(id)));
        }
        let Some((start_ms, _)) = self.issued(id) else { return };
        self.seen += 1;
        self.highest = self.highest.max(decimal(id.as_bytes()).unwrap_or(0));
        self.oldest_ms = self.oldest_ms.min(start_ms);
        if self.sample.len() < SAMPLE {
            self.sample.push(id.to_owned());
        } else if let Some(kept) = self.sample.get_mut(fastrand::usize(..self.seen)) {
            id.clone_into(kept);
        }
    }

    pub fn finish(mut self) -> anyhow::Result<Self> {
        ensure!(!self.sample.is_empty(), "none of the IDs would pass the route's ID check");
        self.known.sort_unstable();
        Ok(self)
    }

    pub fn real(&self) -> &str {
        &self.sample[fastrand::usize(..self.sample.len())]
    }

    /// A real ID, as customers ask for them: the nth most popular gets an nth of the first's requests.
    pub fn popular(&self) -> &str {
        let rank = (self.sample.len() as f64 + 1.0).powf(fastrand::f64()) as usize;
        &self.sample[rank.clamp(1, self.sample.len()) - 1]
    }

    pub fn is_todays(&self, id: &str) -> bool {
        if self.range.formats == [Format::Integer] {
            return decimal(id.as_bytes()).is_some_and(|number| number > self.highest);
        }
        self.issued(id).is_some_and(|(_, ends_ms)| ends_ms > self.midnight_ms())
    }

    /// Makes up a missing ID. `None` if no such ID is found, as where all are taken.
    pub fn guess(&self, guess: Guess) -> Option<String> {
        let fits = |id: &String| {
            let is_real = self.known.binary_search(&self.hasher.hash_one(canonical(id))).is_ok();
            match guess {
                Guess::OutOfRange => {
                    self.range.check(id.as_bytes(), self.now_ms + MARGIN_MS).is_err() && !is_real
                }
                Guess::Today => self.is_todays(id) && !is_real,
                _ => self.issued(id).is_some() && !self.is_todays(id) && !is_real,
            }
        };
        let found = (0..TRIES).map(|_| self.alter(self.real(), guess)).find(fits);
        // Integers may have no gaps.
        match guess {
            Guess::BeforeToday | Guess::Neighbour if self.range.formats == [Format::Integer] => {
                found.or_else(|| self.guess(Guess::Today))
            }
            _ => found,
        }
    }

    fn alter(&self, real: &str, guess: Guess) -> String {
        if !self.range.holds_time() {
            return self.alter_timeless(real, guess);
        }
        let layout = self.range.formats.iter().find_map(|format| format.layout());
        let Some((number, layout)) = decimal(real.as_bytes()).zip(layout) else {
            return scramble(real, guess);
        };
        let at_ms = match guess {
            Guess::Neighbour => return number.wrapping_add_signed(fastrand::i64(-64..=64)).to_string(),
            Guess::OutOfRange => self.now_ms + self.range.max_future_ms + fastrand::u64(2..300) * DAY_MS,
            Guess::BeforeToday => {
                fastrand::u64(self.oldest_ms.min(self.midnight_ms() - 1)..self.midnight_ms())
            }
            Guess::Today => fastrand::u64(self.midnight_ms()..=self.now_ms),
        };
        let ticks = at_ms.saturating_add_signed(-layout.epoch_ms) / layout.unit_ms;
        let listed = self.range.fields.iter().fold(0, |mask, field| mask | field.bits.mask());
        let free = ((1 << layout.time.shift) - 1) & !listed;
        let kept = number & !free & !layout.time.mask();
        (kept | (ticks << layout.time.shift & layout.time.mask()) | (fastrand::u64(..) & free)).to_string()
    }

    fn alter_timeless(&self, real: &str, guess: Guess) -> String {
        let is_text = self.range.formats.contains(&Format::Text);
        match (decimal(real.as_bytes()).filter(|_| !is_text), guess) {
            (_, Guess::OutOfRange) => format!("{real}'"),
            (Some(number), Guess::Neighbour) => {
                number.saturating_add_signed(fastrand::i64(-64..=64)).to_string()
            }
            (Some(_), Guess::BeforeToday) => fastrand::u64(..=self.highest).to_string(),
            (Some(_), Guess::Today) => {
                self.highest.saturating_add(fastrand::u64(1..=self.highest.max(1_000_000))).to_string()
            }
            (None, Guess::Neighbour) if is_text => format!("{real}-{}", fastrand::u8(2..100)),
            (None, _) if is_text => format!("{real}-{}", fastrand::u32(..)),
            (None, _) => scramble(real, guess),
        }
    }

    /// The start and the end of its period, if it passes the ID check throughout the drill.
    fn issued(&self, id: &str) -> Option<(u64, u64)> {
        [0, MARGIN_MS]
            .iter()
            .try_for_each(|later| self.range.check(id.as_bytes(), self.now_ms + later))
            .ok()?;
        if !self.range.holds_time() {
            return Some((0, 0));
        }
        let periods = self.range.formats.iter().filter_map(|format| format.period_ms(id.as_bytes()));
        let nearest = periods.min_by_key(|period| period.start.abs_diff(self.now_ms.into()))?;
        Some((nearest.start.max(0) as u64, nearest.end.max(0) as u64))
    }

    fn midnight_ms(&self) -> u64 {
        self.now_ms - self.now_ms % DAY_MS
    }
}

/// Alters an ID that is not decimal. In each such format the time comes first, and any place may hold a digit.
fn scramble(real: &str, guess: Guess) -> String {
    let places = match guess {
        Guess::OutOfRange => 0..1,
        Guess::Neighbour => real.len() - 1..real.len(),
        _ => real.len().saturating_sub(10)..real.len(),
    };
    real.chars()
        .enumerate()
        .map(|(at, letter)| if places.contains(&at) { fastrand::digit(10) } else { letter })
        .collect()
}
