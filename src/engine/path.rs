//! The ways in which an origin might read a request's path.

use std::borrow::Cow;

use percent_encoding::percent_decode;

/// A path decoded once, with slashes merged and dot segments resolved.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reading<'a> {
    pub segments: Vec<Cow<'a, str>>,
    pub trailing_slash: bool,
    pub had_dot_segment: bool,
}

/// What an origin takes for a separator, besides `/`.
#[derive(Clone, Copy)]
struct Dialect {
    separators: &'static [char],
    drops_parameters: bool,
}

impl<'a> Reading<'a> {
    /// The one reading of a path that holds nothing to decode, resolve or drop, as nearly all do.
    pub fn plain(target: &'a [u8]) -> Option<Self> {
        let path = str::from_utf8(without_query(target)).ok()?;
        let mut segments = Vec::with_capacity(4);
        let mut start = 0;
        for (at, byte) in path.bytes().chain([b'/']).enumerate() {
            match byte {
                b'%' | b'\\' | b';' => return None,
                b'.' if at == start => return None,
                b'/' => {
                    segments.extend((at > start).then(|| Cow::Borrowed(&path[start..at])));
                    start = at + 1;
                }
                _ => {}
            }
        }
        Some(Self {
            segments,
            trailing_slash: path.is_empty() || path.ends_with('/'),
            had_dot_segment: false,
        })
    }

    /// Every different reading, the most divided first. There is one unless the path holds `%2F`, `\` or `;`.
    pub fn all(target: &'a [u8]) -> Vec<Self> {
        const SEPARATORS: [&[char]; 4] = [&['/', '\\'], &['/'], &['\\'], &[]];
        let path = without_query(target);
        let holds = |marks: &[u8]| path.iter().any(|byte| marks.contains(byte));
        let separators = if holds(b"%\\") { &SEPARATORS } else { &SEPARATORS[3..] };
        let dropping = if holds(b"%;") { &[true, false][..] } else { &[true] };
        let dialects = dropping.iter().flat_map(|drops| separators.iter().map(|it| (*it, *drops)));
        let mut readings = Vec::with_capacity(1);
        for (separators, drops_parameters) in dialects {
            let reading = Self::read(path, Dialect { separators, drops_parameters });
            if !readings.contains(&reading) {
                readings.push(reading);
            }
        }
        readings
    }

    pub fn as_nginx(target: &'a [u8]) -> Self {
        Self::read(without_query(target), Dialect { separators: &['/'], drops_parameters: false })
    }

    /// With a leading slash, and no trailing one but for the root.
    pub fn text(&self) -> String {
        format!("/{}", self.segments.join("/"))
    }

    fn read(path: &'a [u8], dialect: Dialect) -> Self {
        let mut reading = Self::default();
        for raw in path.split(|byte| *byte == b'/') {
            let decoded = percent_decode(raw).decode_utf8_lossy();
            if decoded.contains(dialect.separators) {
                decoded
                    .split(dialect.separators)
                    .for_each(|part| reading.push(part.to_owned().into(), dialect));
            } else {
                reading.push(decoded, dialect);
            }
        }
        reading
    }

    fn push(&mut self, mut segment: Cow<'a, str>, dialect: Dialect) {
        if let Some(at) = segment.find(';').filter(|_| dialect.drops_parameters) {
            segment.to_mut().truncate(at);
        }
        self.trailing_slash = matches!(&*segment, "" | "." | "..");
        self.had_dot_segment |= matches!(&*segment, "." | "..");
        if segment == ".." {
            self.segments.pop();
        } else if !self.trailing_slash {
            self.segments.push(segment);
        }
    }
}

pub fn query(target: &[u8]) -> &[u8] {
    let before_fragment = target.split(|byte| *byte == b'#').next().unwrap_or_default();
    before_fragment.splitn(2, |byte| *byte == b'?').nth(1).unwrap_or_default()
}

fn without_query(target: &[u8]) -> &[u8] {
    target.split(|byte| matches!(byte, b'?' | b'#')).next().unwrap_or_default()
}

/// Lower case, by way of upper case so that `ſ` and `ı` meet `s` and `i`, as they do in some origins.
pub fn fold_case(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        return text.into();
    }
    text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}
