//! How one period's IDs become bits. Stored parts rest on this, so it must never change.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::base::KeyHasher;
use crate::id::{Field, Layout};

/// The size of a Bloom filter's block, so that one read serves a look-up. Blocks of 64 bytes would take a tenth more
/// memory at 0.01%.
const BLOCK_BYTES: u32 = 256;
const BLOCK_BITS: u32 = BLOCK_BYTES * 8;
/// The most blocks in a part. With its header it stays just under 1 MiB, one of the sizes that Redis allocates.
const MAX_BLOCKS: u32 = 4095;
const MAX_FREE_BITS: u32 = 22;
const MAX_LINES: usize = 4096;
/// The sizes of a dense bitmap's parts. With its header each stays just under a size that Redis allocates.
const SMALL_PART_BYTES: u32 = (128 << 10) - 64;
const LARGE_PART_BYTES: u32 = (1 << 20) - 64;
/// The most integers that a bitmap of small parts spans.
const SMALL_SPAN: u64 = 1 << 26;
/// The share of guesses that a dense bitmap's overflow lets through when it counts as full.
const FULL_OVERFLOW: f64 = 0.001;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    /// One part for each line, which is the bits under `line_mask`, and one bit for each ID.
    Bitmap { line_mask: u64, free_mask: u64, lines: Vec<u32> },
    /// Parts are chosen by hash, not by line, as nobody knows how the lines will share the capacity.
    Bloom { parts: u32, blocks: u32, hashes: u32 },
    /// One bit for each integer from `first` on, in `parts` parts. One more part, the overflow, takes all other
    /// integers by hash.
    Dense { first: u64, parts: u32, bytes: u32 },
}

impl Shape {
    /// The exact shape for a layout. `None` if it leaves too many bits free.
    pub fn bitmap(layout: &Layout, fields: &[Field]) -> Option<Self> {
        let line_mask = fields.iter().fold(0, |mask, field| mask | field.bits.mask()) & !layout.time.mask();
        let free_mask = !(line_mask | layout.time.mask());
        if line_mask.count_ones() > 32 || free_mask.count_ones() > MAX_FREE_BITS {
            return None;
        }
        let mut lines = vec![0];
        for field in fields {
            if lines.len() * field.values.len() > MAX_LINES {
                return None;
            }
            let own = |value: &u64| gather(value << field.bits.shift, line_mask) as u32;
            lines = lines.iter().flat_map(|line| field.values.iter().map(move |it| line | own(it))).collect();
        }
        lines.sort_unstable();
        lines.dedup();
        Some(Self::Bitmap { line_mask, free_mask, lines })
    }

    /// The smallest Bloom filter that keeps to `false_positive` with `capacity` IDs.
    pub fn bloom(capacity: u64, false_positive: f64) -> Self {
        let hashes = (-false_positive.log2()).round().max(1.0) as u32;
        let fits = |load: &u32| blocked_error((*load).into(), hashes) <= false_positive;
        let load = (1..BLOCK_BITS / hashes).rev().find(fits).unwrap_or(1);
        let blocks = capacity.div_ceil(load.into());
        let parts = blocks.div_ceil(MAX_BLOCKS.into());
        Self::Bloom { parts: parts as u32, blocks: blocks.div_ceil(parts) as u32, hashes }
    }

    /// The bitmap for `span` integers from `first` on. `None` if it would take over `most_bytes`.
    pub fn dense(first: u64, span: u64, most_bytes: u64) -> Option<Self> {
        if span / 8 > most_bytes {
            return None;
        }
        let bytes = if span <= SMALL_SPAN { SMALL_PART_BYTES } else { LARGE_PART_BYTES };
        Some(Self::Dense { first, parts: span.div_ceil(u64::from(bytes) * 8) as u32, bytes })
    }

    pub fn is_overflow(&self, slot: u32) -> bool {
        matches!(self, Self::Dense { parts, .. } if *parts == slot)
    }

    /// How many IDs the overflow takes before it counts as full.
    pub fn overflow_capacity(&self) -> f64 {
        f64::from(self.part_bytes()) * 8.0 * FULL_OVERFLOW
    }

    /// The slots: one for each part of a period.
    pub fn slots(&self) -> Vec<u32> {
        match self {
            Self::Bitmap { lines, .. } => lines.clone(),
            Self::Bloom { parts, .. } => (0..*parts).collect(),
            Self::Dense { parts, .. } => (0..=*parts).collect(),
        }
    }

    pub fn part_bytes(&self) -> u32 {
        match self {
            Self::Bitmap { free_mask, .. } => (1u32 << free_mask.count_ones()).div_ceil(8),
            Self::Bloom { blocks, .. } => blocks * BLOCK_BYTES,
            Self::Dense { bytes, .. } => *bytes,
        }
    }

