//! A route's `match`: hosts, methods, and a path template, prefix or regular expression.

use std::borrow::Cow;
use std::sync::Arc;

use serde::Deserialize;

use crate::path::{Reading, fold_case};
use crate::policy::{Checked, List, Pattern, fault, require};

/// The longest name that DNS allows. It bounds the time spent in `host_regex`.
const MAX_HOST_BYTES: usize = 253;

/// Every field that is given must fit. At most one of `path`, `prefix` and `regex`.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Match"))]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct MatchDocument {
    /// Names, or patterns such as "*.example.com".
    hosts: Option<List<String>>,
    /// Found anywhere in the host's name unless anchored.
    host_regex: Option<String>,
    /// GET includes HEAD.
    methods: Option<List<String>>,
    /// A template such as "/content/{id}".
    path: Option<String>,
    prefix: Option<String>,
    /// Found anywhere in the path unless anchored. Named groups are captures. Of a list, all must be found.
    regex: Option<List<String>>,
    /// Matches as nginx does: case, `;` and a trailing slash all count.
    #[serde(default)]
    strict: bool,
}

pub struct Match {
    hosts: Vec<String>,
    host_regex: Option<Pattern>,
    methods: Vec<String>,
    shape: Shape,
    pub strict: bool,
}

enum Shape {
    Template { segments: Vec<Segment>, trailing_slash: bool },
    Prefix(String),
    Regex(Vec<Pattern>),
}

/// Text, or a capture between two pieces of text: `{id}.json`.
#[derive(PartialEq)]
struct Segment {
    before: String,
    capture: Option<Arc<str>>,
    after: String,
}

/// Values by capture name, in their own case.
pub type Captures = Vec<(Arc<str>, String)>;

/// One reading, with the texts that all routes compare made once.
pub struct Candidate<'a> {
    pub reading: Reading<'a>,
    /// With a final slash, and in lower case; or, for strict routes, as it is.
    text: std::cell::OnceCell<String>,
}

impl MatchDocument {
    pub fn compile(self) -> Checked<Match> {
        let strict = self.strict;
        let shape = match (self.path, self.prefix, self.regex) {
            (Some(path), None, None) => template(&literal(&path, "path")?, strict)?,
            (None, None, Some(regexes)) => {
                require(!regexes.is_empty(), "regex", "is empty; leave it out to match all")?;
                let patterns = regexes.iter().map(|regex| Pattern::new(regex, !strict));
                Shape::Regex(patterns.collect::<Result<_, _>>().map_err(|cause| fault("regex", cause))?)
            }
            (None, prefix, None) => {
                let reading = literal(prefix.as_deref().unwrap_or("/"), "prefix")?;
                require(
                    !reading.text().contains(['{', '*']),
                    "prefix",
                    "is plain text; captures belong in `path`",
                )?;
                Shape::Prefix(cased(&with_slash(&reading, reading.trailing_slash), strict).into_owned())
            }
            _ => return Err(fault("", "give only one of `path`, `prefix` and `regex`")),
        };
        for (field, list) in [("hosts", &self.hosts), ("methods", &self.methods)] {
            require(
                list.as_ref().is_none_or(|list| !list.is_empty()),
                field,
                "is empty; leave it out to match all",
            )?;
        }
        let hosts: Vec<_> =
            self.hosts.unwrap_or_default().iter().map(|host| host_name(host.trim().as_bytes())).collect();
        let is_host =
            |host: &String| !host.is_empty() && !host.trim_start_matches("*.").contains(['*', '/', ' ', ',']);
        require(
            hosts.iter().all(is_host),
            "hosts",
            "each is a name such as \"example.com\" or \"*.example.com\"",
        )?;
        let mut methods: Vec<_> =
            self.methods.unwrap_or_default().iter().map(|name| name.trim().to_ascii_uppercase()).collect();
        let is_method = |name: &String| {
            !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-')
        };
        require(methods.iter().all(is_method), "methods", "each is one method, such as \"GET\"")?;
        if methods.iter().any(|method| method == "GET") {
            methods.push("HEAD".to_owned());
        }
        let host_regex = self.host_regex.map(|regex| Pattern::new(&regex, true)).transpose();
        let host_regex = host_regex.map_err(|cause| fault("host_regex", cause))?;
        Ok(Match { hosts, host_regex, methods, shape, strict })
    }
}

