//! Groups any number of spots by part, in sorted runs in a temporary file.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use nilgate_engine::index::{Part, Spot};

/// The spots in one run: 16 MiB of them.
const RUN_SPOTS: usize = 1 << 20;
const SPOT_BYTES: usize = 16;
const READ_BYTES: u64 = 8 << 10;

pub struct Sorter {
    unsorted: Vec<Spot>,
    file: File,
    runs: Vec<Run>,
}

struct Run {
    next: u64,
    end: u64,
    /// Spots read ahead, in reverse order.
    read: Vec<Spot>,
}

impl Sorter {
    pub fn new() -> io::Result<Self> {
        Ok(Self { unsorted: Vec::new(), file: tempfile::tempfile()?, runs: Vec::new() })
    }

    pub fn add(&mut self, spot: Spot) {
        self.unsorted.push(spot);
    }

    pub fn spill_if_full(&mut self) -> io::Result<()> {
        if self.unsorted.len() >= RUN_SPOTS { self.spill() } else { Ok(()) }
    }

    /// Gives the seeds of `part`, and drops those of earlier parts.
    pub fn drain(&mut self, part: Part, mut take: impl FnMut(u64)) -> io::Result<()> {
        if !self.unsorted.is_empty() {
            self.spill()?;
        }
        for run in &mut self.runs {
            while let Some(spot) = run.take_up_to(part, &self.file)? {
                if spot.part == part {
                    take(spot.seed);
                }
            }
        }
        Ok(())
    }

    fn spill(&mut self) -> io::Result<()> {
        self.unsorted.sort_unstable_by_key(|spot| spot.part);
        let next = self.runs.last().map_or(0, |run| run.end);
        self.runs.push(Run { next, end: next + (self.unsorted.len() * SPOT_BYTES) as u64, read: Vec::new() });
        let mut file = io::BufWriter::with_capacity(1 << 16, &self.file);
        for Spot { part, seed } in self.unsorted.drain(..) {
            let packed = u128::from(part.period) << 96 | u128::from(part.slot) << 64 | u128::from(seed);
            file.write_all(&packed.to_le_bytes())?;
        }
        file.flush()
    }
}

impl Run {
    fn take_up_to(&mut self, part: Part, file: &File) -> io::Result<Option<Spot>> {
        if self.read.is_empty() && self.next < self.end {
            let mut bytes = vec![0; READ_BYTES.min(self.end - self.next) as usize];
            file.read_exact_at(&mut bytes, self.next)?;
            self.next += bytes.len() as u64;
            let spots =
                bytes.as_chunks::<SPOT_BYTES>().0.iter().rev().map(|bytes| u128::from_le_bytes(*bytes));
            self.read.extend(spots.map(|it| Spot {
                part: Part { period: (it >> 96) as u32, slot: (it >> 64) as u32 },
                seed: it as u64,
            }));
        }
        Ok(self.read.pop_if(|spot| spot.part <= part))
    }
}