    /// The slot of a canonical ID, and the seed of its bits. `None` for a line that has no part.
    pub fn place(&self, id: &str) -> Option<(u32, u64)> {
        match self {
            Self::Bitmap { line_mask, free_mask, lines } => {
                let number = id.parse().ok()?;
                let line = gather(number, *line_mask) as u32;
                if lines.binary_search(&line).is_ok() {
                    Some((line, gather(number, *free_mask)))
                } else {
                    None
                }
            }
            Self::Bloom { parts, .. } => {
                let hash = hash(id);
                Some((((hash >> 64) as u64 % u64::from(*parts)) as u32, hash as u64))
            }
            Self::Dense { first, parts, bytes } => {
                let bits = u64::from(*bytes) * 8;
                match id.parse::<u64>().ok()?.checked_sub(*first) {
                    Some(offset) if offset / bits < u64::from(*parts) => {
                        Some(((offset / bits) as u32, offset % bits))
                    }
                    _ => Some((*parts, hash(id) as u64 % bits)),
                }
            }
        }
    }

    /// The bytes of a part that hold all of a seed's bits.
    pub fn block(&self, seed: u64) -> Range<u32> {
        let (number, bytes) = match self {
            Self::Bitmap { .. } | Self::Dense { .. } => (seed / 8, 1),
            Self::Bloom { blocks, .. } => (seed % u64::from(*blocks), BLOCK_BYTES),
        };
        number as u32 * bytes..(number as u32 + 1) * bytes
    }

    /// A seed's bits. They count from the start of the block, the highest bit of a byte first, as in Redis.
    pub fn bits(&self, seed: u64) -> impl Iterator<Item = u32> + use<> {
        let (count, exact) = match self {
            Self::Bitmap { .. } | Self::Dense { .. } => (1, Some(seed as u32 % 8)),
            Self::Bloom { hashes, .. } => (*hashes, None),
        };
        (1..=count).map(move |draw| exact.unwrap_or_else(|| mix(seed, draw) as u32 % BLOCK_BITS))
    }

    /// Whether all of a seed's bits are set. A part with no ID has no bytes, so `block` may be empty.
    pub fn holds(&self, block: &[u8], seed: u64) -> bool {
        self.bits(seed)
            .all(|bit| block.get(bit as usize / 8).is_some_and(|byte| byte & (0x80 >> (bit % 8)) != 0))
    }

    pub fn add(&self, part: &mut [u8], seed: u64) {
        let first = self.block(seed).start;
        for bit in self.bits(seed) {
            part[(first + bit / 8) as usize] |= 0x80 >> (bit % 8);
        }
    }

    /// About how many IDs a part holds, from the share of its bits that are set.
    pub fn count(&self, density: f64) -> f64 {
        let bits = f64::from(self.part_bytes()) * 8.0;
        match self {
            Self::Bitmap { .. } | Self::Dense { .. } => density * bits,
            Self::Bloom { hashes, .. } => -bits / f64::from(*hashes) * (1.0 - density).max(1e-9).ln(),
        }
    }

    /// The share of `tries` made-up IDs that `part` would let by.
    pub fn measure(&self, part: &[u8], tries: u32) -> f64 {
        let passes =
            |seed: &u64| self.holds(part.get(self.block(*seed).start as usize..).unwrap_or_default(), *seed);
        match self {
            Self::Bitmap { .. } | Self::Dense { .. } => 0.0,
            Self::Bloom { .. } => {
                (0..tries).map(|draw| mix(0, draw)).filter(passes).count() as f64 / f64::from(tries)
            }
        }
    }
}

fn hash(id: &str) -> u128 {
    u128::from_le_bytes(KeyHasher::unkeyed().part(b'i', id.as_bytes()).finish().0)
}

/// The false-positive rate with `load` IDs a block on average. Their number in one block is Poisson.
fn blocked_error(load: f64, hashes: u32) -> f64 {
    let mut chance = (-load).exp();
    let mut error = 0.0;
    for count in 1..BLOCK_BITS {
        chance *= load / f64::from(count);
        let density = 1.0 - (-f64::from(count * hashes) / f64::from(BLOCK_BITS)).exp();
        error += chance * density.powi(hashes as i32);
    }
    error
}

/// The bits of `number` under `mask`, side by side.
fn gather(number: u64, mut mask: u64) -> u64 {
    let mut gathered = 0;
    let mut taken = 0;
    while mask != 0 {
        let shift = mask.trailing_zeros();
        let run = (mask >> shift).trailing_ones();
        let ones = u64::MAX >> (64 - run);
        gathered |= (number >> shift & ones) << taken;
        mask &= !(ones << shift);
        taken += run;
    }
    gathered
}

/// The `draw`th output of SplitMix64.
fn mix(seed: u64, draw: u32) -> u64 {
    let state = seed.wrapping_add(u64::from(draw).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let state = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let state = (state ^ state >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    state ^ state >> 31
}
