//! nginx's regular expressions and host names, in the policy's terms.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use nilgate_engine::base::{Pattern, fixed_start};

const MAX_LOOK_AHEAD_BYTES: usize = 64;

/// One of nginx's regular expressions, translated.
pub struct Regex {
    /// The pattern in regex-lite's syntax.
    pub text: String,
    /// The compiled pattern, or why regex-lite cannot read it.
    pub compiled: Result<Pattern, String>,
    /// The text that every match starts with. It is often empty.
    pub start: String,
}

/// A `server_name`, or a key of a `map` with `hostnames`. Ordered as nginx tries them.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostName {
    Exact(String),
    /// `*.example.com`: its length, and the text after the `*`.
    Suffix(Reverse<usize>, String),
    /// `www.example.*`: its length, and the text before the `*`.
    Prefix(Reverse<usize>, String),
}

impl Regex {
    pub fn from_pcre(pcre: &str, ignores_case: bool) -> Self {
        let mut text = String::from(if ignores_case { "(?i)" } else { "" });
        let pcre = without_look_ahead(pcre).unwrap_or_else(|| pcre.to_owned());
        let mut letters = pcre.chars();
        while let Some(letter) = letters.next() {
            // To PCRE, a brace that opens no repetition is plain text.
            if letter == '{' && !is_repetition(letters.as_str()) && !text.ends_with("\\x") {
                text.push('\\');
            }
            if letter != '\\' {
                text.push(letter);
                continue;
            }
            match letters.next() {
                // `\<` and `\>` are plain text to PCRE, but the ends of a word to regex-lite.
                Some(bracket @ ('<' | '>')) => text.push(bracket),
                Some('Z') => text.push('$'),
                Some(escaped) => text.extend(['\\', escaped]),
                None => text.push('\\'),
            }
        }
        Self { compiled: Pattern::new(&text, false), start: fixed_start(&text).to_owned(), text }
    }

    /// Reads `~pattern` or `~*pattern`.
    pub fn from_marked(text: &str) -> Option<Self> {
        let pcre = text.strip_prefix('~')?;
        Some(Self::from_pcre(pcre.strip_prefix('*').unwrap_or(pcre), pcre.starts_with('*')))
    }

    /// Whether the pattern is found in `text`. `None` if regex-lite cannot read the pattern.
    pub fn finds(&self, text: &str) -> Option<bool> {
        self.compiled.as_ref().ok().map(|pattern| pattern.0.is_match(text))
    }

    /// The pattern without flags and classes such as `\d`, for use in a route's name.
    pub fn words(&self) -> String {
        // What follows is a look-ahead, spelled out.
        let text = self.text.split("(?:$|[^").next().unwrap_or_default();
        let mut parts = text.trim_start_matches("(?i)").split('\\');
        let first = parts.next().unwrap_or_default().to_owned();
        parts.fold(first, |words, part| words + " " + part.get(1..).unwrap_or_default())
    }
}

impl PartialEq for Regex {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl HostName {
    /// Reads one written name. `.example.com` stands for two: the domain and its subdomains.
    pub fn parse(name: &str) -> Vec<Self> {
        let name = name.to_ascii_lowercase();
        let suffix = |text: &str| Self::Suffix(Reverse(text.len()), text.to_owned());
        match (name.strip_prefix('.'), name.strip_prefix('*'), name.strip_suffix('*')) {
            (Some(domain), ..) => vec![Self::Exact(domain.to_owned()), suffix(&name)],
            (_, Some(end), _) if end.starts_with('.') => vec![suffix(end)],
            (.., Some(start)) if start.ends_with('.') => {
                vec![Self::Prefix(Reverse(start.len()), start.into())]
            }
            _ => vec![Self::Exact(name)],
        }
    }

    pub fn regex(&self) -> Regex {
        let pattern = match self {
            Self::Exact(name) => format!("^{}$", regex_lite::escape(name)),
            Self::Suffix(_, end) => format!("{}$", regex_lite::escape(end)),
            Self::Prefix(_, start) => format!("^{}", regex_lite::escape(start)),
        };
        Regex::from_pcre(&pattern, true)
    }
}

/// Whether the text after a `{` is `N}`, `N,}` or `N,M}`.
fn is_repetition(text: &str) -> bool {
    let after_least = text.trim_start_matches(|it: char| it.is_ascii_digit());
    let rest = after_least.strip_prefix(',').unwrap_or(after_least);
    after_least.len() < text.len() && rest.trim_start_matches(|it: char| it.is_ascii_digit()).starts_with('}')
}

/// Spells out a final `(?!word|word)`, as in `/\.(?!well-known)`, which regex-lite cannot read.
fn without_look_ahead(pcre: &str) -> Option<String> {
    let (before, rest) = pcre.split_once("(?!")?;
    let (inner, after) = rest.split_once(')')?;
    let words = inner.split('|').map(plain_word).collect::<Option<Vec<_>>>()?;
    let is_final = ["", ".*", ".*$"].contains(&after) && !before.ends_with('\\');
    let is_short = words.iter().map(String::len).sum::<usize>() <= MAX_LOOK_AHEAD_BYTES;
    if !is_final || !is_short {
        return None;
    }
    Some(before.to_owned() + &none_of(&Vec::from_iter(words.iter().map(String::as_str))))
}

/// The text that `pattern` stands for, if it is nothing but a word.
fn plain_word(pattern: &str) -> Option<String> {
    let pattern = pattern.strip_suffix(".*").unwrap_or(pattern);
    let is_plain = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || "-_/".contains(it);
    let pieces =
        Vec::from_iter(pattern.split("\\.").map(|piece| piece.replace("\\/", "/").replace("\\-", "-")));
    let word = pieces.join(".");
    if !word.is_empty() && pieces.iter().all(|piece| piece.chars().all(is_plain)) { Some(word) } else { None }
}

/// A pattern for where the text ends, or parts from all of `words`, before one of them is complete.
fn none_of(words: &[&str]) -> String {
    let firsts = BTreeSet::from_iter(words.iter().map(|word| &word[..1]));
    let mut ways = vec![
        "$".to_owned(),
        format!("[^{}]", String::from_iter(firsts.iter().map(|it| regex_lite::escape(it)))),
    ];
    for first in firsts {
        let rests = Vec::from_iter(words.iter().filter_map(|word| word.strip_prefix(first)));
        if !rests.contains(&"") {
            ways.push(regex_lite::escape(first) + &none_of(&rests));
        }
    }
    format!("(?:{})", ways.join("|"))
}
