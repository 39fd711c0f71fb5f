//! Reads IDs from a list or a table, as databases and spreadsheets export them.
//!
//! An ID that is passed over would be refused to customers, so whatever is in doubt is an error.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use anyhow::{Context, bail, ensure};
use csv::ByteRecord;
use encoding_rs_io::DecodeReaderBytesBuilder;
use nilgate_engine::id::Format;

const SEPARATORS: [char; 4] = [',', '|', ';', '\t'];
const HEAD_BYTES: u64 = 64 << 10;
const MAX_ROW_BYTES: usize = 16 << 20;
/// Titles and headings before the first ID.
const MAX_HEADINGS: usize = 10;
/// A spreadsheet keeps this many digits of a number.
const KEPT_DIGITS: usize = 15;
/// From this many digits on, few IDs are a floating-point number by chance.
const FLOAT_DIGITS: usize = 18;
/// A quiet Snowflake generator leaves this many bits at zero.
const SEQUENCE_BITS: u32 = 12;
const EXPORT_AS_TEXT: &str = "export the IDs again as text, not through a spreadsheet";

pub struct IdFile<'a> {
    rows: csv::Reader<Lines<'a>>,
    row: ByteRecord,
    separator: u8,
    formats: &'a [Format],
    /// The IDs' column, and how many there are.
    column: usize,
    width: usize,
    /// The first row with an ID has been read, but not given out.
    is_ahead: bool,
    /// Long IDs, how many of them look rounded, and the line of the first.
    long: u64,
    rounded: u64,
    first_rounded_line: u64,
}

/// Text in which every line ends with LF, and no row is endless.
///
/// `csv` reads any line end, but counts lines only by LF, and errors must name the right line.
struct Lines<'a> {
    text: Box<dyn BufRead + 'a>,
    after_cr: bool,
    row_bytes: usize,
}

impl<'a> IdFile<'a> {
    /// `column` is a heading, or a number from 1. Without it, `usual` is the heading to look for.
    pub fn open(
        input: impl Read + 'a,
        column: Option<&str>,
        usual: Option<&str>,
        formats: &'a [Format],
    ) -> anyhow::Result<Self> {
        let mut text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        let mut head = Vec::new();
        text.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
        ensure!(!head.contains(&0), "this is not a text file; unpack it, or save it as CSV");
        let head_text = String::from_utf8_lossy(&head);
        let heading = if formats.contains(&Format::Text) { column.or(usual) } else { None };
        let separator = separator(&head_text, heading) as u8;
        let has_heading = heading_row(&lines_with_text(&head_text), heading).is_some();
        let text = Box::new(BufReader::new(Cursor::new(head).chain(text).chain(&b"\n"[..])));
        let mut builder = csv::ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(separator);
        let rows = builder.from_reader(Lines { text, after_cr: false, row_bytes: 0 });
        let row = ByteRecord::new();
        let mut file = Self {
            rows,
            row,
            separator,
            formats,
            column: 0,
            width: 0,
            is_ahead: false,
            long: 0,
            rounded: 0,
            first_rounded_line: 0,
        };
        file.find_column(column, usual, has_heading)?;
        Ok(file)
    }

    /// The next ID, which is in one of the formats.
    pub fn next(&mut self) -> anyhow::Result<Option<&str>> {
        if !std::mem::take(&mut self.is_ahead) && !self.advance()? {
            return Ok(None);
        }
        // A thing may have no slug.
        while self.is_of_text() && self.row.get(self.column).is_some_and(|cell| unwrap(cell).is_empty()) {
            if !self.advance()? {
                return Ok(None);
            }
        }
        self.check().with_context(|| format!("line {}", self.line()))?;
        let id = unwrap(self.row.get(self.column).unwrap_or_default());
        if id.len() > KEPT_DIGITS + 1 && id.len() <= 20 && !self.is_of_text() {
            self.long += 1;
            if looks_rounded(id) {
                if self.rounded == 0 {
                    self.first_rounded_line = self.line();
                }
                self.rounded += 1;
            }
        }
        Ok(Some(str::from_utf8(id)?))
    }

    /// Fails if most long IDs look rounded, which only all of them together can show.
    pub fn ensure_not_rounded(&self) -> anyhow::Result<()> {
        let count = self.rounded;
        let line = self.first_rounded_line;
        ensure!(
            count < 3 || count * 2 < self.long,
            "line {line}: this ID and {} more look rounded, as by a spreadsheet or a floating-point number; \
             {EXPORT_AS_TEXT} (or if they are right, add --force)",
            count - 1
        );
        Ok(())
    }

