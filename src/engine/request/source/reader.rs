//! Reads sources from one request, each of them once.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use percent_encoding::percent_decode;

use super::body::Fields;
use super::form::{Form, flat_name};
use super::method::Override;
use super::spelling::Spelling;
use super::value::{MAX_SHORT_BYTES, Value, too_long};
use super::{ADDRESS, Alternative, COOKIE, MAX_COPIES, METHOD, Source, SourceKind, header, suspicion};
use crate::base::path::{PathReading, fold_case};
use crate::base::{
    Budget, Grouping, Key, KeyHasher, Mode, NO_NAME, Networks, Place, Problem, Reason, Request, address_text,
    host_name, path,
};
use crate::request::matcher::Captures;

/// The most different copies of a cookie that count. Browsers repeat one once for each domain and path that set it.
pub const MAX_COOKIE_COPIES: usize = 4;
/// Where Envoy's `set_filter_state` filter leaves the TLS inspector's fingerprint.
const JA4_STATE: [&str; 2] = ["filter_state", "nilgate.ja4"];
/// Where Envoy's JWT filter leaves the payloads that it has verified.
pub const JWT_METADATA: [&str; 3] = ["metadata", "filter_metadata", "envoy.filters.http.jwt_authn"];

/// Every copy of a value; none if it is missing or empty.
type Copies<'a> = Result<Rc<[Value<'a>]>, Problem>;

/// Named lists of networks.
pub type Lists = BTreeMap<Arc<str>, Networks>;

/// What the policy says about reading requests.
#[derive(Clone, Copy)]
pub struct ReadSettings<'a> {
    pub hasher: &'a KeyHasher,
    pub jwt_payloads: &'a [String],
    pub max_body: usize,
    pub lists: &'a Lists,
}

pub struct Reader<'a> {
    pub request: &'a Request<'a>,
    settings: ReadSettings<'a>,
    /// The name of the request's route, once the router has chosen one.
    route: Option<Arc<str>>,
    captures: Captures,
    budget: Budget,
    /// The budget of the gates and routes that are not enforced, which must use up nothing that others need.
    shadow_budget: Budget,
    pub(super) override_in_head: OnceCell<Override>,
    pub(super) override_in_body: OnceCell<Override>,
    path: OnceCell<PathReading<'a>>,
    query: OnceCell<Result<Form<'a>, Problem>>,
    body: OnceCell<Result<Fields<'a>, Problem>>,
    /// What has been read already. It has no more entries than the request's gates have sources.
    known: RefCell<Vec<(SourceKind, Option<Spelling>, Copies<'a>)>>,
}

impl<'a> Reader<'a> {
    pub fn new(settings: ReadSettings<'a>, request: &'a Request<'a>) -> Self {
        Self {
            request,
            settings,
            route: None,
            captures: Captures::new(),
            budget: Budget::default(),
            shadow_budget: Budget::default(),
            override_in_head: OnceCell::new(),
            override_in_body: OnceCell::new(),
            path: OnceCell::new(),
            query: OnceCell::new(),
            body: OnceCell::new(),
            known: RefCell::default(),
        }
    }

    /// Gives the sources `route` and `path:NAME` their values.
    pub fn set_route(&mut self, name: Option<Arc<str>>, captures: Captures) {
        self.route = name;
        self.captures = captures;
    }

    /// The start of every client key.
    pub fn hasher(&self) -> KeyHasher {
        *self.settings.hasher
    }

    /// `None` until the list has loaded.
    pub fn list(&self, name: &str) -> Option<&Networks> {
        self.settings.lists.get(name)
    }

    pub fn budget(&self, mode: Mode) -> &Budget {
        if mode == Mode::Enforce { &self.budget } else { &self.shadow_budget }
    }

