//! A request body, read in every way that an origin might read it, whatever its Content-Type says.

use serde_json::value::RawValue;

use super::form::{Form, MAX_FIELDS, flat_name};
use super::json::Fault;
use super::value::Value;
use super::{MAX_COPIES, json, multipart};
use crate::base::{Body, Problem, Reason, Request};

#[derive(Default)]
pub struct Fields<'a> {
    json: Option<&'a RawValue>,
    form: Option<Form<'a>>,
}

impl<'a> Fields<'a> {
    pub fn read(request: &Request<'a>, max_body: usize) -> Result<Self, Problem> {
        let body = match request.body {
            Body::Whole([]) | Body::Pending | Body::BehindHeaders => return Ok(Self::default()),
            Body::Whole(body) => body,
            Body::TooLarge => {
                return Err(Problem::new(
                    Reason::BodyTooLarge,
                    format!("The body is longer than {max_body} bytes."),
                ));
            }
            Body::TooSlow => {
                return Err(Problem::new(Reason::BodyTooSlow, "The body took too long to arrive."));
            }
            Body::CrowdedOut => {
                let detail = "Too many request bodies are still arriving. Send this one again.";
                return Err(Problem::new(Reason::TooManyBodies, detail));
            }
        };
        let declared = String::from_utf8_lossy(request.headers.get("content-type").unwrap_or_default());
        let kind = declared.to_ascii_lowercase();
        if request.headers.is_compressed() || !has_plain_charset(&kind) {
            return Err(Problem::new(Reason::BodyUnsupported, "Send the body uncompressed, in UTF-8."));
        }
        if is_repeated(&kind) {
            return Err(Problem::new(Reason::BodyUnsupported, "Send one Content-Type."));
        }
        if kind.trim_start().starts_with("multipart/") {
            let fields =
                multipart::fields(&declared, body).ok_or_else(|| malformed("plain multipart/form-data"))?;
            return Ok(Self { json: None, form: Some(fields) });
        }
        let looks_like_json = matches!(body.trim_ascii_start(), [b'{' | b'[' | 0xef | 0xfe | 0xff | 0, ..]);
        let json = if looks_like_json || kind.contains("json") {
            Some(serde_json::from_slice(body).map_err(|_| malformed("valid JSON"))?)
        } else {
            None
        };
        let may_be_form = !kind.contains("json") || kind.contains("urlencoded");
        let form = if may_be_form { Some(Form::url_encoded(body, "body")?) } else { None };
        Ok(Self { json, form })
    }

    /// The values at `pointer`. A form that lacks the field is not JSON without it, but a body that cannot be read.
    pub fn json(&self, pointer: &[String]) -> Result<Vec<Value<'a>>, Problem> {
        let values = self.both(pointer)?;
        if values.is_empty() && self.json.is_none() && self.form.is_some() {
            Err(malformed("JSON"))
        } else {
            Ok(values)
        }
    }

    pub fn form(&self, name: &String) -> Result<Vec<Value<'a>>, Problem> {
        self.both(std::slice::from_ref(name))
    }

    fn both(&self, pointer: &[String]) -> Result<Vec<Value<'a>>, Problem> {
        let mut values = match self.json.map(|document| json::values(document, pointer)) {
            None => Vec::new(),
            Some(Ok(values)) => values,
            Some(Err(Fault::Malformed)) => return Err(malformed("valid JSON")),
            Some(Err(Fault::TooManyMembers)) => {
                let detail = format!("An object in the body has more than {MAX_FIELDS} fields.");
                return Err(Problem::new(Reason::ValueTooLong, detail));
            }
            Some(Err(Fault::TooManyCopies)) => {
                let detail = format!("The body repeats a field more than {MAX_COPIES} times.");
                return Err(Problem::new(Reason::ValueConflict, detail));
            }
        };
        if let Some(form) = &self.form
            && let Some(name) = flat_name(pointer)
        {
            values.extend(form.values(&name));
        }
        Ok(values)
    }
}

/// Whether the request had several Content-Type lines. Envoy joins them with a comma, and a multipart boundary may
/// hold one too.
fn is_repeated(content_type: &str) -> bool {
    let Some((before, after)) = content_type.split_once(',') else { return false };
    let boundary_start =
        before.rsplit_once(';').and_then(|(_, last)| last.trim_start().strip_prefix("boundary="));
    match boundary_start {
        Some(start) if before.trim_start().starts_with("multipart/") => {
            let is_quoted = start.starts_with('"') && !start.ends_with('"') && after.ends_with('"');
            !is_quoted && after.contains('/')
        }
        _ => true,
    }
}

/// Whether each charset that it names is UTF-8, ASCII or Latin-1. `content_type` is in lower case.
pub fn has_plain_charset(content_type: &str) -> bool {
    content_type.split("charset").skip(1).all(|rest| {
        let name = rest.split(';').next().unwrap_or_default().trim_matches([' ', '=', '"']);
        matches!(name, "utf-8" | "utf8" | "us-ascii" | "iso-8859-1")
    })
}

fn malformed(expected: &str) -> Problem {
    Problem::new(Reason::BodyMalformed, format!("The body is not {expected}."))
}
