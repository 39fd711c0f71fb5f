//! A route's `match`: hosts, methods, and a path template, prefix or regular expression.

mod expressions;
mod shape;
mod suffix;

use std::borrow::Cow;

use serde::Deserialize;

use self::expressions::Expressions;
use self::shape::PathShape;
pub(crate) use self::shape::{Candidate, Captures, PathFit};
pub(crate) use self::suffix::Suffixes;
use crate::base::path::PathReading;
use crate::base::{Budget, Checked, List, OverBudget, Pattern, fault, host_name, require};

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
    /// Matches as nginx does: case, `;`, a format suffix and a trailing slash all count.
    #[serde(default)]
    strict: bool,
}

pub struct Match {
    hosts: Vec<String>,
    host_regex: Option<Pattern>,
    methods: Vec<String>,
    shape: PathShape,
    /// A template or a prefix in its own case, to tell the route's own spelling from the others.
    as_written: Option<PathShape>,
    pub strict: bool,
}

impl MatchDocument {
    pub fn compile(self) -> Checked<Match> {
        let strict = self.strict;
        let (shape, as_written) = match (self.path, self.prefix, self.regex) {
            (Some(path), None, None) => {
                (PathShape::template(&path, strict)?, Some(PathShape::template(&path, true)?))
            }
            (None, None, Some(regexes)) => {
                require(!regexes.is_empty(), "regex", "is empty; leave it out to match all")?;
                let expressions =
                    Expressions::compile(&regexes, strict).map_err(|cause| fault("regex", cause))?;
                (PathShape::Regex(expressions), None)
            }
            (None, prefix, None) => {
                let prefix = prefix.as_deref().unwrap_or("/");
                (PathShape::prefix(prefix, strict)?, Some(PathShape::prefix(prefix, true)?))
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
        Ok(Match { hosts, host_regex, methods, shape, as_written, strict })
    }
}

impl Match {
    pub fn takes_method(&self, method: &[u8]) -> bool {
        self.methods.is_empty()
            || self.methods.iter().any(|name| name.as_bytes().eq_ignore_ascii_case(method))
    }

    pub fn names_methods(&self) -> bool {
        !self.methods.is_empty()
    }

    pub fn has_regex(&self) -> bool {
        matches!(self.shape, PathShape::Regex(_))
    }

    /// Whether the host fits. `host` is as [`host_name`] gives it, and is asked for only if it matters.
    pub fn takes_host<'a>(&self, host: impl Fn() -> &'a String) -> bool {
        let fits = |pattern: &String| {
            pattern.strip_prefix('*').map_or(pattern == host(), |suffix| host().ends_with(suffix))
        };
        (self.hosts.is_empty() || self.hosts.iter().any(fits))
            && self
                .host_regex
                .as_ref()
                .is_none_or(|it| host().len() <= MAX_HOST_BYTES && it.0.is_match(host()))
    }

    pub fn fit(
        &self,
        path: &Candidate<'_>,
        suffixes: Suffixes,
        budget: &Budget,
    ) -> Result<Option<PathFit>, OverBudget> {
        let suffixes = if self.strict { Suffixes::None } else { suffixes };
        self.shape.fit(path, self.strict, suffixes, budget)
    }

    /// Whether a path that fits has the case and the ending that the policy wrote.
    pub fn is_spelled_as(&self, target: &[u8]) -> bool {
        let Some(shape) = &self.as_written else { return true };
        let path = Candidate::new(PathReading::as_nginx(target), target.len());
        matches!(shape.fit(&path, true, Suffixes::None, &Budget::default()), Ok(Some(_)))
    }

    pub fn names_a_suffix(&self) -> bool {
        self.shape.names_a_suffix()
    }

    /// The hosts that it names. `None` if it takes hosts that it does not name.
    pub(crate) fn whole_hosts(&self) -> Option<&[String]> {
        let are_whole = !self.hosts.is_empty() && self.hosts.iter().all(|host| !host.starts_with('*'));
        if are_whole { Some(&self.hosts) } else { None }
    }

    /// What the first segments of any path that fits start with, once their case is folded.
    pub(crate) fn segment_starts(&self) -> Vec<Cow<'_, str>> {
        self.shape.segment_starts(self.strict)
    }

    /// `Some` if the path has this capture, holding whether every match fills it.
    pub fn capture(&self, name: &str) -> Option<bool> {
        self.shape.capture(name)
    }

    /// Whether this certainly takes every request that `later` would.
    pub fn covers(&self, later: &Self) -> bool {
        let includes = |ours: &[String], theirs: &[String]| {
            ours.is_empty() || (!theirs.is_empty() && theirs.iter().all(|item| ours.contains(item)))
        };
        let takes_all = matches!(&self.shape, PathShape::Prefix(prefix) if prefix == "/");
        let path_covered = takes_all || (!self.strict && !later.strict && self.shape.covers(&later.shape));
        path_covered
            && self.host_regex.is_none()
            && includes(&self.hosts, &later.hosts)
            && includes(&self.methods, &later.methods)
    }
}
