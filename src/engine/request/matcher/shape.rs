//! The path part of a `match`: a template, a prefix or regular expressions.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::sync::Arc;

use super::expressions::Expressions;
use super::suffix::Suffixes;
use crate::base::path::{PathReading, fold_case, folds_to};
use crate::base::{Budget, Checked, OverBudget, fault, require};

/// What a path must look like. Texts are in lower case, unless the shape was made strict.
pub enum PathShape {
    Template { segments: Vec<Segment>, trailing_slash: bool },
    Prefix(String),
    Regex(Expressions),
}

/// Text, or a capture between two pieces of text: `{id}.json`.
#[derive(PartialEq)]
pub struct Segment {
    before: String,
    capture: Option<Arc<str>>,
    after: String,
}

/// Values by capture name, in their own case.
pub type Captures = Vec<(Arc<str>, String)>;

#[derive(Clone, PartialEq)]
pub struct PathFit {
    pub captures: Captures,
    /// The path fits only once its format suffix is left out.
    pub has_suffix: bool,
}

/// One reading, with the texts that all routes compare made once.
pub struct Candidate<'a> {
    pub reading: PathReading<'a>,
    /// The size of all that is matched for this request, in every reading.
    pub whole_bytes: usize,
    with_slash: OnceCell<String>,
    /// With a final slash, and in lower case; or, for strict routes, as it is.
    cased: OnceCell<String>,
}

impl<'a> Candidate<'a> {
    pub fn new(reading: PathReading<'a>, whole_bytes: usize) -> Self {
        Self { reading, whole_bytes, with_slash: OnceCell::new(), cased: OnceCell::new() }
    }

    pub fn text_with_slash(&self) -> &str {
        self.with_slash.get_or_init(|| self.reading.text_with_slash())
    }

    fn cased(&self, strict: bool) -> &str {
        self.cased.get_or_init(|| {
            if strict { self.reading.text_as_sent() } else { fold_case(self.text_with_slash()).into_owned() }
        })
    }
}

impl PathShape {
    pub fn template(path: &str, strict: bool) -> Checked<Self> {
        template(&literal(path, "path")?, strict)
    }

    pub fn prefix(prefix: &str, strict: bool) -> Checked<Self> {
        let text = literal(prefix, "prefix")?.text_as_sent();
        require(!text.contains(['{', '*']), "prefix", "is plain text; captures belong in `path`")?;
        Ok(Self::Prefix(cased(&text, strict).into_owned()))
    }

    pub fn fit(
        &self,
        path: &Candidate<'_>,
        strict: bool,
        suffixes: Suffixes,
        budget: &Budget,
    ) -> Result<Option<PathFit>, OverBudget> {
        Ok(match self {
            Self::Prefix(prefix) => fit_prefix(prefix, path, strict, suffixes),
            Self::Template { trailing_slash, .. }
                if strict && *trailing_slash != path.reading.trailing_slash =>
            {
                None
            }
            Self::Template { segments, .. } => fit_template(segments, &path.reading, strict, suffixes),
            Self::Regex(expressions) => {
                expressions.captures(path, budget)?.map(|captures| PathFit { captures, has_suffix: false })
            }
        })
    }

    /// Whether its own last segment has a suffix, as `/login.json` and `/{name}.xml` do.
    pub fn names_a_suffix(&self) -> bool {
        match self {
            Self::Template { segments, .. } => {
                segments.last().is_some_and(|last| last.before.contains('.') || last.after.contains('.'))
            }
            Self::Prefix(prefix) => {
                prefix.trim_end_matches('/').rsplit('/').next().is_some_and(|it| it.contains('.'))
            }
            Self::Regex(_) => false,
        }
    }

    /// What the first segments of any path that fits start with, once their case is folded.
    pub fn segment_starts(&self, strict: bool) -> Vec<Cow<'_, str>> {
        // The texts of other routes are folded already.
        let folded = |text| if strict { fold_case(text) } else { text.into() };
        match self {
            Self::Template { segments, .. } => segments.iter().map(|it| folded(&it.before)).collect(),
            Self::Prefix(prefix) => prefix.split('/').filter(|it| !it.is_empty()).map(folded).collect(),
            Self::Regex(expressions) => {
                expressions.start().split('/').filter(|it| !it.is_empty()).map(fold_case).collect()
            }
        }
    }

    /// `Some` if it has this capture, holding whether every match fills it.
    pub fn capture(&self, name: &str) -> Option<bool> {
        match self {
            Self::Template { segments, .. } => {
                if segments.iter().any(|it| it.capture.as_deref() == Some(name)) { Some(true) } else { None }
            }
            Self::Regex(expressions) if expressions.names().any(|it| it == name) => Some(false),
            Self::Regex(_) | Self::Prefix(_) => None,
        }
    }

    /// Whether this certainly takes every path that `later` would. Neither is strict.
    pub fn covers(&self, later: &Self) -> bool {
        match (self, later) {
            (Self::Prefix(ours), Self::Prefix(theirs)) => theirs.starts_with(ours),
            (Self::Prefix(ours), Self::Template { segments, .. }) => {
                let fixed_part =
                    |it: &Segment| format!("/{}{}", it.before, if it.capture.is_some() { "{" } else { "" });
                (segments.iter().map(fixed_part).collect::<String>() + "/").starts_with(ours)
            }
            (Self::Template { segments: ours, .. }, Self::Template { segments: theirs, .. }) => {
                let takes_any =
                    |it: &Segment| it.capture.is_some() && it.before.is_empty() && it.after.is_empty();
                ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| a == b || takes_any(a))
            }
            _ => false,
        }
    }
}

