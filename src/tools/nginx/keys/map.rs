//! `map`: a value for each text, then for each pattern in turn, then a default.

use std::collections::BTreeSet;

use super::{Case, Cases, Condition, Directive, Evaluation, MAX_CASES, Piece, Source, unknown};
use crate::nginx::patterns::{HostName, Regex};

/// A `map` block. Its values are as they were written, with their variables.
struct Map<'a> {
    texts: Vec<(String, &'a str)>,
    patterns: Vec<(Regex, &'a str)>,
    default: &'a str,
}

impl<'a> Evaluation<'_, 'a> {
    pub(super) fn map(&mut self, directive: &'a Directive) -> Cases {
        self.spend(directive.block.len())?;
        let names_version = |line: &Directive| {
            line.name.to_ascii_uppercase().contains("HTTP/") || line.name.contains("HTTP\\/")
        };
        if directive.arg(0) == "$request" && directive.block.iter().any(names_version) {
            return Err(unknown(directive, "tests the version of HTTP, which a policy cannot see"));
        }
        let map = Map::read(directive)?;
        let mut cases = Vec::new();
        for input in self.text(directive.arg(0))? {
            let choices = match input.constant() {
                Some(text) => vec![(Condition::ALWAYS, map.look_up(text))],
                None => match map.without_fixed_text(&input.pieces) {
                    Some((map, source)) => map.choices(source, directive)?,
                    None => map.choices(&input.source(directive)?, directive)?,
                },
            };
            for (test, value) in choices {
                // A value that cannot be worked out spoils only its own case.
                let values = self.text(value).unwrap_or_else(|cause| Case::always(Piece::Unknown(cause)));
                for Case { when, pieces } in values {
                    self.add(
                        &mut cases,
                        Case::new(Condition::all([input.when.clone(), test.clone(), when]), pieces),
                    )?;
                }
            }
        }
        match as_fallback(&cases) {
            Some(source) => Ok(Case::always(Piece::Source(source))),
            None => Ok(cases),
        }
    }
}

impl<'a> Map<'a> {
    fn read(directive: &'a Directive) -> Result<Self, String> {
        let mut map = Self { texts: Vec::new(), patterns: Vec::new(), default: "" };
        let mut has_hostnames = false;
        let mut wildcards = Vec::new();
        for line in &directive.block {
            let key = line.name.strip_prefix('\\').unwrap_or(&line.name);
            let value = line.arg(0);
            match (&*line.name, Regex::from_marked(&line.name)) {
                (flag, _) if line.args.is_empty() => has_hostnames |= flag == "hostnames",
                ("default", _) => map.default = value,
                (_, Some(Regex { compiled: Err(cause), .. })) => {
                    return Err(unknown(line, format_args!("is beyond regex-lite ({cause})")));
                }
                (_, Some(regex)) => map.patterns.push((regex, value)),
                _ if !has_hostnames => map.texts.push((key.to_owned(), value)),
                _ => {
                    for name in HostName::parse(key) {
                        match name {
                            HostName::Exact(text) => map.texts.push((text, value)),
                            wildcard => wildcards.push((wildcard, value)),
                        }
                    }
                }
            }
        }
        wildcards.sort();
        map.patterns.splice(..0, wildcards.into_iter().map(|(name, value)| (name.regex(), value)));
        Ok(map)
    }

    fn look_up(&self, text: &str) -> &'a str {
        if let Some((_, value)) = self.texts.iter().find(|(key, _)| key.eq_ignore_ascii_case(text)) {
            return value;
        }
        if !text.is_empty()
            && let Some((_, value)) = self.patterns.iter().find(|(regex, _)| regex.finds(text) == Some(true))
        {
            return value;
        }
        self.default
    }

    /// For an input such as `0:$cookie_id`, a map of the one value in it that varies.
    fn without_fixed_text<'p>(&self, input: &'p [Piece]) -> Option<(Self, &'p Source)> {
        if !self.patterns.is_empty() {
            return None;
        }
        let (before, source, after) = match input {
            [Piece::Text(before), Piece::Source(source)] => (&**before, source, ""),
            [Piece::Source(source), Piece::Text(after)] => ("", source, &**after),
            [Piece::Text(before), Piece::Source(source), Piece::Text(after)] => (&**before, source, &**after),
            _ => return None,
        };
        let before = before.to_ascii_lowercase();
        let after = after.to_ascii_lowercase();
        let middle = |key: &str| {
            Some(key.to_ascii_lowercase().strip_prefix(&before)?.strip_suffix(&after)?.to_owned())
        };
        let texts = self.texts.iter().filter_map(|(key, value)| Some((middle(key)?, *value))).collect();
        Some((Self { texts, patterns: Vec::new(), default: self.default }, source))
    }

    /// Each value, and when it is chosen.
    fn choices(&self, source: &Source, directive: &Directive) -> Result<Vec<(Condition, &'a str)>, String> {
        let runs: Vec<_> = self.patterns.chunk_by(|a, b| a.1 == b.1).collect();
        let values = self.texts.iter().map(|it| it.1).chain(runs.iter().map(|run| run[0].1));
        let values: BTreeSet<_> = values.chain([self.default]).collect();
        if values.len().max(runs.len()) > MAX_CASES {
            return Err(unknown(directive, format_args!("has more than {MAX_CASES} cases")));
        }
        let when = |value: &str| {
            let otherwise = if value == self.default { Condition::ALWAYS } else { Condition::NEVER };
            let by_pattern = runs.iter().rfold(otherwise, |later, run| {
                let found =
                    Condition::any(run.iter().map(|it| Condition::Regex(source.clone(), it.0.text.clone())));
                if run[0].1 == value {
                    Condition::any([found, later])
                } else {
                    Condition::all([!found, later])
                }
            });
            let listed = |gives_value: bool| {
                let texts = self.texts.iter().filter(|it| (it.1 == value) == gives_value);
                Condition::one_of(source, texts.map(|it| &*it.0))
            };
            match by_pattern {
                later if later == Condition::NEVER => listed(true),
                later if later == Condition::ALWAYS => !listed(false),
                later => Condition::any([listed(true), Condition::all([!listed(false), later])]),
            }
        };
        Ok(values.into_iter().map(|value| (when(value), value)).collect())
    }
}

/// The one source for two cases that mean "this value if it is present, or else that one".
fn as_fallback(cases: &[Case]) -> Option<Source> {
    let [a, b] = cases else { return None };
    [(a, b), (b, a)].into_iter().find_map(|(first, second)| {
        match (&first.when, &*first.pieces, &*second.pieces) {
            (Condition::Present(tested), [Piece::Source(source)], [Piece::Source(other)])
                if tested == source =>
            {
                Some(source.clone().or(other))
            }
            _ => None,
        }
    })
}
