//! A request header's values.

use super::value::Value;
use crate::base::{Headers, Problem, Reason, is_same_header};

/// The schemes that are always written one way.
pub const USUAL_SCHEMES: [&str; 2] = ["Bearer", "Basic"];

pub fn values<'a>(headers: &Headers<'a>, name: &str, kind: u8) -> Result<Vec<Value<'a>>, Problem> {
    // CGI and its heirs read `_` as `-`. Other origins do not, and neither does a proxy that removes a forged
    // header, so a twin can be neither trusted nor ignored.
    let mut twins = headers.0.iter().filter(|(key, _)| is_twin(key, name.as_bytes()));
    if twins.any(|(_, value)| headers.get(name) != Some(value)) {
        let detail = format!("Send the header {name} under exactly that name: `_` and `-` differ.");
        return Err(Problem::new(Reason::ValueConflict, detail));
    }
    let texts = headers.all(name).map(<[u8]>::trim_ascii);
    if holds_credentials(name) {
        Ok(texts.map(|text| credentials(kind, text)).collect())
    } else {
        Ok(texts.map(|text| Value::new(kind, text)).collect())
    }
}

pub fn holds_credentials(name: &str) -> bool {
    matches!(name, "authorization" | "proxy-authorization")
}

/// The value of an Authorization header. Origins read a scheme in any case, with any space after it. One that has no
/// usual spelling stays as it was sent, and is counted under its capitalised form too.
pub fn credentials(kind: u8, text: &[u8]) -> Value<'_> {
    let Some(space) = text.iter().position(u8::is_ascii_whitespace) else { return Value::new(kind, text) };
    let scheme = &text[..space];
    let token = text[space..].trim_ascii_start();
    let with_scheme = |scheme: &[u8]| [scheme, b" ", token].concat();
    let mut capitalised = scheme.to_ascii_lowercase();
    if let Some(first) = capitalised.first_mut() {
        first.make_ascii_uppercase();
    }
    if capitalised == scheme || USUAL_SCHEMES.iter().any(|usual| usual.as_bytes() == capitalised) {
        return Value::new(kind, with_scheme(&capitalised));
    }
    Value { other_readings: vec![with_scheme(&capitalised)], ..Value::new(kind, with_scheme(scheme)) }
}

fn is_twin(key: &[u8], name: &[u8]) -> bool {
    is_same_header(key, name) && key != name
}
