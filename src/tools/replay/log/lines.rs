//! A file's lines, whatever its compression, byte order mark and line ends.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

pub const MAX_LINE_BYTES: usize = 128 << 10;
/// The most that is read in search of a line end. A file with none in this much is no log, and may never end.
const MAX_SCAN_BYTES: usize = 16 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub struct Lines {
    reader: BufReader<Box<dyn Read + Send>>,
    number: u64,
    /// Whether the last line ended with `\r`, so that a `\n` next belongs to it.
    after_return: bool,
}

#[derive(Default)]
pub struct Line {
    pub number: u64,
    /// The line without its end. One that is too long is cut to one byte more than [`MAX_LINE_BYTES`].
    pub text: Vec<u8>,
}

impl Lines {
    pub fn new(mut raw: impl Read + Send + 'static) -> io::Result<Self> {
        let mut start = Vec::new();
        raw.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut start)?;
        let is_gzip = start == GZIP_MAGIC;
        let whole = Cursor::new(start).chain(raw);
        let bytes: Box<dyn Read + Send> =
            if is_gzip { Box::new(MultiGzDecoder::new(whole)) } else { Box::new(whole) };
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        Ok(Self {
            reader: BufReader::with_capacity(32 << 10, Box::new(text)),
            number: 0,
            after_return: false,
        })
    }

    /// Reads the next line that is not blank. Returns false at the end.
    pub fn read(&mut self, line: &mut Line) -> io::Result<bool> {
        while self.read_any(&mut line.text)? {
            if !line.text.trim_ascii().is_empty() {
                line.number = self.number;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Reads up to the next `\n`, `\r\n` or `\r`. `BufRead::read_until` would miss a lone `\r`, and would hold all
    /// of a line that is too long.
    fn read_any(&mut self, text: &mut Vec<u8>) -> io::Result<bool> {
        text.clear();
        let mut length = 0;
        loop {
            let buffer = self.reader.fill_buf()?;
            if std::mem::take(&mut self.after_return) && buffer.starts_with(b"\n") {
                self.reader.consume(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', buffer);
            let part = &buffer[..end.unwrap_or(buffer.len())];
            let is_over = buffer.is_empty();
            text.extend_from_slice(&part[..part.len().min(MAX_LINE_BYTES + 1 - text.len())]);
            length += part.len();
            self.after_return = buffer.get(part.len()) == Some(&b'\r');
            let used = part.len() + usize::from(end.is_some());
            self.reader.consume(used);
            if end.is_some() || is_over {
                self.number += 1;
                return Ok(end.is_some() || length > 0);
            }
            if length > MAX_SCAN_BYTES {
                let number = self.number + 1;
                let mib = MAX_SCAN_BYTES >> 20;
                return Err(io::Error::other(format!("line {number} runs past {mib} MiB; is this a log?")));
            }
        }
    }
}
