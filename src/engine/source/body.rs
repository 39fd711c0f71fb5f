//! A request body, read in every way that an origin might read it, whatever its Content-Type says.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::{Value, json, multipart};
use crate::http::{Body, Request};
use crate::path::fold_case;
use crate::reason::{Problem, Reason};

pub type Field<'a> = (Cow<'a, str>, Cow<'a, str>);

#[derive(Default)]
pub struct Fields<'a> {
    json: Option<&'a RawValue>,
    form: Option<Vec<Field<'a>>>,
}

impl<'a> Fields<'a> {
    pub fn read(request: &Request<'a>, max_body: usize) -> Result<Self, Problem> {
        let body = match request.body {
            Body::Whole([]) | Body::Pending | Body::Withheld => return Ok(Self::default()),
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
        };
        let declared = String::from_utf8_lossy(request.headers.get("content-type").unwrap_or_default());
        let kind = declared.to_ascii_lowercase();
        if request.headers.is_compressed() || !has_plain_charset(&kind) {
            return Err(Problem::new(Reason::BodyUnsupported, "Send the body uncompressed, in UTF-8."));
        }
        // Envoy joins repeated Content-Type lines with a comma.
        if kind.contains(',') {
            return Err(Problem::new(Reason::BodyUnsupported, "Send one Content-Type."));
        }
        if kind.trim_start().starts_with("multipart/") {
            let fields =
                multipart::fields(&declared, body).ok_or_else(|| malformed("plain multipart/form-data"))?;
            return Ok(Self { json: None, form: Some(fields) });
        }
        let looks_like_json = matches!(body.trim_ascii_start(), [b'{' | b'[' | 0xef | 0xfe | 0xff | 0, ..]);
        let json =
            (looks_like_json || kind.contains("json")).then(|| serde_json::from_slice(body)).transpose();
        let json = json.map_err(|_| malformed("valid JSON"))?;
        let form = (!kind.contains("json") || kind.contains("urlencoded"))
            .then(|| form_urlencoded::parse(body).collect());
        Ok(Self { json, form })
    }

    /// A form that lacks the field is not JSON without it, but a body that cannot be read.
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
        let in_json = self.json.map(|document| json::values(document, pointer)).transpose();
        let mut values = in_json.map_err(|_| malformed("valid JSON"))?.unwrap_or_default();
        if let Some((fields, name)) = self.form.as_ref().zip(flat_name(pointer)) {
            values.extend(named(fields.iter().cloned(), &name));
        }
        Ok(values)
    }
}

/// `content_type` is in lower case.
pub fn has_plain_charset(content_type: &str) -> bool {
    content_type.split("charset").skip(1).all(|rest| {
        let name = rest.split(';').next().unwrap_or_default().trim_matches([' ', '=', '"']);
        matches!(name, "utf-8" | "utf8" | "us-ascii" | "iso-8859-1")
    })
}

/// Rails and PHP read `user[email]` as a nested field.
pub fn flat_name(pointer: &[String]) -> Option<String> {
    let (first, nested) = pointer.split_first()?;
    Some(nested.iter().fold(first.clone(), |name, step| format!("{name}[{step}]")))
}

/// The values of a field, under its name in any case, as some frameworks read it.
pub fn named<'a>(fields: impl Iterator<Item = Field<'a>>, name: &str) -> Vec<Value<'a>> {
    let is_named = |key: &str| fold_case(key.trim().trim_end_matches("[]")) == name.trim_end_matches("[]");
    fields
        .filter(|(key, _)| is_named(key))
        .map(|(_, value)| Value::parameter(value.into_owned().into_bytes()))
        .collect()
}

fn malformed(expected: &str) -> Problem {
    Problem::new(Reason::BodyMalformed, format!("The body is not {expected}."))
}
