//! A source as a policy writes it.

use serde::Deserialize;

use super::spelling::Spelling;
use super::{Alternative, Source, SourceKind};
use crate::base::path::fold_case;
use crate::base::{Either, suggestion};

const NAMES: [&str; 16] = [
    "ip",
    "route",
    "host",
    "method",
    "path",
    "header",
    "cookie",
    "query",
    "query_string",
    "json",
    "form",
    "jwt",
    "tls:ja4",
    "suspicion",
    "country",
    "asn",
];

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "SourceOptions"))]
#[serde(deny_unknown_fields)]
pub(super) struct SourceDocument {
    from: Option<String>,
    /// Takes the first of these that the request has.
    first: Option<Vec<Source>>,
    /// The values of these as one text. A missing one adds nothing.
    join: Option<Vec<Source>>,
    /// A fixed text, for `join`.
    text: Option<String>,
    /// Makes every spelling of one value the same.
    #[serde(rename = "as")]
    spelling: Option<SpellingName>,
    /// For phones: the ISO code of the country whose national numbers are written with no prefix.
    country: Option<String>,
    v4_prefix: Option<u8>,
    v6_prefix: Option<u8>,
    /// For `path`: reads it as nginx does, where case, `;` and a trailing slash all count.
    #[serde(default)]
    strict: bool,
    /// For `cookie:NAME`: matches the name in any case, as nginx does.
    #[serde(default)]
    ignore_case: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum SpellingName {
    Phone,
    Email,
    Lowercase,
}

impl TryFrom<Either<String, SourceDocument>> for Source {
    type Error = String;

    fn try_from(given: Either<String, SourceDocument>) -> Result<Self, String> {
        let options = match given {
            Either::Short(text) => return Ok(Self { alternatives: vec![Alternative::parse(text)?] }),
            Either::Long(options) => options,
        };
        let mut alternatives = match (options.from, options.first, options.join, options.text) {
            (Some(text), None, None, None) => vec![Alternative::parse(text)?],
            (None, None, Some(parts), None) => vec![Alternative::join(parts)?],
            (None, None, None, Some(text)) if !text.is_empty() => {
                vec![Alternative { text: format!("{text:?}"), kind: SourceKind::Text(text), spelling: None }]
            }
            (None, Some(first), None, None) if (1..=8).contains(&first.len()) => {
                first.into_iter().flat_map(|it| it.alternatives).collect()
            }
            _ => {
                return Err(
                    "give either `from`, or `first` with 1 to 8 sources, or `join`, or a `text`".to_owned()
                );
            }
        };
        let spelling = match (options.spelling, options.country) {
            (Some(SpellingName::Phone), country) => {
                Some(Spelling::Phone(country.as_deref().map(str::parse).transpose()?))
            }
            (_, Some(_)) => return Err("`country` needs \"as\": \"phone\"".to_owned()),
            (Some(SpellingName::Email), None) => Some(Spelling::Email),
            (Some(SpellingName::Lowercase), None) => Some(Spelling::Lowercase),
            (None, None) => None,
        };
        if options.v4_prefix > Some(32) || options.v6_prefix > Some(128) {
            return Err("`v4_prefix` is at most 32, and `v6_prefix` at most 128".to_owned());
        }
        if options.strict {
            match alternatives.as_mut_slice() {
                [Alternative { kind: SourceKind::Path { strict }, .. }] => *strict = true,
                _ => return Err("`strict` is only for `path`".to_owned()),
            }
        }
        if options.ignore_case {
            match alternatives.as_mut_slice() {
                [Alternative { kind: SourceKind::Cookie { ignores_case, .. }, .. }] => *ignores_case = true,
                _ => return Err("`ignore_case` is only for a `cookie:`".to_owned()),
            }
        }
        let mut prefixes_unused = options.v4_prefix.or(options.v6_prefix).is_some();
        for alternative in &mut alternatives {
            if let SourceKind::Ip { v4_prefix, v6_prefix } = &mut alternative.kind {
                *v4_prefix = v4_prefix.or(options.v4_prefix);
                *v6_prefix = v6_prefix.or(options.v6_prefix);
                prefixes_unused = false;
            } else {
                alternative.spelling = alternative.spelling.or(spelling);
            }
        }
        if prefixes_unused {
            Err("`v4_prefix` and `v6_prefix` are only for `ip`".to_owned())
        } else {
            Ok(Self { alternatives })
        }
    }
}

impl Alternative {
    fn join(sources: Vec<Source>) -> Result<Self, &'static str> {
        let is_plain = |source: &Source| matches!(&*source.alternatives, [only] if !matches!(only.kind, SourceKind::Joined(_)));
        if !(2..=16).contains(&sources.len()) || !sources.iter().all(is_plain) {
            return Err("`join` takes 2 to 16 sources, none of them a `first` or a `join`");
        }
        let text = Vec::from_iter(sources.iter().map(Source::to_string)).join(" + ");
        let parts = sources.into_iter().flat_map(|source| source.alternatives).collect();
        Ok(Self { kind: SourceKind::Joined(parts), text, spelling: None })
    }