impl Match {
    /// `host` is as [`host_name`] gives it.
    pub fn admits<'a>(&self, host: impl Fn() -> &'a String, method: &[u8]) -> bool {
        let fits = |pattern: &String| {
            pattern.strip_prefix('*').map_or(pattern == host(), |suffix| host().ends_with(suffix))
        };
        (self.methods.is_empty()
            || self.methods.iter().any(|name| name.as_bytes().eq_ignore_ascii_case(method)))
            && (self.hosts.is_empty() || self.hosts.iter().any(fits))
            && self
                .host_regex
                .as_ref()
                .is_none_or(|it| host().len() <= MAX_HOST_BYTES && it.0.is_match(host()))
    }

    pub fn captures(&self, path: &Candidate<'_>) -> Option<Captures> {
        let reading = &path.reading;
        match &self.shape {
            Shape::Prefix(prefix) => {
                let slash = reading.trailing_slash || !self.strict;
                let text =
                    path.text.get_or_init(|| cased(&with_slash(reading, slash), self.strict).into_owned());
                text.starts_with(prefix).then(Vec::new)
            }
            Shape::Template { segments, trailing_slash } => {
                if segments.len() != reading.segments.len()
                    || (self.strict && *trailing_slash != reading.trailing_slash)
                {
                    return None;
                }
                let mut captures = Vec::new();
                for (segment, text) in segments.iter().zip(&reading.segments) {
                    let value = segment.read(text, self.strict)?;
                    captures.extend(segment.capture.clone().map(|name| (name, value.to_owned())));
                }
                Some(captures)
            }
            Shape::Regex(patterns) => {
                let slashes = if self.strict { &[reading.trailing_slash][..] } else { &[false, true] };
                slashes.iter().find_map(|slash| {
                    let text = with_slash(reading, *slash);
                    let mut captures = Vec::new();
                    for Pattern(regex) in patterns {
                        let found = regex.captures(&text)?;
                        let value = |name: &str| Some((name.into(), found.name(name)?.as_str().to_owned()));
                        captures.extend(regex.capture_names().flatten().filter_map(value));
                    }
                    Some(captures)
                })
            }
        }
    }

    /// `None` if it takes hosts that it does not name.
    pub(crate) fn whole_hosts(&self) -> Option<&[String]> {
        let are_whole = !self.hosts.is_empty() && self.hosts.iter().all(|host| !host.starts_with('*'));
        are_whole.then_some(&self.hosts)
    }

    /// What the first segments of any path that fits start with, once their case is folded.
    pub(crate) fn segment_starts(&self) -> Vec<Cow<'_, str>> {
        // The texts of other routes are folded already.
        let folded = |text| if self.strict { fold_case(text) } else { text.into() };
        match &self.shape {
            Shape::Template { segments, .. } => segments.iter().map(|it| folded(&it.before)).collect(),
            Shape::Prefix(prefix) => prefix.split('/').filter(|it| !it.is_empty()).map(folded).collect(),
            Shape::Regex(_) => Vec::new(),
        }
    }

    /// `Some` if the path has this capture, holding whether every match fills it.
    pub fn capture(&self, name: &str) -> Option<bool> {
        match &self.shape {
            Shape::Template { segments, .. } => {
                segments.iter().any(|it| it.capture.as_deref() == Some(name)).then_some(true)
            }
            Shape::Regex(patterns) => patterns
                .iter()
                .flat_map(|it| it.0.capture_names())
                .any(|it| it == Some(name))
                .then_some(false),
            Shape::Prefix(_) => None,
        }
    }

    /// Whether this certainly takes every request that `later` would.
    pub fn covers(&self, later: &Self) -> bool {
        let includes = |ours: &[String], theirs: &[String]| {
            ours.is_empty() || (!theirs.is_empty() && theirs.iter().all(|item| ours.contains(item)))
        };
        let path_covered = match (&self.shape, &later.shape) {
            (Shape::Prefix(ours), _) if ours == "/" => true,
            _ if self.strict || later.strict => false,
            (Shape::Prefix(ours), Shape::Prefix(theirs)) => theirs.starts_with(ours),
            (Shape::Prefix(ours), Shape::Template { segments, .. }) => {
                let mark =
                    |it: &Segment| format!("/{}{}", it.before, if it.capture.is_some() { "{" } else { "" });
                (segments.iter().map(mark).collect::<String>() + "/").starts_with(ours)
            }
            (Shape::Template { segments: ours, .. }, Shape::Template { segments: theirs, .. }) => {
                let takes_any =
                    |it: &Segment| it.capture.is_some() && it.before.is_empty() && it.after.is_empty();
                ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| a == b || takes_any(a))
            }
            _ => false,
        };
        path_covered
            && self.host_regex.is_none()
            && includes(&self.hosts, &later.hosts)
            && includes(&self.methods, &later.methods)
    }
}

