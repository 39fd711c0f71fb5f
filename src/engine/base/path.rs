//! The ways in which an origin might read a request's path.

use std::borrow::Cow;

use percent_encoding::percent_decode;

/// The most work on one path, as its length times the ways of reading it: 2 KiB in all eight ways, or 8 KiB in two.
const MAX_READING_BYTES: usize = 16 << 10;

/// A path decoded once, with slashes merged and dot segments resolved.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PathReading<'a> {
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

impl<'a> PathReading<'a> {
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
                    if at > start {
                        segments.push(Cow::Borrowed(&path[start..at]));
                    }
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
    /// `None` if reading it in all those ways would be too much work.
    pub fn all(target: &'a [u8]) -> Option<Vec<Self>> {
        let path = without_query(target);
        let decoded = Cow::from(percent_decode(path));
        let slashes = |text: &[u8]| text.iter().filter(|byte| **byte == b'/').count();
        let separators: &[&'static [char]] =
            match (slashes(&decoded) > slashes(path), decoded.contains(&b'\\')) {
                (true, true) => &[&['/', '\\'], &['/'], &['\\'], &[]],
                (true, false) => &[&['/'], &[]],
                (false, true) => &[&['\\'], &[]],
                (false, false) => &[&[]],
            };
        let dropping: &[bool] = if decoded.contains(&b';') { &[true, false] } else { &[false] };
        if separators.len() * dropping.len() * path.len() > MAX_READING_BYTES {
            return None;
        }
        let mut readings = Vec::with_capacity(1);
        for &drops_parameters in dropping {
            for &separators in separators {
                let reading = Self::read(path, Dialect { separators, drops_parameters });
                if !readings.contains(&reading) {
                    readings.push(reading);
                }
            }
        }
        Some(readings)
    }

    /// The first of [`Self::all`].
    pub fn most_divided(target: &'a [u8]) -> Self {
        Self::read(without_query(target), Dialect { separators: &['/', '\\'], drops_parameters: true })
    }

    pub fn as_nginx(target: &'a [u8]) -> Self {
        Self::read(without_query(target), Dialect { separators: &['/'], drops_parameters: false })
    }

    /// The path with a leading slash, and no trailing one but for the root.
    pub fn text(&self) -> String {
        format!("/{}", self.segments.join("/"))
    }

    pub fn text_with_slash(&self) -> String {
        self.text() + if self.segments.is_empty() { "" } else { "/" }
    }

    /// The path, with a trailing slash if it had one.
    pub fn text_as_sent(&self) -> String {
        if self.trailing_slash { self.text_with_slash() } else { self.text() }
    }

    fn read(path: &'a [u8], dialect: Dialect) -> Self {
        let mut reading = Self::default();
        for raw in path.split(|byte| *byte == b'/') {
            let decoded = percent_decode(raw).decode_utf8_lossy();
            if decoded.contains(dialect.separators) {
                for part in decoded.split(dialect.separators) {
                    reading.push(part.to_owned().into(), dialect);
                }
            } else {
                reading.push(decoded, dialect);
            }
        }
        reading
    }

    fn push(&mut self, mut segment: Cow<'a, str>, dialect: Dialect) {
        if dialect.drops_parameters
            && let Some(at) = segment.find(';')
        {
            match &mut segment {
                Cow::Borrowed(text) => *text = &text[..at],
                Cow::Owned(text) => text.truncate(at),
            }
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

/// Whether a path has nothing that an origin might tidy up: no doubled slash, dot segment, parameter or needless escape.
pub fn is_tidy(target: &[u8]) -> bool {
    let path = without_query(target);
    let is_needless = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~/".contains(&byte);
    let mut escapes = path.windows(3).filter(|text| text[0] == b'%');
    let decoded = percent_decode(path).decode_utf8_lossy();
    !escapes.any(|escape| percent_decode(escape).all(is_needless))
        && PathReading::most_divided(target).text_as_sent() == decoded
}

/// Whether a redirect from `target` to `location` leads to the same path, however it is spelled.
pub fn leads_back(location: &[u8], target: &[u8]) -> bool {
    let location = String::from_utf8_lossy(within_site(without_query(location)));
    let from = String::from_utf8_lossy(without_query(target));
    if location.is_empty() {
        return true;
    }
    let to = if location.starts_with('/') {
        location.to_string()
    } else {
        format!("{}/{location}", from.rsplit_once('/').map_or("", |(folder, _)| folder))
    };
    let plain = |path: &str| fold_case(&PathReading::most_divided(path.as_bytes()).text()).into_owned();
    plain(&to) == plain(&from)
}

/// A `Location` less its scheme and host, if it has them.
pub fn within_site(location: &[u8]) -> &[u8] {
    let mut parts = location.splitn(4, |byte| *byte == b'/');
    match [parts.next(), parts.next(), parts.next(), parts.next()] {
        [Some(_), Some([]), Some(_), Some(rest)] => &location[location.len() - rest.len() - 1..],
        [Some(_), Some([]), Some(_), None] => b"/",
        _ => location,
    }
}

pub fn query(target: &[u8]) -> &[u8] {
    let before_fragment = target.split(|byte| *byte == b'#').next().unwrap_or_default();
    before_fragment.splitn(2, |byte| *byte == b'?').nth(1).unwrap_or_default()
}

pub fn without_query(target: &[u8]) -> &[u8] {
    target.split(|byte| matches!(byte, b'?' | b'#')).next().unwrap_or_default()
}

/// Lower case, by way of upper case so that `ſ` and `ı` meet `s` and `i`, as they do in some origins.
pub fn fold_case(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        return text.into();
    }
    if text.is_ascii() {
        return text.to_ascii_lowercase().into();
    }
    folded(text).collect()
}

/// Whether [`fold_case`] would give `wanted`. It looks at no more of `text` than it must.
pub fn folds_to(text: &str, wanted: &str) -> bool {
    if text.is_ascii() {
        return text.eq_ignore_ascii_case(wanted);
    }
    // Folding is slow, and only these letters ever become ASCII.
    let may_become_ascii =
        |letter: char| matches!(letter, '\0'..='\x7f' | 'ß' | 'ı' | 'ſ' | '\u{212a}' | 'ﬀ'..='ﬆ');
    if wanted.is_ascii() && !text.chars().all(may_become_ascii) {
        return false;
    }
    folded(text).eq(wanted.chars())
}

fn folded(text: &str) -> impl Iterator<Item = char> {
    text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_letter_folds_to_its_folded_form() {
        for letter in ('\0'..='\u{1ffff}').map(String::from) {
            assert!(folds_to(&letter, &fold_case(&letter)), "{letter}");
        }
    }
}
