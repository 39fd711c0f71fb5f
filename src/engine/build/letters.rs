//! The tables of `base/letters.rs`, as Rust source.

use std::collections::BTreeMap;
use std::fmt::Write;

use unicode_normalization::char::{compose, decompose_canonical, decompose_compatible, is_combining_mark};

/// Composed by arithmetic, so they need no table.
const HANGUL_SYLLABLES: std::ops::RangeInclusive<char> = '\u{ac00}'..='\u{d7a3}';
/// A few ligatures stand for whole phrases. Spelling those out would multiply the work on a value.
const LONGEST_REPLACEMENT: usize = 8;

pub fn tables() -> crate::Result<String> {
    let equivalents = equivalents()?;
    let mut replaced = Vec::new();
    let mut ends = vec![0];
    let mut replacements = String::new();
    let mut marks = Vec::<(char, char)>::new();
    let mut pairs = Vec::new();
    for letter in ('\u{80}'..=char::MAX).filter(|letter| !HANGUL_SYLLABLES.contains(letter)) {
        let text = replacement(letter, &equivalents);
        if !text.chars().eq([letter]) && text.chars().count() <= LONGEST_REPLACEMENT {
            replacements.push_str(&text);
            replaced.push(letter);
            ends.push(u16::try_from(replacements.len())?);
        }
        if is_combining_mark(letter) {
            match marks.last_mut() {
                Some((_, last)) if u32::from(*last) + 1 == u32::from(letter) => *last = letter,
                _ => marks.push((letter, letter)),
            }
        }
        if let Some(parts) = own_parts(letter) {
            pairs.push((parts, letter));
        }
    }
    pairs.sort_unstable();

    let mut source = String::new();
    writeln!(source, "static REPLACED: &[char] = &{replaced:?};")?;
    writeln!(source, "static REPLACEMENT_ENDS: &[u16] = &{ends:?};")?;
    writeln!(source, "static REPLACEMENTS: &str = \"{}\";", replacements.escape_default())?;
    writeln!(source, "static MARKS: &[(char, char)] = &{marks:?};")?;
    writeln!(source, "static PAIRS: &[((char, char), char)] = &{pairs:?};")?;
    writeln!(source, "static ALIKE: &[(char, char)] = &{:?};", alike()?)?;
    Ok(source)
}

fn replacement(letter: char, equivalents: &BTreeMap<char, String>) -> String {
    if let Some(text) = equivalents.get(&letter) {
        return text.clone();
    }
    let mut text = String::new();
    decompose_compatible(letter, |part| match equivalents.get(&part) {
        Some(equivalent) => text.push_str(equivalent),
        None => text.push(part),
    });
    text
}

/// The two parts of a composed letter that is a letter in its own right, such as `й` or `が`, and not an accented one.
fn own_parts(letter: char) -> Option<(char, char)> {
    let mut parts = Vec::new();
    decompose_canonical(letter, |part| parts.push(part));
    let mark = parts.pop()?;
    let (first, rest) = parts.split_first()?;
    let base = rest.iter().try_fold(*first, |base, part| compose(base, *part))?;
    let is_accented = ('\u{300}'..='\u{36f}').contains(&mark) && !matches!(letter, 'й' | 'Й');
    if is_accented || compose(base, mark) != Some(letter) {
        return None;
    }
    Some((base, mark))
}

fn equivalents() -> crate::Result<BTreeMap<char, String>> {
    let mut equivalents = BTreeMap::new();
    for (codes, text) in entries(include_str!("equivalents.txt"))? {
        let (first, last) = codes.split_once('-').unwrap_or((codes, codes));
        let codes = u32::from_str_radix(first, 16)?..=u32::from_str_radix(last, 16)?;
        for (offset, code) in (0u8..).zip(codes) {
            let counted = text.bytes().map(|byte| char::from(byte + offset));
            equivalents.insert(char::try_from(code)?, counted.collect());
        }
    }
    Ok(equivalents)
}

fn alike() -> crate::Result<Vec<(char, char)>> {
    let letter = |code: &str| -> crate::Result<char> { Ok(char::try_from(u32::from_str_radix(code, 16)?)?) };
    let mut pairs = Vec::new();
    for (one, other) in entries(include_str!("alike.txt"))? {
        pairs.push((letter(one)?, letter(other)?));
    }
    Ok(pairs)
}

/// The two sides of each entry of a table.
fn entries(table: &str) -> crate::Result<Vec<(&str, &str)>> {
    let lines = table.lines().filter(|line| !line.starts_with('#'));
    lines
        .flat_map(str::split_whitespace)
        .map(|entry| Ok(entry.split_once('=').ok_or("an entry has no `=`")?))
        .collect()
}
