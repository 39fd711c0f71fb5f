//! Sources: the values of a request that keys, IDs, costs and conditions rest on.

mod body;
mod json;
mod multipart;
mod named;
mod phone;
mod reader;
mod spelling;
mod suspicion;

use std::fmt;

use serde::Deserialize;

pub use self::json::count_items;
pub use self::reader::{MAX_COOKIE_COPIES, Reader, Value};
use self::spelling::Spelling;
use crate::address::Grouping;
use crate::matcher::host_name;
use crate::path::{Reading, fold_case};
use crate::policy::{Checked, Either, Route, fault, suggestion};

const NAMES: [&str; 13] = [
    "ip",
    "route",
    "host",
    "method",
    "path",
    "header",
    "cookie",
    "query",
    "json",
    "form",
    "jwt",
    "tls:ja4",
    "suspicion",
];

/// A value of the request: "ip", "route", "host", "method", "path", "header:N", "cookie:N", "query:N", "path:N",
/// "json:/pointer", "form:N", "jwt:CLAIM", "tls:ja4" or "suspicion"; or an object with options.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(with = "Either<String, SourceDocument>")
)]
#[serde(try_from = "Either<String, SourceDocument>")]
pub struct Source {
    /// The first that the request has is used.
    choices: Vec<Choice>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "SourceOptions"))]
#[serde(deny_unknown_fields)]
struct SourceDocument {
    from: Option<String>,
    /// Takes the first of these that the request has.
    first: Option<Vec<Source>>,
    /// Makes every spelling of one value the same.
    #[serde(rename = "as")]
    spelling: Option<SpellingName>,
    /// For phones: the ISO code of the country whose national numbers are written with no prefix.
    country: Option<String>,
    v4_prefix: Option<u8>,
    v6_prefix: Option<u8>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum SpellingName {
    Phone,
    Email,
    Lowercase,
}

#[derive(Clone, Debug)]
struct Choice {
    place: Place,
    /// As the policy wrote it.
    text: String,
    spelling: Option<Spelling>,
}

#[derive(Clone, Debug)]
enum Place {
    Ip {
        v4_prefix: Option<u8>,
        v6_prefix: Option<u8>,
    },
    Route,
    Host,
    Method,
    Path,
    Header(String),
    Cookie(String),
    /// Names of parameters and fields are in lower case, and match in any.
    Query(String),
    Capture(String),
    /// From 0.
    Segment(usize),
    Json(Vec<String>),
    Form(String),
    Claim(String),
    Ja4,
    Suspicion,
}

impl Source {
    /// `ip`, as a part of a key.
    pub fn address() -> Self {
        let place = Place::Ip { v4_prefix: None, v6_prefix: None };
        Self { choices: vec![Choice { place, text: "ip".into(), spelling: None }] }.into_key_part()
    }

    /// In a key, an address stands for its subscriber unless the policy says otherwise.
    #[must_use]
    pub fn into_key_part(mut self) -> Self {
        for choice in &mut self.choices {
            if let Place::Ip { v6_prefix, .. } = &mut choice.place {
                v6_prefix.get_or_insert(Grouping::CLIENT.v6_prefix);
            }
        }
        self
    }

    /// Whether it can ever be read on `route`.
    pub fn check(&self, route: Option<&Route>) -> Checked {
        match self.places().find(|place| {
            matches!(place, Place::Capture(_)) && route.is_some() && capture(place, route).is_none()
        }) {
            Some(Place::Capture(name)) => {
                Err(fault("", format_args!("the route's `match` has no `{{{name}}}`")))
            }
            _ => Ok(()),
        }
    }

    pub fn can_be_missing(&self, route: Option<&Route>) -> bool {
        self.places().all(|place| match place {
            Place::Ip { .. }
            | Place::Route
            | Place::Host
            | Place::Method
            | Place::Path
            | Place::Suspicion => false,
            place => capture(place, route) != Some(true),
        })
    }

    pub fn can_be_made_up(&self) -> bool {
        !self.places().all(|place| {
            matches!(
                place,
                Place::Ip { .. } | Place::Route | Place::Method | Place::Claim(_) | Place::Suspicion
            )
        })
    }

    pub fn can_name_an_account(&self) -> bool {
        !self.places().all(|place| {
            matches!(
                place,
                Place::Ip { .. } | Place::Route | Place::Host | Place::Method | Place::Ja4 | Place::Suspicion
            )
        })
    }

    /// Whether no other client can send the same value.
    pub fn proves_the_client(&self) -> bool {
        self.places().all(|place| matches!(place, Place::Ip { .. } | Place::Claim(_)))
    }

    /// Whether a request to another route would not have it.
    pub fn belongs_to_a_route(&self) -> bool {
        self.reads_body() || self.places().any(|place| matches!(place, Place::Capture(_)))
    }

    pub fn reads_body(&self) -> bool {
        self.places().any(|place| matches!(place, Place::Json(_) | Place::Form(_)))
    }

    pub fn is_phone_with_no_country(&self) -> bool {
        self.choices.iter().any(|choice| matches!(choice.spelling, Some(Spelling::Phone(None))))
    }