impl Segment {
    fn parse(text: &str, strict: bool) -> Option<Self> {
        let plain = |text: &str| (!text.contains(['{', '}', '*'])).then(|| cased(text, strict).into_owned());
        let Some((before, rest)) = text.split_once('{') else {
            return Some(Self { before: plain(text)?, capture: None, after: String::new() });
        };
        let (name, after) = rest.split_once('}')?;
        let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        is_name.then_some(Self { before: plain(before)?, capture: Some(name.into()), after: plain(after)? })
    }

    /// The captured part of `text`, if it fits.
    fn read<'a>(&self, text: &'a str, strict: bool) -> Option<&'a str> {
        if self.capture.is_none() {
            return (cased(text, strict) == self.before).then_some("");
        }
        let (before, rest) = text.split_at_checked(self.before.len())?;
        let (value, after) = rest.split_at_checked(rest.len().checked_sub(self.after.len())?)?;
        // Most are empty, and comparing empty strings shows in a profile.
        let fits = |text: &str, wanted: &str| wanted.is_empty() || cased(text, strict) == wanted;
        (!value.is_empty() && fits(before, &self.before) && fits(after, &self.after)).then_some(value)
    }
}

impl<'a> From<Reading<'a>> for Candidate<'a> {
    fn from(reading: Reading<'a>) -> Self {
        Self { reading, text: std::cell::OnceCell::new() }
    }
}

/// An authority without its port, case and final dot.
pub fn host_name(authority: &[u8]) -> String {
    let authority = String::from_utf8_lossy(authority);
    let host = match authority.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => &authority,
    };
    host.trim_end_matches('.').to_ascii_lowercase()
}

fn literal<'a>(path: &'a str, field: &str) -> Checked<Reading<'a>> {
    require(path.starts_with('/'), field, "must start with `/`")?;
    require(
        !path.contains(['?', '#']),
        field,
        "must not hold a query; test one with `when` and a `query:` source",
    )?;
    Ok(Reading::as_nginx(path.as_bytes()))
}

fn template(path: &Reading<'_>, strict: bool) -> Checked<Shape> {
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
    Ok(Shape::Template { segments, trailing_slash: path.trailing_slash })
}

pub(crate) fn with_slash(reading: &Reading<'_>, slash: bool) -> String {
    reading.text() + if slash && !reading.segments.is_empty() { "/" } else { "" }
}

fn cased(text: &str, strict: bool) -> Cow<'_, str> {
    if strict { text.into() } else { fold_case(text) }
}
