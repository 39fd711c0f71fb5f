//! Keeps IDs that hold no time in a temporary file. Their index can be shaped only once all have been seen.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::ops::RangeInclusive;

use nilgate_engine::id::{Format, decimal};
use nilgate_engine::index::Newest;

pub struct Spool {
    file: BufWriter<File>,
    is_of_integers: bool,
    lowest: u64,
    highest: Newest,
}

impl Spool {
    pub fn new(formats: &[Format]) -> io::Result<Self> {
        let file = BufWriter::with_capacity(1 << 16, tempfile::tempfile()?);
        Ok(Self {
            file,
            is_of_integers: formats == [Format::Integer],
            lowest: u64::MAX,
            highest: Newest::default(),
        })
    }

    /// Adds an ID that fits the format, and so has no line end in it.
    pub fn add(&mut self, id: &str) -> io::Result<()> {
        if self.is_of_integers
            && let Some(number) = decimal(id.as_bytes())
        {
            self.lowest = self.lowest.min(number);
            self.highest.add(&(number..number), u64::MAX);
        }
        self.file.write_all(id.as_bytes())?;
        self.file.write_all(b"\n")
    }

    /// The highest integer below which the IDs so far lack none.
    pub fn settled(&self) -> Option<u64> {
        self.highest.settled_integer()
    }

    /// The range of the integers, but for a few strays at the top. `None` for other formats.
    pub fn integers(&self) -> Option<RangeInclusive<u64>> {
        if !self.is_of_integers {
            return None;
        }
        Some(self.settled().map_or(0..=0, |highest| self.lowest..=highest))
    }

    pub fn into_ids(self) -> io::Result<impl Iterator<Item = io::Result<String>>> {
        let mut file = self.file.into_inner()?;
        file.rewind()?;
        Ok(BufReader::with_capacity(1 << 16, file).lines())
    }
}
