//! Splits text into statements, by nginx's own rules.
//!
//! `nginx-lint-parser` is not used: it recurses without a bound, and reads a Lua block by nginx's rules, where
//! `#list` starts a comment and the apostrophe in `-- don't` starts a string.

use std::rc::Rc;

use anyhow::{Context, bail, ensure};

use super::Directive;

/// What ends a statement.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Semicolon,
    Open,
    /// A `}`. Like `File`, it ends a statement that has no words.
    Close,
    File,
}

pub struct Lexer<'a> {
    file: Rc<str>,
    rest: &'a str,
    line: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(file: Rc<str>, text: &'a str) -> Self {
        Self { file, rest: text, line: 1 }
    }

    pub fn statement(&mut self) -> anyhow::Result<(Directive, Ending)> {
        self.skip_blanks();
        let mut directive = Directive { file: self.file.clone(), line: self.line, ..Directive::default() };
        let mut words = Vec::new();
        let ending = loop {
            match self.rest.chars().next() {
                None => break Ending::File,
                Some(';') => break Ending::Semicolon,
                Some('{') => break Ending::Open,
                Some('}') => break Ending::Close,
                Some(_) => words.push(self.word()?),
            }
            self.skip_blanks();
        };
        self.take(1);
        let has_words = !words.is_empty();
        if has_words {
            directive.name = words.remove(0);
            directive.args = words;
        }
        match (ending, has_words) {
            (Ending::Close | Ending::File, true) => bail!("{}: `{directive}` has no `;`", directive.place()),
            (Ending::Semicolon, false) => bail!("{}: this `;` ends no directive", directive.place()),
            (Ending::Open, false) => {
                bail!(
                    "{}: this `{{` follows no directive; if the file is a template, render it first",
                    directive.place()
                )
            }
            _ => Ok((directive, ending)),
        }
    }

    /// Skips a block of Lua, up to and including the `}` that closes `block`.
    pub fn skip_lua(&mut self, block: &Directive) -> anyhow::Result<()> {
        let mut depth = 1_usize;
        while depth > 0 {
            let first = self.rest.chars().next();
            let first = first.with_context(|| format!("{}: `{block}` has no closing `}}`", block.place()))?;
            match first {
                '{' => depth += 1,
                '}' => depth -= 1,
                _ => {}
            }
            let length = match (first, self.rest.strip_prefix("--")) {
                (_, Some(comment)) => 2 + long_bracket(comment).unwrap_or_else(|| line_length(comment)),
                ('"' | '\'', _) => quoted_length(self.rest, first).unwrap_or(self.rest.len()),
                _ => long_bracket(self.rest).unwrap_or(first.len_utf8()),
            };
            self.take(length);
        }
        Ok(())
    }

    fn skip_blanks(&mut self) {
        loop {
            // Files that were joined into one keep their byte order marks.
            let text = self.rest.trim_start_matches([' ', '\t', '\n', '\u{feff}']);
            self.take(self.rest.len() - text.len());
            if !text.starts_with('#') {
                return;
            }
            self.take(line_length(text));
        }
    }

    fn word(&mut self) -> anyhow::Result<String> {
        let Some(quote) = self.rest.chars().next().filter(|first| matches!(first, '"' | '\'')) else {
            return Ok(unescape(self.take(bare_length(self.rest))));
        };
        let place = format!("{}:{}", self.file, self.line);
        let length =
            quoted_length(self.rest, quote).with_context(|| format!("{place}: a quote is never closed"))?;
        let text = self.take(length);
        let is_apart = self.rest.chars().next().is_none_or(|next| " \t\n;{)".contains(next));
        ensure!(is_apart, "{place}: a space or `;` must follow the closing quote");
        Ok(unescape(&text[1..length - 1]))
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at_checked(length).unwrap_or((self.rest, ""));
        self.line += taken.matches('\n').count();
        self.rest = rest;
        taken
    }
}

fn line_length(text: &str) -> usize {
    text.find('\n').unwrap_or(text.len())
}

/// The length of the unquoted word at the start of `text`. Inside a word `#`, `}` and quotes are plain text,
/// and so is the `{` of `${name}`.
fn bare_length(text: &str) -> usize {
    let mut letters = unescaped_letters(text);
    letters
        .find(|(at, letter)| " \t\n;".contains(*letter) || (*letter == '{' && !text[..*at].ends_with('$')))
        .map_or(text.len(), |(at, _)| at)
}

/// The length of the quoted word at the start of `text`, with both quotes.
fn quoted_length(text: &str, quote: char) -> Option<usize> {
    unescaped_letters(text).skip(1).find(|(_, letter)| *letter == quote).map(|(at, _)| at + 1)
}

fn unescaped_letters(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut is_escaped = false;
    text.char_indices().filter(move |(_, letter)| {
        let was_escaped = is_escaped;
        is_escaped = !was_escaped && *letter == '\\';
        !was_escaped
    })
}

/// The length of Lua's `[==[ … ]==]`, if `text` starts with one.
fn long_bracket(text: &str) -> Option<usize> {
    let inner = text.strip_prefix('[')?;
    let level = inner.len() - inner.trim_start_matches('=').len();
    if !inner[level..].starts_with('[') {
        return None;
    }
    let end = format!("]{}]", &inner[..level]);
    Some(text.find(&end).map_or(text.len(), |at| at + end.len()))
}

/// Undoes nginx's escapes. Any other backslash stays, because regular expressions need it.
fn unescape(text: &str) -> String {
    let mut word = String::new();
    let mut letters = text.chars().peekable();
    while let Some(letter) = letters.next() {
        word.push(match letters.next_if(|next| letter == '\\' && "\"'\\trn".contains(*next)) {
            Some('t') => '\t',
            Some('r') => '\r',
            Some('n') => '\n',
            escaped => escaped.unwrap_or(letter),
        });
    }
    word
}
