//! Sources: the values of a request that keys, IDs, costs and conditions rest on.

mod body;
mod document;
mod form;
mod header;
mod json;
mod method;
mod multipart;
mod named;
mod phone;
mod reader;
mod spelling;
mod suspicion;
mod value;

use std::fmt;
use std::net::IpAddr;

use serde::Deserialize;

use self::document::SourceDocument;
pub(crate) use self::json::count_items;
pub use self::reader::Lists;
pub(crate) use self::reader::{JWT_METADATA, MAX_COOKIE_COPIES, ReadSettings, Reader};
use self::spelling::Spelling;
pub use self::value::Value;
use crate::base::path::{PathReading, fold_case};
use crate::base::{Either, Grouping, host_name};

/// The most copies of a cookie, a JSON field, or a value that `as` respells. No client has a use for more.
const MAX_COPIES: usize = 16;

/// The widest range of IPv6 that one subscriber is given.
const SITE_PREFIX: u8 = 48;

const ADDRESS: u8 = b'a';
const COOKIE: u8 = b'c';
const METHOD: u8 = b'm';
/// Path, query, form and JSON values are one kind, so that moving a value between them is no dodge.
const PARAMETER: u8 = b'p';

/// A value of the request: "ip", "route", "host", "method", "path", "header:N", "cookie:N", "query:N", "query_string", "path:N",
/// "json:/pointer", "form:N", "jwt:CLAIM", "tls:ja4", "country", "asn" or "suspicion"; or an object with options.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(with = "Either<String, SourceDocument>")
)]
#[serde(try_from = "Either<String, SourceDocument>")]
pub struct Source {
    alternatives: Vec<Alternative>,
}

/// One of the values that a source may take.
#[derive(Clone, Debug, PartialEq)]
pub struct Alternative {
    pub kind: SourceKind,
    /// As the policy wrote it.
    pub text: String,
    spelling: Option<Spelling>,
}

/// Where in a request a value is found.
#[derive(Clone, Debug, PartialEq)]
pub enum SourceKind {
    Ip {
        v4_prefix: Option<u8>,
        v6_prefix: Option<u8>,
    },
    Route,
    Host,
    Method,
    Path {
        strict: bool,
    },
    Header(String),
    Cookie {
        name: String,
        ignores_case: bool,
    },
    /// Names of parameters and fields are in lower case, and match in any.
    Query(String),
    /// All after the `?`, as it was sent.
    QueryString,
    Capture(String),
    /// A segment of the path, counted from 0.
    Segment(usize),
    Json(Vec<String>),
    Form(String),
    Claim(String),
    Ja4,
    Country,
    Asn,
    Suspicion,
    Text(String),
    /// No part is joined itself.
    Joined(Vec<Alternative>),
}

impl Source {
    /// `ip`, as a part of a key.
    pub fn address() -> Self {
        let kind = SourceKind::Ip { v4_prefix: None, v6_prefix: None };
        Self { alternatives: vec![Alternative { kind, text: "ip".into(), spelling: None }] }.into_key_part()
    }

    /// In a key, an address stands for its subscriber unless the policy says otherwise.
    #[must_use]
    pub fn into_key_part(mut self) -> Self {
        for alternative in &mut self.alternatives {
            alternative.group_by_subscriber();
        }
        self
    }

    /// What it takes, in order: the first that the request has is used.
    pub fn alternatives(&self) -> &[Alternative] {
        &self.alternatives
    }

    /// `None` if it has several alternatives.
    pub fn only_kind(&self) -> Option<&SourceKind> {
        match self.alternatives.as_slice() {
            [only] => Some(&only.kind),
            _ => None,
        }
    }

    pub fn is_whole_address(&self) -> bool {
        matches!(self.only_kind(), Some(SourceKind::Ip { v4_prefix: None, v6_prefix: None }))
    }

    pub fn can_be_made_up(&self) -> bool {
        !self.kinds().all(|kind| {
            matches!(
                kind,
                SourceKind::Ip { .. }
                    | SourceKind::Route
                    | SourceKind::Method
                    | SourceKind::Claim(_)
                    | SourceKind::Country
                    | SourceKind::Asn
                    | SourceKind::Suspicion
                    | SourceKind::Text(_)
            )
        })
    }

    pub fn can_name_an_account(&self) -> bool {
        !self.kinds().all(|kind| {
            matches!(
                kind,
                SourceKind::Ip { .. }
                    | SourceKind::Route
                    | SourceKind::Host
                    | SourceKind::Method
                    | SourceKind::Ja4
                    | SourceKind::Country
                    | SourceKind::Asn
                    | SourceKind::Suspicion
                    | SourceKind::Text(_)
            )
        })
    }

    /// Whether no other client can send the same value.
    pub fn proves_the_client(&self) -> bool {
        self.kinds().all(|kind| matches!(kind, SourceKind::Ip { .. } | SourceKind::Claim(_)))
    }

    /// Whether it stands for one client, and not for something that many share, such as a range or a tenant.
    pub fn is_personal(&self) -> bool {
        self.alternatives.iter().all(|alternative| alternative.kind.is_personal())
    }

    /// Whether its values are few enough to be found from their hashes by trying them all, and name a person.
    pub fn is_contact(&self) -> bool {
        self.alternatives.iter().any(Alternative::is_contact)
    }

