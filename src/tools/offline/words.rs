//! Numbers, times, tables and clients' bytes, as text for a terminal.

use indicatif::HumanCount;
use jiff::Timestamp;

const MAX_SHOWN_CHARS: usize = 200;

/// Columns whose titles start with `>` are set to the right.
pub struct Table {
    titles: Vec<&'static str>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(titles: impl Into<Vec<&'static str>>) -> Self {
        Self { titles: titles.into(), rows: Vec::new() }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The table under a heading, or nothing at all if it has no rows.
    pub fn titled(&self, heading: &str) -> String {
        if self.is_empty() {
            return String::new();
        }
        let titles = Vec::from_iter(self.titles.iter().map(|title| title.trim_start_matches('>').to_owned()));
        let rows = || std::iter::once(&titles).chain(&self.rows);
        let width =
            |column| rows().filter_map(|row| row.get(column)).map(|it: &String| it.chars().count()).max();
        let widths = Vec::from_iter((0..titles.len()).filter_map(width));
        let cell = |((text, title), width): ((&String, &&str), &usize)| {
            let gap = " ".repeat(width - text.chars().count());
            if title.starts_with('>') { format!("  {gap}{text}") } else { format!("  {text}{gap}") }
        };
        let lines = rows().map(|row| String::from_iter(row.iter().zip(&self.titles).zip(&widths).map(cell)));
        let lines = lines.filter(|line| !line.trim().is_empty()).map(|line| format!("{}\n", line.trim_end()));
        format!("{heading}\n{}", String::from_iter(lines))
    }
}

/// Escapes what a terminal would obey or hide, and cuts what is long.
pub fn printable(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    let mut shown = String::new();
    for letter in text.chars().take(MAX_SHOWN_CHARS) {
        match letter {
            '"' | '\'' | '\\' => shown.push(letter),
            _ => shown.extend(letter.escape_debug()),
        }
    }
    if text.chars().nth(MAX_SHOWN_CHARS).is_some() { shown + "…" } else { shown }
}

pub fn number(count: u64) -> String {
    HumanCount(count).to_string()
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// A length of time, as a policy would write it.
pub fn span(ms: u64) -> String {
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
    let (size, unit) =
        units.into_iter().find(|(size, _)| ms > 0 && ms.is_multiple_of(*size)).unwrap_or((1, "ms"));
    format!("{}{unit}", ms / size)
}

pub fn time(unix_ms: i128) -> String {
    let time = i64::try_from(unix_ms).ok().and_then(|ms| Timestamp::from_millisecond(ms).ok());
    time.map_or_else(|| "a time after the year 9999".into(), |time| time.to_string())
}
