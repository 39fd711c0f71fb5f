//! Reads sources from one request.

use std::borrow::Cow;
use std::cell::OnceCell;

use percent_encoding::percent_decode;

use super::body::{Fields, flat_name, named};
use super::{ADDRESS, COOKIE, Choice, PARAMETER, Place, Source, suspicion};
use crate::address::{self, Grouping};
use crate::http::Request;
use crate::key::{Key, KeyHasher};
use crate::matcher::{host_name, with_slash};
use crate::path::{self, Reading, fold_case};
use crate::policy::Policy;
use crate::reason::{Problem, Reason};
use crate::routing::Choice as RouteChoice;

/// The longest part of a key, ID, or input to a regular expression.
const MAX_SHORT_BYTES: usize = 8192;
/// Browsers repeat a cookie once for each domain and path that set it.
pub const MAX_COOKIE_COPIES: usize = 4;
/// Where Envoy's `set_filter_state` filter leaves the TLS inspector's fingerprint.
const JA4_STATE: [&str; 2] = ["filter_state", "nilgate.ja4"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value<'a> {
    /// Hashed into keys, so these letters never change.
    pub kind: u8,
    pub bytes: Cow<'a, [u8]>,
    /// `bytes` is the text of a JSON array or object.
    pub structured: bool,
    /// An e-mail address that lost more than its case, and so may be another account at the origin.
    pub is_alias: bool,
}

pub struct Reader<'a> {
    pub policy: &'a Policy,
    pub request: &'a Request<'a>,
    pub choice: &'a RouteChoice,
    body: OnceCell<Result<Fields<'a>, Problem>>,
}

impl<'a> Reader<'a> {
    pub fn new(policy: &'a Policy, request: &'a Request<'a>, choice: &'a RouteChoice) -> Self {
        Self { policy, request, choice, body: OnceCell::new() }
    }

