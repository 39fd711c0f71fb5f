//! nginx's regular expressions and host names, in the policy's terms.

use std::cmp::Reverse;

use nilgate_engine::base::{Pattern, fixed_start};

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
        let mut letters = pcre.chars();
        while let Some(letter) = letters.next() {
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
        let mut parts = self.text.trim_start_matches("(?i)").split('\\');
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