    /// Whether a request to another route would not have it.
    pub fn belongs_to_a_route(&self) -> bool {
        self.reads_body() || self.kinds().any(|kind| matches!(kind, SourceKind::Capture(_)))
    }

    pub fn reads_body(&self) -> bool {
        self.kinds().any(|kind| matches!(kind, SourceKind::Json(_) | SourceKind::Form(_)))
    }

    pub fn is_phone_with_no_country(&self) -> bool {
        self.alternatives
            .iter()
            .any(|alternative| matches!(alternative.spelling, Some(Spelling::Phone(None))))
    }

    /// `text` as this source would give it, so that a policy's own values compare equal to a request's.
    pub fn spell(&self, text: &str) -> String {
        let Some(first) = self.alternatives.first() else { return text.to_owned() };
        if let Some(spelling) = first.spelling
            && let Some(spelled) = spelling.apply(text)
        {
            return spelled;
        }
        match &first.kind {
            SourceKind::Method | SourceKind::Country => text.to_ascii_uppercase(),
            SourceKind::Asn => text.to_ascii_uppercase().trim_start_matches("AS").trim().to_owned(),
            SourceKind::Path { strict: false } => {
                fold_case(&PathReading::as_nginx(text.as_bytes()).text()).into_owned()
            }
            SourceKind::Host => host_name(text.as_bytes()),
            SourceKind::Ip { v4_prefix, v6_prefix } => match text.trim().parse::<IpAddr>() {
                Ok(address) => Grouping::of(*v4_prefix, *v6_prefix).apply(address.to_canonical()).to_string(),
                Err(_) => text.to_owned(),
            },
            SourceKind::Header(name) if header::holds_credentials(name) => {
                header::credentials(first.kind.key_letter(), text.as_bytes()).text().into_owned()
            }
            _ => text.to_owned(),
        }
    }

    /// The kind of each part of each alternative.
    pub fn kinds(&self) -> impl Iterator<Item = &SourceKind> {
        self.alternatives.iter().flat_map(Alternative::parts).map(|part| &part.kind)
    }
}

impl SourceKind {
    pub fn rests_on_address(&self) -> bool {
        matches!(self, Self::Ip { .. } | Self::Country | Self::Asn)
    }
    fn is_personal(&self) -> bool {
        match self {
            Self::Ip { v4_prefix, v6_prefix } => {
                v4_prefix.is_none_or(|bits| bits == 32) && v6_prefix.is_none_or(|bits| bits >= SITE_PREFIX)
            }
            Self::Header(name)
            | Self::Query(name)
            | Self::Form(name)
            | Self::Cookie { name, .. }
            | Self::Claim(name) => names_a_client(name),
            Self::Json(pointer) => pointer.last().is_some_and(|name| names_a_client(name)),
            Self::Joined(parts) => parts.iter().any(|part| part.kind.is_personal()),
            _ => false,
        }
    }

    /// The letter that is hashed into keys with the value, so these letters never change.
    fn key_letter(&self) -> u8 {
        match self {
            Self::Ip { .. } => ADDRESS,
            Self::Route => b'r',
            Self::Host => b'o',
            Self::Method => METHOD,
            Self::Path { .. } => b'u',
            Self::Header(_) => b'h',
            Self::Cookie { .. } => COOKIE,
            Self::Query(_)
            | Self::QueryString
            | Self::Capture(_)
            | Self::Segment(_)
            | Self::Json(_)
            | Self::Form(_) => PARAMETER,
            Self::Claim(_) => b'j',
            Self::Ja4 => b't',
            Self::Country => b'y',
            Self::Asn => b'n',
            Self::Suspicion => b's',
            Self::Text(_) | Self::Joined(_) => b'x',
        }
    }
}

/// Whether a value's name suggests one client. Only the name tells `x-api-key` from `x-tenant`. In doubt it is
/// shared, as guesses must not lock customers out.
fn names_a_client(name: &str) -> bool {
    const ENDINGS: &str = "account auth authorization clientid customer device email key sess session sid sub token \
                           uid user username visitor";
    let mut letters = name.to_ascii_lowercase();
    letters.retain(|letter| letter.is_ascii_alphanumeric());
    let stem = letters.strip_suffix("id").unwrap_or(&letters);
    ENDINGS.split(' ').any(|ending| letters.ends_with(ending) || stem.ends_with(ending))
}

impl Alternative {
    /// What a `join` joins; for any other, itself alone.
    pub fn parts(&self) -> &[Self] {
        match &self.kind {
            SourceKind::Joined(parts) => parts,
            _ => std::slice::from_ref(self),
        }
    }

    fn is_contact(&self) -> bool {
        match (&self.kind, self.spelling) {
            (_, Some(Spelling::Phone(_) | Spelling::Email)) => true,
            (SourceKind::Joined(parts), _) => parts.iter().any(Self::is_contact),
            _ => false,
        }
    }

    fn group_by_subscriber(&mut self) {
        match &mut self.kind {
            SourceKind::Ip { v6_prefix, .. } => _ = v6_prefix.get_or_insert(Grouping::CLIENT.v6_prefix),
            SourceKind::Joined(parts) => {
                for part in parts {
                    part.group_by_subscriber();
                }
            }
            _ => {}
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let texts: Vec<_> = self.alternatives.iter().map(|alternative| alternative.text.as_str()).collect();
        f.write_str(&texts.join(" or "))
    }
}