impl Segment {
    fn parse(text: &str, strict: bool) -> Option<Self> {
        let plain = |text: &str| {
            if text.contains(['{', '}', '*']) { None } else { Some(cased(text, strict).into_owned()) }
        };
        let Some((before, rest)) = text.split_once('{') else {
            return Some(Self { before: plain(text)?, capture: None, after: String::new() });
        };
        let (name, after) = rest.split_once('}')?;
        let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if !is_name {
            return None;
        }
        Some(Self { before: plain(before)?, capture: Some(name.into()), after: plain(after)? })
    }

    /// The captured part of `text`, if it fits.
    fn read<'a>(&self, text: &'a str, strict: bool) -> Option<&'a str> {
        if self.capture.is_none() {
            return if is_same(text, &self.before, strict) { Some("") } else { None };
        }
        let (before, rest) = text.split_at_checked(self.before.len())?;
        let (value, after) = rest.split_at_checked(rest.len().checked_sub(self.after.len())?)?;
        // Most are empty, and comparing empty strings shows in a profile.
        let fits = |text: &str, wanted: &str| wanted.is_empty() || is_same(text, wanted, strict);
        if !value.is_empty() && fits(before, &self.before) && fits(after, &self.after) {
            Some(value)
        } else {
            None
        }
    }
}

fn fit_prefix(prefix: &str, path: &Candidate<'_>, strict: bool, suffixes: Suffixes) -> Option<PathFit> {
    let text = path.cased(strict);
    if text.starts_with(prefix) {
        return Some(PathFit { captures: Vec::new(), has_suffix: false });
    }
    // `/pay/` takes `/pay`, and so `/pay.json`.
    let name = prefix.strip_suffix('/')?;
    let ends_there = path.reading.segments.len() == name.matches('/').count();
    if ends_there && text.starts_with(name) && suffixes.follow(name, text.trim_end_matches('/')) {
        return Some(PathFit { captures: Vec::new(), has_suffix: true });
    }
    None
}

fn fit_template(
    segments: &[Segment],
    path: &PathReading<'_>,
    strict: bool,
    suffixes: Suffixes,
) -> Option<PathFit> {
    if segments.len() != path.segments.len() {
        return None;
    }
    let mut captures = Vec::new();
    for (index, (segment, text)) in segments.iter().zip(&path.segments).enumerate() {
        let Some(value) = segment.read(text, strict) else {
            let may_have_suffix = index + 1 == segments.len() && segment.capture.is_none();
            if may_have_suffix && suffixes.follow(&segment.before, text) {
                return Some(PathFit { captures, has_suffix: true });
            }
            return None;
        };
        if let Some(name) = &segment.capture {
            captures.push((name.clone(), value.to_owned()));
        }
    }
    Some(PathFit { captures, has_suffix: false })
}

fn literal<'a>(path: &'a str, field: &str) -> Checked<PathReading<'a>> {
    require(path.starts_with('/'), field, "must start with `/`")?;
    require(
        !path.contains(['?', '#']),
        field,
        "must not hold a query; test one with `when` and a `query:` source",
    )?;
    Ok(PathReading::as_nginx(path.as_bytes()))
}

fn template(path: &PathReading<'_>, strict: bool) -> Checked<PathShape> {
    let mut segments: Vec<Segment> = Vec::new();
    for text in &path.segments {
        require(
            !text.starts_with(':'),
            "path",
            format_args!("write a capture as `{{{}}}`", text.trim_start_matches(':')),
        )?;
        let advice =
            "a segment holds at most one capture, such as `{id}`; for wildcards use `prefix` or `regex`";
        let segment =
            Segment::parse(text, strict).ok_or_else(|| fault("path", format_args!("`{text}`: {advice}")))?;
        let repeated =
            segment.capture.is_some() && segments.iter().any(|earlier| earlier.capture == segment.capture);
        require(!repeated, "path", format_args!("`{text}` repeats a capture's name"))?;
        segments.push(segment);
    }
    Ok(PathShape::Template { segments, trailing_slash: path.trailing_slash })
}

fn cased(text: &str, strict: bool) -> Cow<'_, str> {
    if strict { text.into() } else { fold_case(text) }
}

fn is_same(text: &str, wanted: &str, strict: bool) -> bool {
    if strict { text == wanted } else { folds_to(text, wanted) }
}
