//! The method that a request asks to be taken for. Many frameworks obey, and others do not.

use super::MAX_COPIES;
use super::form::Form;
use super::reader::Reader;
use super::value::Value;
use crate::base::{Body, Problem, is_same_header, path};

const FIELD: &str = "_method";
/// PHP reads a dot in a name as an underscore.
const PHP_FIELD: &str = ".method";
const HEADERS: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];
/// The methods that an override can name. Other text is an application's own use of the name.
const METHODS: [&str; 10] =
    ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "LINK", "UNLINK", "PURGE"];

/// `None` unless a method is named that differs from the one that was sent.
pub type Override = Result<Option<&'static str>, Problem>;

impl Reader<'_> {
    /// The method that the request asks to be taken for. The body is read only if it has come.
    pub fn method_override(&self, looks_in_body: bool) -> Override {
        if self.request.is_preflight() {
            return Ok(None);
        }
        let in_head = self.override_in_head.get_or_init(|| self.named_in_head()).clone()?;
        if !looks_in_body {
            return Ok(in_head);
        }
        match (in_head, self.override_in_body.get_or_init(|| self.named_in_body()).clone()?) {
            (Some(first), Some(second)) if first != second => Err(Problem::ambiguous_method()),
            (first, second) => Ok(first.or(second)),
        }
    }

    fn named_in_head(&self) -> Override {
        let fields = url_encoded_fields(path::query(self.request.target()))?;
        let headers = self.request.headers.0.iter().filter(|(name, _)| is_override_header(name));
        let in_headers = headers.flat_map(|(_, value)| value.split(|byte| *byte == b','));
        self.named_among(in_headers.chain(fields.iter().map(|field| &*field.bytes)))
    }

    fn named_in_body(&self) -> Override {
        let Body::Whole(body) = self.request.body else { return Ok(None) };
        // An origin may read a form that no gate would accept.
        let mut fields = url_encoded_fields(body)?;
        match self.fields().and_then(|parsed| parsed.form(&FIELD.to_owned())) {
            Ok(values) => fields.extend(values),
            Err(_) if fields.is_empty() && body.windows(FIELD.len()).any(|text| text == FIELD.as_bytes()) => {
                return Err(Problem::ambiguous_method());
            }
            Err(_) => {}
        }
        self.named_among(fields.iter().map(|field| &*field.bytes))
    }

    fn named_among<'t>(&self, texts: impl Iterator<Item = &'t [u8]>) -> Override {
        let mut named = None;
        for text in texts.map(<[u8]>::trim_ascii) {
            let Some(method) = METHODS.into_iter().find(|it| it.as_bytes().eq_ignore_ascii_case(text)) else {
                continue;
            };
            if method.as_bytes().eq_ignore_ascii_case(self.request.method()) {
                continue;
            }
            if named.is_some_and(|earlier| earlier != method) {
                return Err(Problem::ambiguous_method());
            }
            named = Some(method);
        }
        Ok(named)
    }
}

fn url_encoded_fields(text: &[u8]) -> Result<Vec<Value<'_>>, Problem> {
    let form = Form::with_long_names(text, FIELD.len());
    let values = Vec::from_iter(form.values(FIELD).chain(form.values(PHP_FIELD)).take(MAX_COPIES + 1));
    if values.len() > MAX_COPIES {
        return Err(Problem::ambiguous_method());
    }
    Ok(values)
}

fn is_override_header(name: &[u8]) -> bool {
    HEADERS.iter().any(|header| is_same_header(name, header.as_bytes()))
}
