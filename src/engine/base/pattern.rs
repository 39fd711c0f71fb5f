//! Regular expressions, and the budget of work that one request has for them.

use std::cell::Cell;

use regex_lite::{Regex, RegexBuilder};
use serde::Deserialize;

use super::reason::{Problem, Reason};

/// The largest compiled pattern. Matching one byte takes time in proportion to its size.
const MAX_COMPILED_BYTES: usize = 64 << 10;
/// One request's steps. A step is one character of a pattern, tried at one byte of a text.
const BUDGET_STEPS: usize = 750_000;
/// A scan costs this much for each byte, however short its pattern is.
const FEWEST_STEPS_A_BYTE: usize = 24;
/// A text of this size is matched even once the budget is spent, so that no policy refuses ordinary requests.
pub const ORDINARY_BYTES: usize = 1024;

/// A regular expression, in the syntax of regex-lite.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(with = "String"))]
#[serde(try_from = "String")]
pub struct Pattern(pub Regex);

pub struct Budget {
    steps_left: Cell<usize>,
}

pub struct OverBudget;

impl Default for Budget {
    fn default() -> Self {
        Self { steps_left: Cell::new(BUDGET_STEPS) }
    }
}

impl Budget {
    /// Pays for `pattern` to scan `text`. `whole_bytes` is the size of all the readings of that text together.
    pub fn spend(&self, pattern: &Pattern, text: &str, whole_bytes: usize) -> Result<(), OverBudget> {
        let steps = text.len().saturating_mul(pattern.0.as_str().len().max(FEWEST_STEPS_A_BYTE));
        if steps > self.steps_left.get() && whole_bytes > ORDINARY_BYTES {
            return Err(OverBudget);
        }
        self.steps_left.set(self.steps_left.get().saturating_sub(steps));
        Ok(())
    }

    pub fn steps_spent(&self) -> usize {
        BUDGET_STEPS - self.steps_left.get()
    }
}

impl From<OverBudget> for Problem {
    fn from(_: OverBudget) -> Self {
        Self::new(Reason::TooLongToMatch, "The path, or another value, is too long to check.")
    }
}

impl Pattern {
    pub fn new(text: &str, fold_case: bool) -> Result<Self, String> {
        let built =
            RegexBuilder::new(text).case_insensitive(fold_case).size_limit(MAX_COMPILED_BYTES).build();
        built.map(Self).map_err(|error| format!("bad regular expression: {error}"))
    }

    /// A pattern that is found in `PATH/` whenever this one is found in `PATH` or in `PATH/`: one scan for two.
    pub fn for_either_ending(&self, fold_case: bool) -> Result<Self, String> {
        let text = self.0.as_str();
        let mut anchors = Vec::from_iter(text.match_indices('$').chain(text.match_indices(r"\z")));
        anchors.sort_unstable();
        let mut widened = text.to_owned();
        for (at, anchor) in anchors.into_iter().rev() {
            let range = at..at + anchor.len();
            if is_syntax(text, range.clone()) {
                widened.replace_range(range, &format!("(?:/?{anchor})"));
            }
        }
        let built = RegexBuilder::new(&widened).case_insensitive(fold_case).build();
        built.map(Self).map_err(|error| format!("bad regular expression: {error}"))
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::new(&text, false)
    }
}

/// Whether that part of `pattern` is outside any class, escape or comment: only there can a group stand.
fn is_syntax(pattern: &str, part: std::ops::Range<usize>) -> bool {
    const NAME: &str = "nilgate_probe";
    let mut probe = pattern.to_owned();
    probe.replace_range(part, &format!("(?<{NAME}>)"));
    Regex::new(&probe).is_ok_and(|probe| probe.capture_names().any(|name| name == Some(NAME)))
}

/// Text that every match of `regex` surely starts with; often none.
pub fn fixed_start(regex: &str) -> &str {
    let Some(rest) = regex.strip_prefix('^').filter(|rest| !has_outer_alternative(rest)) else { return "" };
    let after = rest.trim_start_matches(|it: char| it.is_ascii_alphanumeric() || "/_-".contains(it));
    let last_is_optional = after.starts_with(['?', '*', '{']);
    &rest[..(rest.len() - after.len()).saturating_sub(last_is_optional.into())]
}

/// Whether `regex` has a `|` outside all groups. It errs towards yes: brackets cannot be counted once they are
/// escaped or in a class.
fn has_outer_alternative(regex: &str) -> bool {
    let mut depth = 0;
    let mut is_countable = true;
    let mut letters = regex.chars().peekable();
    while let Some(letter) = letters.next() {
        match letter {
            '[' => is_countable = false,
            '\\' if matches!(letters.peek(), Some('(' | ')')) => is_countable = false,
            '(' => depth += 1,
            ')' => depth -= 1,
            '|' if depth == 0 || !is_countable => return true,
            _ => {}
        }
    }
    false
}
