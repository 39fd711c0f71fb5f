//! `as`: one text for all the spellings of a value.

use std::fmt;

use super::phone;
use super::phone::Country;
use crate::base::letters;
use crate::base::path::fold_case;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spelling {
    Phone(Option<Country>),
    Email,
    Lowercase,
}

impl Spelling {
    /// The one text for all spellings of `text`. `None` if it is not such a value.
    pub fn apply(&self, text: &str) -> Option<String> {
        self.finish(&letters::plain(text))
    }

    /// The other accounts that `text` may name, besides `spelled`.
    pub fn other_readings(&self, text: &str, spelled: &str) -> Vec<String> {
        if text.is_ascii() || matches!(self, Self::Phone(_)) {
            return Vec::new();
        }
        // Where the origin keeps `josé` apart from `jose`, the one's login must not clear the other's failures.
        let mut readings = Vec::from_iter(self.finish(&letters::visible(text)));
        // MariaDB's default collation reads `ß` as `s`, and others as `ss`.
        if text.contains('ß')
            && let Some(reading) = self.apply(&text.replace('ß', "s"))
        {
            readings.push(reading);
        }
        readings.retain(|reading| reading != spelled);
        readings
    }

    /// Whether `text` lost more than its case in becoming `spelled`.
    pub fn is_alias(&self, text: &str, spelled: &str) -> bool {
        !matches!(self, Self::Phone(_)) && text.trim().to_lowercase() != spelled
    }

    fn finish(&self, text: &str) -> Option<String> {
        match self {
            Self::Phone(country) => phone::canonical(text, *country),
            Self::Email => Some(mailbox(&fold_case(text.trim()))),
            Self::Lowercase => Some(fold_case(text.trim()).into_owned()),
        }
    }
}

/// The mailbox that an address reaches. Text with no `@` is taken for a user name, since many logins accept either.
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
