//! A `match`'s regular expressions.

use super::shape::{Candidate, Captures};
use crate::base::{Budget, OverBudget, Pattern, fixed_start};

/// A route's regular expressions, all of which must be found.
pub struct Expressions {
    patterns: Vec<Pattern>,
    /// Unless the route is strict: the same, for a path with or without its trailing slash.
    either_ending: Option<Vec<Pattern>>,
}

impl Expressions {
    pub fn compile(texts: &[String], strict: bool) -> Result<Self, String> {
        let patterns: Vec<_> =
            texts.iter().map(|text| Pattern::new(text, !strict)).collect::<Result<_, _>>()?;
        if strict {
            return Ok(Self { patterns, either_ending: None });
        }
        let either_ending = patterns.iter().map(|it| it.for_either_ending(true)).collect::<Result<_, _>>()?;
        Ok(Self { patterns, either_ending: Some(either_ending) })
    }

    pub fn captures(&self, path: &Candidate<'_>, budget: &Budget) -> Result<Option<Captures>, OverBudget> {
        let Some(either_ending) = &self.either_ending else {
            return self.captures_in(&path.reading.text_as_sent(), path, budget);
        };
        let with_slash = path.text_with_slash();
        for pattern in either_ending {
            budget.spend(pattern, with_slash, path.whole_bytes)?;
            if !pattern.0.is_match(with_slash) {
                return Ok(None);
            }
        }
        if self.patterns.len() == 1 && self.names().next().is_none() {
            return Ok(Some(Vec::new()));
        }
        match self.captures_in(&path.reading.text(), path, budget)? {
            None => self.captures_in(with_slash, path, budget),
            found => Ok(found),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.patterns.iter().flat_map(|pattern| pattern.0.capture_names().flatten())
    }

    /// Text that every path that fits starts with, but for its case.
    pub fn start(&self) -> &str {
        let starts = self.patterns.iter().map(|it| fixed_start(it.0.as_str().trim_start_matches("(?i)")));
        let start = starts.max_by_key(|start| start.len()).unwrap_or_default();
        // A doubled slash can only be an escaped one, which is no boundary between segments.
        start.split("//").next().unwrap_or_default()
    }

    fn captures_in(
        &self,
        text: &str,
        path: &Candidate<'_>,
        budget: &Budget,
    ) -> Result<Option<Captures>, OverBudget> {
        let mut captures = Vec::new();
        for pattern in &self.patterns {
            budget.spend(pattern, text, path.whole_bytes)?;
            let mut names = pattern.0.capture_names().flatten().peekable();
            // Finding the groups costs much more than finding a match.
            if names.peek().is_none() {
                if pattern.0.is_match(text) {
                    continue;
                }
                return Ok(None);
            }
            let Some(found) = pattern.0.captures(text) else { return Ok(None) };
            for name in names {
                if let Some(group) = found.name(name) {
                    captures.push((name.into(), group.as_str().to_owned()));
                }
            }
        }
        Ok(Some(captures))
    }
}
