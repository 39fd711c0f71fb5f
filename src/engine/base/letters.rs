//! Reduces text to the plain letters that a database or a framework takes it for: `ⓡenée` is `renee`.
//!
//! Text in other scripts comes out as it is usually typed, so that its keys keep their hashes.

include!(concat!(env!("OUT_DIR"), "/letters.rs"));

/// The marks up to here are accents and vowel points, which nobody needs to type.
const LAST_OPTIONAL_MARK: char = '\u{6ff}';

pub fn plain(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for letter in text.chars() {
        match replacement(letter) {
            Some(parts) => {
                for part in parts.chars() {
                    append(&mut plain, part);
                }
            }
            None => append(&mut plain, letter),
        }
    }
    plain
}

/// As [`plain`], with no mark of any script: `が` is `か`.
pub fn unmarked(text: &str) -> String {
    let mut unmarked = String::with_capacity(text.len());
    for letter in text.chars() {
        let mut own = [0; 4];
        let parts = replacement(letter).unwrap_or_else(|| letter.encode_utf8(&mut own));
        for part in parts.chars().filter(|part| !is_mark(*part)) {
            append(&mut unmarked, part);
        }
    }
    unmarked
}

/// The letter that databases take a lower-case, unmarked one for: `ґ` is `г`.
pub fn alike(letter: char) -> char {
    ALIKE.binary_search_by_key(&letter, |(one, _)| *one).map_or(letter, |index| ALIKE[index].1)
}

/// Drops what cannot be seen, and narrows full-width forms. It keeps accents.
pub fn visible(text: &str) -> String {
    text.chars().filter_map(shown).collect()
}

fn shown(letter: char) -> Option<char> {
    match letter {
        '\u{ad}'
        | '\u{200b}'..='\u{200f}'
        | '\u{202a}'..='\u{202e}'
        | '\u{2060}'..='\u{2069}'
        | '\u{feff}' => None,
        '\u{ff01}'..='\u{ff5e}' => char::from_u32(u32::from(letter) - 0xfee0),
        _ if letter.is_control() => None,
        _ => Some(letter),
    }
}

fn replacement(letter: char) -> Option<&'static str> {
    if letter.is_ascii() {
        return None;
    }
    let index = REPLACED.binary_search(&letter).ok()?;
    REPLACEMENTS.get(usize::from(REPLACEMENT_ENDS[index])..usize::from(REPLACEMENT_ENDS[index + 1]))
}

fn append(text: &mut String, letter: char) {
    if letter.is_control() {
        return;
    }
    if letter.is_ascii() {
        return text.push(letter);
    }
    let last = text.chars().next_back().unwrap_or_default();
    if let Some(composed) = compose(last, letter) {
        text.pop();
        text.push(composed);
    } else if !is_mark(letter) || is_part_of_word(last, letter) {
        text.push(letter);
    }
}

fn is_mark(letter: char) -> bool {
    let index = MARKS.partition_point(|(_, last)| *last < letter);
    MARKS.get(index).is_some_and(|(first, _)| *first <= letter)
}

/// Thai and the Indic scripts write vowels as marks. A script's letters and marks lie in one block of 256.
fn is_part_of_word(last: char, mark: char) -> bool {
    mark > LAST_OPTIONAL_MARK && u32::from(last) >> 8 == u32::from(mark) >> 8
}

fn compose(first: char, second: char) -> Option<char> {
    const SYLLABLES: u32 = 0xac00;
    const VOWELS: u32 = 21;
    const ENDINGS: u32 = 28;
    match (u32::from(first), u32::from(second)) {
        (consonant @ 0x1100..=0x1112, vowel @ 0x1161..=0x1175) => {
            char::from_u32(SYLLABLES + ((consonant - 0x1100) * VOWELS + vowel - 0x1161) * ENDINGS)
        }
        (syllable @ SYLLABLES..=0xd7a3, ending @ 0x11a8..=0x11c2)
            if (syllable - SYLLABLES).is_multiple_of(ENDINGS) =>
        {
            char::from_u32(syllable + ending - 0x11a7)
        }
        _ => {
            let index = PAIRS.binary_search_by_key(&(first, second), |(parts, _)| *parts).ok()?;
            Some(PAIRS[index].1)
        }
    }
}
