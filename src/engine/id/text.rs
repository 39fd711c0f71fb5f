//! IDs that are text: slugs, handles and codes.

use crate::base::path::fold_case;
use crate::base::{before_format_suffix, letters};

/// The longest ID, in characters. It is what a `VARCHAR(255)` holds.
pub const MAX_ID_CHARS: usize = 255;
/// What columns and spreadsheets put round a text.
const WRAPPING: [char; 3] = [' ', '\'', '='];

/// Whether `text` can be an ID in any format at all.
pub fn is_plausible(text: &str) -> bool {
    !text.is_empty() && text.chars().nth(MAX_ID_CHARS).is_none() && !text.contains(char::is_control)
}

/// One text for all that a database, a framework or an export may take for the same ID. Stored parts rest on this.
///
/// Folding too far only lets a few more guesses through. Folding too little refuses what the origin would find.
pub fn fold(id: &str) -> String {
    let bare = if id.is_ascii() { id.into() } else { letters::unmarked(id) };
    let whole = String::from_iter(fold_case(&bare).chars().filter_map(base_letter));
    // A path's `;parameters` are no part of its ID.
    let mut name = whole.split(';').next().unwrap_or_default().trim_matches(WRAPPING);
    while let Some(before) = before_format_suffix(name) {
        name = before.trim_matches(WRAPPING);
    }
    // A spreadsheet drops the zeros before a number, and so does a numeric column.
    if name.bytes().all(|byte| byte.is_ascii_digit()) {
        name = name.trim_start_matches('0');
    }
    let mut folded = String::with_capacity(name.len());
    for letter in name.chars() {
        // `ß` is `s` in one collation, and `ss` in another.
        if letter != 's' || !folded.ends_with('s') {
            folded.push(letter);
        }
    }
    folded
}

/// The letter that stands for a lower-case `letter` with no marks; `None` if it is left out.
fn base_letter(letter: char) -> Option<char> {
    const KATAKANA_OFFSET: u32 = 0x60;
    match letter {
        // Exports add and drop these.
        '"' | '\\' => None,
        '\0'..='\x7f' => Some(letter),
        'ァ'..='ヶ' => base_letter(char::from_u32(u32::from(letter) - KATAKANA_OFFSET)?),
        // The older collations take every emoji for every other.
        '\u{fffd}'.. => None,
        _ => Some(letters::alike(letter)),
    }
}
