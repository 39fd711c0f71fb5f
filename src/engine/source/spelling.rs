//! `as`: one text for all the spellings of a value.

use std::fmt;

use super::phone::{self, Country};
use crate::path::fold_case;

#[derive(Clone, Copy, Debug)]
pub enum Spelling {
    Phone(Option<Country>),
    Email,
    Lowercase,
}

impl Spelling {
    /// `None` if `text` is not such a value.
    pub fn apply(&self, text: &str) -> Option<String> {
        let text: String = text.chars().filter_map(plain).collect();
        match self {
            Self::Phone(country) => phone::canonical(&text, *country),
            Self::Email => Some(mailbox(&fold_case(text.trim()))),
            Self::Lowercase => Some(fold_case(text.trim()).into_owned()),
        }
    }

    pub fn is_alias(&self, text: &str, spelled: &str) -> bool {
        matches!(self, Self::Email) && fold_case(text.trim()) != spelled
    }
}

/// Drops what cannot be seen, and narrows full-width forms.
fn plain(letter: char) -> Option<char> {
    match letter {
        '\u{ad}'
        | '\u{200b}'..='\u{200f}'
        | '\u{202a}'..='\u{202e}'
        | '\u{2060}'..='\u{2069}'
        | '\u{feff}' => None,
        '\u{ff01}'..='\u{ff5e}' => char::from_u32(u32::from(letter) - 0xfee0),
        _ => (!letter.is_control()).then_some(letter),
    }
}

/// Text with no `@` is taken for a user name, since many logins accept either.
fn mailbox(address: &str) -> String {
    let Some((local, domain)) = address.rsplit_once('@') else { return address.to_owned() };
    // A `+` that was sent unescaped in a query arrives as a space.
    let local = local.trim_matches('"').split(['+', ' ']).next().unwrap_or_default();
    match domain.trim_end_matches('.') {
        "gmail.com" | "googlemail.com" => format!("{}@gmail.com", local.replace('.', "")),
        domain => format!("{local}@{domain}"),
    }
}

impl fmt::Display for Spelling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Phone(_) => "a phone number",
            Self::Email => "an e-mail address",
            Self::Lowercase => "text",
        })
    }
}