    fn parse(text: String) -> Result<Self, String> {
        let (prefix, name) = match text.split_once(':') {
            Some((prefix, name)) => (prefix, Some(name.trim())),
            None => (&*text, None),
        };
        let lower = |name: &str| fold_case(name).into_owned();
        let kind = match (prefix.trim().to_ascii_lowercase().as_str(), name.filter(|name| !name.is_empty())) {
            ("ip", None) => SourceKind::Ip { v4_prefix: None, v6_prefix: None },
            ("route", None) => SourceKind::Route,
            ("host", None) => SourceKind::Host,
            ("method", None) => SourceKind::Method,
            ("path", None) if name.is_none() => SourceKind::Path { strict: false },
            ("query_string", None) => SourceKind::QueryString,
            ("country", None) => SourceKind::Country,
            ("asn", None) => SourceKind::Asn,
            ("suspicion", None) => SourceKind::Suspicion,
            ("header", Some(name)) => match lower(name) {
                name if name == "host" => SourceKind::Host,
                name if name.starts_with("x-nilgate-") => {
                    return Err(format!("`{name}` is removed from every request"));
                }
                name if name.contains([' ', ',']) => return Err(format!("`{name}` is not a header's name")),
                name => SourceKind::Header(name),
            },
            ("cookie", Some(name)) => SourceKind::Cookie { name: name.to_owned(), ignores_case: false },
            ("query", Some(name)) => SourceKind::Query(lower(name)),
            ("form", Some(name)) => SourceKind::Form(lower(name)),
            ("path", Some(name)) => match name.parse::<usize>() {
                Ok(position) => {
                    SourceKind::Segment(position.checked_sub(1).ok_or("path segments are numbered from 1")?)
                }
                Err(_) => SourceKind::Capture(name.to_owned()),
            },
            ("json", None) if name.is_some() => SourceKind::Json(Vec::new()),
            ("json", Some(pointer)) if pointer.starts_with('/') => SourceKind::Json(
                pointer
                    .split('/')
                    .skip(1)
                    .map(|step| lower(&step.replace("~1", "/").replace("~0", "~")))
                    .collect(),
            ),
            ("json", _) => return Err("a `json:` source takes a pointer, such as `json:/user`".to_owned()),
            ("jwt", Some(claim)) => SourceKind::Claim(claim.to_owned()),
            ("tls", Some("ja4")) => SourceKind::Ja4,
            (prefix @ ("header" | "cookie" | "query" | "form" | "path" | "jwt"), None) => {
                return Err(format!("`{prefix}` needs a name, as in `{prefix}:NAME`"));
            }
            (prefix, _) => return Err(format!("unknown source `{text}`{}", suggestion(prefix, NAMES))),
        };
        Ok(Self { kind, text, spelling: None })
    }
}