    /// Any cell may be an ID that is text, so there only its name shows a heading. `has_heading` says that one comes.
    fn find_column(
        &mut self,
        wanted: Option<&str>,
        usual: Option<&str>,
        has_heading: bool,
    ) -> anyhow::Result<()> {
        let named = |row: &ByteRecord, name: &str| {
            row.iter().position(|it| unwrap(it).eq_ignore_ascii_case(name.trim().as_bytes()))
        };
        let mut headings = ByteRecord::new();
        for count in 0.. {
            if !self.advance()? {
                return Ok(());
            }
            let is_data = match wanted.or(usual) {
                Some(name) if has_heading => named(&headings, name).is_some(),
                _ => self.row.iter().any(|cell| looks_like_id(unwrap(cell)) || self.is_id(cell)),
            };
            if is_data {
                break;
            }
            ensure!(count < MAX_HEADINGS, "line {}: no ID so far", self.line());
            headings = self.row.clone();
        }
        let filled = Vec::from_iter((0..self.row.len()).filter(|at| !self.row[*at].trim_ascii().is_empty()));
        let only = if let [only] = filled[..] { Some(only) } else { None };
        let column = match wanted {
            Some(name) => named(&headings, name).or_else(|| name.parse::<usize>().ok()?.checked_sub(1)),
            None => named(&headings, usual.unwrap_or("id")).or(only),
        };
        let choices = if headings.is_empty() { &self.row } else { &headings };
        self.column = column.with_context(|| {
            let choices = Vec::from_iter(choices.iter().take(12).map(quote)).join(", ");
            format!(
                "line {}: say which column holds the IDs, with --column NAME or NUMBER; there are {choices}",
                self.line()
            )
        })?;
        self.width = choices.len().max(self.column + 1);
        self.is_ahead = true;
        Ok(())
    }

    /// Skips blank rows, and the rules and the count that database shells print.
    fn advance(&mut self) -> anyhow::Result<bool> {
        loop {
            self.rows.get_mut().row_bytes = 0;
            let line = self.rows.position().line();
            if !self.rows.read_byte_record(&mut self.row).with_context(|| format!("line {line}"))? {
                return Ok(false);
            }
            let text = self.row.as_slice().trim_ascii();
            let is_count = (text.starts_with(b"(")
                && (text.ends_with(b" rows)") || text.ends_with(b" row)")))
                || (text.ends_with(b" sec)") && memchr::memmem::find(text, b" in set").is_some());
            // Dashes alone can be a slug.
            let may_be_id =
                self.is_of_text() && self.width == 1 && text.contains(&b'-') && !text.contains(&b'+');
            if may_be_id || (!is_count && !text.iter().all(|byte| b"-+= \t".contains(byte))) {
                return Ok(true);
            }
        }
    }

    fn check(&self) -> anyhow::Result<()> {
        let cell = self.row.get(self.column).unwrap_or_default();
        let is_too_wide = self.row.iter().skip(self.width).any(|extra| !extra.trim_ascii().is_empty());
        let start = self.row.as_slice();
        ensure!(!start.starts_with(b"{\""), "this is JSON; give one ID a line, or a CSV file");
        // As a spreadsheet shows a long number, such as 1.23457E+11. It would pass for text.
        let is_scientific =
            matches!(unwrap(cell), [b'1'..=b'9', b'.', .., b'E', b'+', b'0'..=b'9', b'0'..=b'9']);
        if is_too_wide || is_scientific || !self.is_id(cell) {
            // A decimal comma cuts a rounded number in two.
            let rest = if is_too_wide { self.row.get(self.column + 1).unwrap_or_default() } else { &[] };
            let has_exponent = |text: &[u8]| text.windows(2).any(|pair| pair.eq_ignore_ascii_case(b"e+"));
            let is_float = unwrap(cell).len() > KEPT_DIGITS && unwrap(cell).ends_with(b".0");
            if has_exponent(cell) || has_exponent(rest) || is_float {
                let whole = if has_exponent(rest) { [cell, b",", rest].concat() } else { cell.to_vec() };
                bail!("{} has been rounded, and is no longer the ID; {EXPORT_AS_TEXT}", quote(&whole));
            }
            if is_too_wide {
                bail!("the row has {} columns, not {}", self.row.len(), self.width);
            }
            ensure!(
                str::from_utf8(cell).is_ok(),
                "{} is not valid UTF-8; save the file as UTF-8",
                quote(cell)
            );
            bail!("{} is not an ID in the policy's format", quote(cell));
        }
        let inner_lines = self.row.as_slice().split(|byte| *byte == b'\n').skip(1);
        let mut inner_rows = inner_lines.map(|line| line.split(|byte| *byte == self.separator));
        if inner_rows.any(|mut cells| {
            cells.clone().count() > 1 && cells.nth(self.column).is_some_and(|it| self.is_id(it))
        }) {
            bail!(
                "a quotation mark that is not closed seems to swallow the next rows; export the ID column alone"
            );
        }
        Ok(())
    }