    /// Every copy that the request has; none if the value is missing or empty.
    pub fn copies(&self, source: &Source) -> Copies<'a> {
        for alternative in &source.alternatives {
            let copies = self.read(alternative)?;
            if !copies.is_empty() {
                return Ok(copies);
            }
        }
        Ok(Rc::default())
    }

    /// The one value, as the origin might use any copy; but each different copy of a cookie, or of the method.
    pub fn agreed(&self, source: &Source) -> Result<Vec<Value<'a>>, Problem> {
        let mut values: Vec<Value<'a>> = Vec::new();
        for copy in self.copies(source)?.iter() {
            let is_same =
                |value: &&mut Value<'a>| value.bytes == copy.bytes && value.structured == copy.structured;
            if let Some(same) = values.iter_mut().find(is_same) {
                same.is_alias |= copy.is_alias;
                for reading in &copy.other_readings {
                    if !same.other_readings.contains(reading) {
                        same.other_readings.push(reading.clone());
                    }
                }
                continue;
            }
            let most = if matches!(copy.kind, COOKIE | METHOD) { MAX_COOKIE_COPIES } else { 1 };
            if values.len() == most {
                return Err(Problem::conflict(source));
            }
            values.push(copy.clone());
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
        for value in &values {
            value.short(source)?;
        }
        Ok(values)
    }

    /// Whether the query gives a value for a `json:` or `form:` part of `source`. Ask only while no body has come.
    pub fn is_in_query(&self, source: &Source) -> bool {
        let mut of_body =
            source.kinds().filter(|kind| matches!(kind, SourceKind::Json(_) | SourceKind::Form(_)));
        of_body.any(|kind| !self.read_kind(kind).is_ok_and(|copies| copies.is_empty()))
    }

    pub fn address(&self, grouping: Grouping) -> Value<'a> {
        Value::new(ADDRESS, address_text(grouping.apply(self.request.peer.address)))
    }

    pub fn address_key(&self) -> Key {
        self.address(Grouping::CLIENT).subject(self.hasher())
    }

    fn read_kind(&self, kind: &SourceKind) -> Copies<'a> {
        self.once(kind, None, || {
            let mut values = self.raw(kind)?;
            values.retain(|value| !value.bytes.is_empty());
            Ok(values)
        })
    }

    fn read(&self, alternative: &Alternative) -> Copies<'a> {
        match alternative.spelling {
            Some(spelling) => {
                self.once(&alternative.kind, Some(spelling), || self.spelled(alternative, spelling))
            }
            None => self.read_kind(&alternative.kind),
        }
    }

    fn once(
        &self,
        kind: &SourceKind,
        spelling: Option<Spelling>,
        read: impl FnOnce() -> Result<Vec<Value<'a>>, Problem>,
    ) -> Copies<'a> {
        // These are not the client's to make long, and cost less to read than to keep.
        if matches!(kind, SourceKind::Ip { .. } | SourceKind::Route | SourceKind::Text(_)) {
            return read().map(Rc::from);
        }
        for (known_kind, known_spelling, copies) in self.known.borrow().iter() {
            if known_kind == kind && *known_spelling == spelling {
                return copies.clone();
            }
        }
        let copies = read().map(Rc::from);
        self.known.borrow_mut().push((kind.clone(), spelling, copies.clone()));
        copies
    }

    fn spelled(&self, alternative: &Alternative, spelling: Spelling) -> Result<Vec<Value<'a>>, Problem> {
        let copies = self.read_kind(&alternative.kind)?;
        if copies.len() > MAX_COPIES {
            return Err(too_many_copies(&alternative.text));
        }
        let scalars = copies.iter().filter(|copy| !copy.structured);
        if scalars.map(|copy| copy.bytes.len()).sum::<usize>() > MAX_SHORT_BYTES {
            return Err(too_long(&alternative.text));
        }
        let mut values = copies.to_vec();
        for value in values.iter_mut().filter(|value| !value.structured) {
            let text = value.text();
            let Some(spelled) = spelling.apply(&text) else {
                return Err(Problem::new(
                    Reason::ValueMalformed,
                    format!("{} is not {spelling}.", alternative.text),
                ));
            };
            *value = Value {
                is_alias: spelling.is_alias(&text, &spelled),
                other_readings: spelling
                    .other_readings(&text, &spelled)
                    .into_iter()
                    .map(String::into_bytes)
                    .collect(),
                ..Value::new(value.kind, spelled.into_bytes())
            };
        }
        Ok(values)
    }

    fn raw(&self, kind: &SourceKind) -> Result<Vec<Value<'a>>, Problem> {
        let request = self.request;
        let headers = &request.headers;
        let letter = kind.key_letter();
        let one = |text: String| vec![Value::new(letter, text.into_bytes())];
        let path = || self.path.get_or_init(|| PathReading::most_divided(request.target()));
        Ok(match kind {
            SourceKind::Ip { v4_prefix, v6_prefix } => {
                vec![self.address(Grouping::of(*v4_prefix, *v6_prefix))]
            }
            SourceKind::Route => one(self.route.as_deref().unwrap_or(NO_NAME).to_owned()),
            SourceKind::Host => {
                let host = host_name(request.authority());
                one(if host.is_empty() { NO_NAME.to_owned() } else { host })
            }
            SourceKind::Method => {
                let mut methods = vec![Value::new(letter, request.method().to_ascii_uppercase())];
                if let Some(named) = self.method_override(true)? {
                    methods.push(Value::new(letter, named.as_bytes()));
                }
                methods
            }
            SourceKind::Path { strict: false } => one(fold_case(&path().text()).into_owned()),
            SourceKind::Path { strict: true } => one(PathReading::as_nginx(request.target()).text_as_sent()),
            SourceKind::Header(name) => header::values(headers, name, letter)?,
            SourceKind::Cookie { name, ignores_case } => {
                let fits = |key: &[u8]| {
                    if *ignores_case {
                        key.eq_ignore_ascii_case(name.as_bytes())
                    } else {
                        key == name.as_bytes()
                    }
                };
                let copies = headers.cookies_where(fits).take(MAX_COPIES + 1);
                let values = Vec::from_iter(copies.map(|value| Value::new(letter, percent_decode(value))));
                if values.len() > MAX_COPIES {
                    return Err(too_many_copies(&format!("cookie:{name}")));
                }
                values
            }
            SourceKind::Query(name) => self.query()?.values(name).collect(),
            SourceKind::QueryString => match crate::base::path::query(request.target()) {
                [] => Vec::new(),
                query => vec![Value::new(letter, query)],
            },
            SourceKind::Capture(name) => {
                let found = self.captures.iter().filter(|(capture, _)| **capture == **name);
                found.map(|(_, value)| Value::parameter(value.as_bytes().to_vec())).collect()
            }
            SourceKind::Segment(index) => match path().segments.get(*index) {
                Some(text) => vec![Value::parameter(text.as_bytes().to_vec())],
                None => Vec::new(),
            },
            // Many frameworks merge the query into the body's fields, and let it win.
            SourceKind::Json(pointer) => {
                let mut values = self.fields()?.json(pointer)?;
                if let Some(name) = flat_name(pointer) {
                    values.extend(self.query()?.values(&name));
                }
                values
            }
            SourceKind::Form(name) => {
                let mut values = self.fields()?.form(name)?;
                values.extend(self.query()?.values(name));
                values
            }
            SourceKind::Claim(name) => match self.claim(name) {
                Some(text) => vec![Value::new(letter, text)],
                None => Vec::new(),
            },
            SourceKind::Ja4 => match (request.attribute)(&JA4_STATE) {
                // Envoy's formatter writes a dash for a value that it lacks.
                Some(text) if text != b"-" => vec![Value::new(letter, text)],
                _ => Vec::new(),
            },
            SourceKind::Country => match Place::of(request).and_then(|place| place.country) {
                Some(code) => vec![Value::new(letter, code.to_vec())],
                None => Vec::new(),
            },
            SourceKind::Asn => Place::of(request)
                .and_then(|place| place.asn)
                .map_or_else(Vec::new, |asn| one(asn.to_string())),
            SourceKind::Suspicion => one(suspicion::score(headers).to_string()),
            SourceKind::Text(text) => one(text.clone()),
            SourceKind::Joined(parts) => vec![Value::new(letter, self.join(parts)?)],
        })
    }

    /// A claim of the first verified JWT payload that has it.
    fn claim(&self, name: &str) -> Option<Vec<u8>> {
        let [root, filters, jwt_filter] = JWT_METADATA;
        let read = |payload: &String| (self.request.attribute)(&[root, filters, jwt_filter, payload, name]);
        self.settings.jwt_payloads.iter().find_map(read).map(claim_text)
    }

    fn join(&self, parts: &[Alternative]) -> Result<Vec<u8>, Problem> {
        let mut text = Vec::new();
        for part in parts {
            let copies = self.read(part)?;
            if copies.iter().any(|copy| copy.bytes != copies[0].bytes && !copy.is_method()) {
                return Err(Problem::conflict(&Source { alternatives: vec![part.clone()] }));
            }
            if let Some(value) = copies.first() {
                text.extend_from_slice(&value.bytes);
            }
        }
        Ok(text)
    }

    fn query(&self) -> Result<&Form<'a>, Problem> {
        let query = self.query.get_or_init(|| Form::url_encoded(path::query(self.request.target()), "query"));
        query.as_ref().map_err(Clone::clone)
    }

    pub(super) fn fields(&self) -> Result<&Fields<'a>, Problem> {
        let fields = self.body.get_or_init(|| Fields::read(self.request, self.settings.max_body));
        fields.as_ref().map_err(Clone::clone)
    }
}

fn too_many_copies(source: &str) -> Problem {
    Problem::new(Reason::ValueConflict, format!("The request has more than {MAX_COPIES} copies of {source}."))
}

/// A JWT claim as text. Envoy gives it without its type: a number as eight bytes, and a boolean as one.
fn claim_text(raw: Vec<u8>) -> Vec<u8> {
    let is_text = str::from_utf8(&raw).is_ok_and(|text| !text.contains(char::is_control));
    match (raw.as_slice(), <[u8; 8]>::try_from(raw.as_slice())) {
        ([flag @ (0 | 1)], _) => (*flag == 1).to_string().into_bytes(),
        (_, Ok(number)) if !is_text => f64::from_le_bytes(number).to_string().into_bytes(),
        _ => raw,
    }
}