    /// Every copy that the request has; none if the value is missing or empty.
    pub fn copies(&self, source: &Source) -> Result<Vec<Value<'a>>, Problem> {
        for choice in &source.choices {
            let copies = self.read(choice)?;
            if !copies.is_empty() {
                return Ok(copies);
            }
        }
        Ok(Vec::new())
    }

    /// The one value, as the origin might use any copy; but each different copy of a cookie.
    pub fn agreed(&self, source: &Source) -> Result<Vec<Value<'a>>, Problem> {
        let mut values = self.copies(source)?;
        values.sort_unstable_by(|a, b| a.bytes.cmp(&b.bytes));
        values.dedup();
        let most =
            if values.first().is_some_and(|value| value.kind == COOKIE) { MAX_COOKIE_COPIES } else { 1 };
        if values.len() > most {
            return Err(Problem::conflict(source));
        }
        Ok(values)
    }

    /// As [`Self::agreed`], with no array or object.
    pub fn scalars(&self, source: &Source) -> Result<Vec<Value<'a>>, Problem> {
        let values = self.agreed(source)?;
        if values.iter().any(|value| value.structured) {
            return Err(Problem::new(
                Reason::ValueMalformed,
                format!("{source} must be a string or a number."),
            ));
        }
        Ok(values)
    }

    /// As [`Self::scalars`], for values that name something, and so are short.
    pub fn names(&self, source: &Source) -> Result<Vec<Value<'a>>, Problem> {
        let values = self.scalars(source)?;
        values.iter().try_for_each(|value| value.short(source).map(drop))?;
        Ok(values)
    }

    pub fn address(&self, grouping: Grouping) -> Value<'a> {
        Value::new(ADDRESS, address::text(grouping.apply(self.request.peer.address)))
    }

    pub fn address_key(&self) -> Key {
        self.address(Grouping::CLIENT).subject(self.policy.hasher)
    }

    fn read(&self, choice: &Choice) -> Result<Vec<Value<'a>>, Problem> {
        let mut values = self.raw(&choice.place)?;
        values.retain(|value| !value.bytes.is_empty());
        let Some(spelling) = &choice.spelling else { return Ok(values) };
        for value in values.iter_mut().filter(|value| !value.structured) {
            let malformed =
                || Problem::new(Reason::ValueMalformed, format!("{} is not {spelling}.", choice.text));
            let spelled = spelling.apply(&value.text()).ok_or_else(malformed)?;
            value.is_alias = spelling.is_alias(&value.text(), &spelled);
            value.bytes = spelled.into_bytes().into();
        }
        Ok(values)
    }

    fn raw(&self, place: &Place) -> Result<Vec<Value<'a>>, Problem> {
        let (request, headers) = (self.request, &self.request.headers);
        let kind = place.kind();
        let one = |text: String| vec![Value::new(kind, text.into_bytes())];
        let query = |name: &str| named(form_urlencoded::parse(path::query(request.target())), name);
        let reading = || Reading::all(request.target()).into_iter().next().unwrap_or_default();
        Ok(match place {
            Place::Ip { v4_prefix, v6_prefix } => vec![self.address(Grouping::of(*v4_prefix, *v6_prefix))],
            Place::Route => one(self.choice.route.as_ref().map_or("-", |route| &route.name).to_owned()),
            Place::Host => {
                one(Some(host_name(request.authority())).filter(|it| !it.is_empty()).unwrap_or("-".into()))
            }
            Place::Method => vec![Value::new(kind, request.method().to_ascii_uppercase())],
            Place::Path { strict: false } => one(fold_case(&reading().text()).into_owned()),
            Place::Path { strict: true } => {
                let reading = Reading::as_nginx(request.target());
                one(with_slash(&reading, reading.trailing_slash))
            }
            Place::Header(name) => {
                headers.all(name).map(|value| Value::new(kind, value.trim_ascii())).collect()
            }
            Place::Cookie(name) => {
                headers.cookies(name).map(|value| Value::new(kind, percent_decode(value))).collect()
            }
            Place::Query(name) => query(name),
            Place::Capture(name) => {
                let found = self.choice.captures.iter().filter(|(capture, _)| **capture == **name);
                found.map(|(_, value)| Value::parameter(value.as_bytes())).collect()
            }
            Place::Segment(index) => reading()
                .segments
                .get(*index)
                .map(|text| Value::parameter(text.as_bytes().to_vec()))
                .into_iter()
                .collect(),
            // Many frameworks merge the query into the body's fields, and let it win.
            Place::Json(pointer) => [
                self.fields()?.json(pointer)?,
                flat_name(pointer).map(|name| query(&name)).unwrap_or_default(),
            ]
            .concat(),
            Place::Form(name) => [self.fields()?.form(name)?, query(name)].concat(),
            Place::Claim(claim) => {
                let lookup = |payload: &String| {
                    (request.attribute)(&[
                        "metadata",
                        "filter_metadata",
                        "envoy.filters.http.jwt_authn",
                        payload,
                        claim,
                    ])
                };
                self.policy
                    .jwt_payloads
                    .iter()
                    .find_map(lookup)
                    .map(|raw| Value::new(kind, claim_text(raw)))
                    .into_iter()
                    .collect()
            }
            Place::Ja4 => {
                let fingerprint = (request.attribute)(&JA4_STATE).filter(|text| text != b"-");
                fingerprint.map(|text| Value::new(kind, text)).into_iter().collect()
            }
            Place::Suspicion => one(suspicion::score(headers).to_string()),
            Place::Text(text) => one(text.clone()),
            Place::Joined(parts) => vec![Value::new(kind, self.join(parts)?)],
        })
    }

    fn join(&self, parts: &[Choice]) -> Result<Vec<u8>, Problem> {
        let mut text = Vec::new();
        for part in parts {
            let copies = self.read(part)?;
            if copies.iter().any(|copy| *copy != copies[0]) {
                return Err(Problem::conflict(&Source { choices: vec![part.clone()] }));
            }
            text.extend(copies.first().into_iter().flat_map(|value| value.bytes.iter()));
        }
        Ok(text)
    }

    fn fields(&self) -> Result<&Fields<'a>, Problem> {
        self.body
            .get_or_init(|| Fields::read(self.request, self.policy.max_body))
            .as_ref()
            .map_err(Clone::clone)
    }
}

impl<'a> Value<'a> {
    pub(super) fn new(kind: u8, bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        Self { kind, bytes: bytes.into(), structured: false, is_alias: false }
    }

    pub(super) fn parameter(bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        Self::new(PARAMETER, bytes)
    }

    /// `key`, with this as its next part.
    pub fn extend(&self, key: KeyHasher) -> KeyHasher {
        key.part(self.kind, &self.bytes)
    }

    /// The key that it would be by itself.
    pub fn subject(&self, hasher: KeyHasher) -> Key {
        self.extend(hasher).finish()
    }

    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes)
    }

    pub fn short(&self, source: &Source) -> Result<&Self, Problem> {
        let too_long = || {
            Problem::new(Reason::ValueTooLong, format!("{source} is longer than {MAX_SHORT_BYTES} bytes."))
        };
        (self.bytes.len() <= MAX_SHORT_BYTES).then_some(self).ok_or_else(too_long)
    }

    pub fn number(&self, source: &Source) -> Result<f64, Problem> {
        let number = self.text().trim().parse::<f64>().ok().filter(|number| number.is_finite());
        number.ok_or_else(|| Problem::new(Reason::ValueMalformed, format!("{source} must be a number.")))
    }
}

/// Envoy gives a claim without its type: a number as eight bytes, and a boolean as one.
fn claim_text(raw: Vec<u8>) -> Vec<u8> {
    let is_text = str::from_utf8(&raw).is_ok_and(|text| !text.contains(char::is_control));
    match (raw.as_slice(), <[u8; 8]>::try_from(raw.as_slice())) {
        ([flag @ (0 | 1)], _) => (*flag == 1).to_string().into_bytes(),
        (_, Ok(number)) if !is_text => f64::from_le_bytes(number).to_string().into_bytes(),
        _ => raw,
    }
}