    fn is_id(&self, cell: &[u8]) -> bool {
        self.formats.iter().any(|format| format.fits(unwrap(cell)))
    }

    fn is_of_text(&self) -> bool {
        self.formats.contains(&Format::Text)
    }

    /// The line on which the present row begins.
    fn line(&self) -> u64 {
        let inner = self.row.as_slice().iter().filter(|byte| **byte == b'\n').count() as u64;
        self.rows
            .position()
            .line()
            .saturating_sub(1 + inner)
            .max(self.row.position().map_or(1, csv::Position::line))
    }
}

impl Read for Lines<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.after_cr && self.text.fill_buf()?.starts_with(b"\n") {
            self.text.consume(1);
        }
        let count = self.text.read(buffer)?;
        let mut kept = 0;
        self.after_cr = false;
        for at in 0..count {
            let byte = buffer[at];
            buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
            kept += usize::from(!(self.after_cr && byte == b'\n'));
            self.after_cr = byte == b'\r';
        }
        self.row_bytes += kept;
        if self.row_bytes > MAX_ROW_BYTES {
            return Err(io::Error::other(format!("a row is longer than {} MiB", MAX_ROW_BYTES >> 20)));
        }
        Ok(kept)
    }
}

fn lines_with_text(head: &str) -> Vec<&str> {
    head.split(['\r', '\n']).filter(|line| line.contains(char::is_alphanumeric)).collect()
}

/// Which of the first `lines` has `heading` as a cell.
fn heading_row(lines: &[&str], heading: Option<&str>) -> Option<usize> {
    let heading = heading.filter(|it| it.parse::<usize>().is_err())?.trim().as_bytes();
    let has_heading = |line: &&str| {
        line.split(SEPARATORS).any(|cell| unwrap(cell.as_bytes()).eq_ignore_ascii_case(heading))
    };
    // In one column, a later line of that text is an ID, and so are those above it.
    let is_a_table = |at: &usize| *at == 0 || lines[*at].contains(SEPARATORS);
    lines.iter().take(MAX_HEADINGS).position(has_heading).filter(is_a_table)
}

/// The commonest separator outside quotes in the first row of data, or in the line above it.
fn separator(head: &str, heading: Option<&str>) -> char {
    let has_id = |line: &&str| line.split(SEPARATORS).any(|cell| looks_like_id(unwrap(cell.as_bytes())));
    let lines = lines_with_text(head);
    let first =
        heading_row(&lines, heading).map(|at| at + 1).or_else(|| lines.iter().position(has_id)).unwrap_or(0);
    let count = |at: usize, separator: char| {
        lines
            .get(at)
            .map_or(0, |line| line.split('"').step_by(2).map(|it| it.matches(separator).count()).sum())
    };
    let weight =
        |it: &char| (count(first.saturating_sub(1), *it).min(count(first, *it)), count(first, *it).min(1));
    SEPARATORS.into_iter().rev().max_by_key(|it| (weight(it), weight(it).1 > 0 && *it != ',')).unwrap_or(',')
}

/// A cell without what people and programs put round an ID to keep it whole: `'123`, `="123"`.
fn unwrap(cell: &[u8]) -> &[u8] {
    let is_wrapping = |byte: &&u8| byte.is_ascii_whitespace() || b"\"'=".contains(byte);
    let cell = &cell[cell.iter().take_while(is_wrapping).count()..];
    &cell[..cell.len() - cell.iter().rev().take_while(is_wrapping).count()]
}

/// Whether a cell is meant as an ID, even a broken one, and so is no heading. A date may be a title.
fn looks_like_id(cell: &[u8]) -> bool {
    let is_date = cell.len() == 10 && cell[4] == b'-' && cell[7] == b'-';
    let is_long =
        cell.len() > KEPT_DIGITS && cell.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'-');
    let has_digits = cell.iter().filter(|byte| byte.is_ascii_digit()).count() > KEPT_DIGITS / 2;
    !is_date
        && !cell.contains(&b' ')
        && (cell.first().is_some_and(u8::is_ascii_digit) || (is_long && has_digits))
}

fn quote(cell: &[u8]) -> String {
    format!("{:?}", format!("{:.40}", String::from_utf8_lossy(cell.trim_ascii())))
}

/// Whether an ID looks cut to 15 digits by a spreadsheet, or held as a double by pandas or JavaScript.
fn looks_rounded(id: &[u8]) -> bool {
    let number = str::from_utf8(id).ok().and_then(|it| it.parse().ok());
    let is_double = |number: u64| {
        let double = number as f64;
        (double as u64 == number && number.trailing_zeros() < SEQUENCE_BITS)
            || (id.ends_with(b"0") && double.to_string().as_bytes() == id)
    };
    id[KEPT_DIGITS..].iter().all(|digit| *digit == b'0')
        || (id.len() >= FLOAT_DIGITS && number.is_some_and(is_double))
}