    /// `text` as this source would give it, so that a policy's own values compare equal to a request's.
    pub fn spell(&self, text: &str) -> String {
        let spelling = self.choices.first().and_then(|choice| choice.spelling.as_ref());
        match (spelling.and_then(|spelling| spelling.apply(text)), self.places().next()) {
            (Some(spelled), _) => spelled,
            (_, Some(Place::Method)) => text.to_ascii_uppercase(),
            (_, Some(Place::Path)) => fold_case(&Reading::as_nginx(text.as_bytes()).text()).into_owned(),
            (_, Some(Place::Host)) => host_name(text.as_bytes()),
            (_, Some(Place::Ip { .. })) => fold_case(text).into_owned(),
            _ => text.to_owned(),
        }
    }

    fn places(&self) -> impl Iterator<Item = &Place> {
        self.choices.iter().map(|choice| &choice.place)
    }
}

fn capture(place: &Place, route: Option<&Route>) -> Option<bool> {
    let Place::Capture(name) = place else { return None };
    route?.matcher.as_ref()?.capture(name)
}

impl TryFrom<Either<String, SourceDocument>> for Source {
    type Error = String;

    fn try_from(given: Either<String, SourceDocument>) -> Result<Self, String> {
        let options = match given {
            Either::Short(text) => return Ok(Self { choices: vec![Choice::parse(text)?] }),
            Either::Long(options) => options,
        };
        let mut choices = match (options.from, options.first) {
            (Some(text), None) => vec![Choice::parse(text)?],
            (None, Some(first)) if (1..=8).contains(&first.len()) => {
                first.into_iter().flat_map(|it| it.choices).collect()
            }
            _ => return Err("give either `from`, or `first` with 1 to 8 sources".to_owned()),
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
        let mut prefixes_unused = options.v4_prefix.or(options.v6_prefix).is_some();
        for choice in &mut choices {
            if let Place::Ip { v4_prefix, v6_prefix } = &mut choice.place {
                (*v4_prefix, *v6_prefix) = (v4_prefix.or(options.v4_prefix), v6_prefix.or(options.v6_prefix));
                prefixes_unused = false;
            } else {
                choice.spelling = choice.spelling.or(spelling);
            }
        }
        if prefixes_unused {
            Err("`v4_prefix` and `v6_prefix` are only for `ip`".to_owned())
        } else {
            Ok(Self { choices })
        }
    }
}

impl Choice {
    fn parse(text: String) -> Result<Self, String> {
        let (kind, name) =
            text.split_once(':').map_or((&*text, None), |(kind, name)| (kind, Some(name.trim())));
        let lower = |name: &str| fold_case(name).into_owned();
        let place = match (kind.trim().to_ascii_lowercase().as_str(), name.filter(|name| !name.is_empty())) {
            ("ip", None) => Place::Ip { v4_prefix: None, v6_prefix: None },
            ("route", None) => Place::Route,
            ("host", None) => Place::Host,
            ("method", None) => Place::Method,
            ("path", None) if name.is_none() => Place::Path,
            ("suspicion", None) => Place::Suspicion,
            ("header", Some(name)) => match lower(name) {
                name if name == "host" => Place::Host,
                name if name.starts_with("x-nilgate-") => {
                    return Err(format!("`{name}` is removed from every request"));
                }
                name if name.contains([' ', ',']) => return Err(format!("`{name}` is not a header's name")),
                name => Place::Header(name),
            },
            ("cookie", Some(name)) => Place::Cookie(name.to_owned()),
            ("query", Some(name)) => Place::Query(lower(name)),
            ("form", Some(name)) => Place::Form(lower(name)),
            ("path", Some(name)) => match name.parse::<usize>() {
                Ok(position) => {
                    Place::Segment(position.checked_sub(1).ok_or("path segments are numbered from 1")?)
                }
                Err(_) => Place::Capture(name.to_owned()),
            },
            ("json", None) if name.is_some() => Place::Json(Vec::new()),
            ("json", Some(pointer)) if pointer.starts_with('/') => Place::Json(
                pointer
                    .split('/')
                    .skip(1)
                    .map(|step| lower(&step.replace("~1", "/").replace("~0", "~")))
                    .collect(),
            ),
            ("json", _) => return Err("a `json:` source takes a pointer, such as `json:/user`".to_owned()),
            ("jwt", Some(claim)) => Place::Claim(claim.to_owned()),
            ("tls", Some("ja4")) => Place::Ja4,
            (kind @ ("header" | "cookie" | "query" | "form" | "path" | "jwt"), None) => {
                return Err(format!("`{kind}` needs a name, as in `{kind}:NAME`"));
            }
            (kind, _) => return Err(format!("unknown source `{text}`{}", suggestion(kind, NAMES))),
        };
        Ok(Self { place, text, spelling: None })
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let texts: Vec<_> = self.choices.iter().map(|choice| choice.text.as_str()).collect();
        f.write_str(&texts.join(" or "))
    }
}
