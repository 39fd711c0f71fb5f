//! The names that flags give. They go into resources, comments and commands, so each is checked.

use std::num::NonZeroU16;
use std::str::FromStr;

const LIMITER_PORT: u16 = 8470;
/// Leaves room for what is put round a name, within the 63 bytes of a label.
const MAX_NAME_BYTES: usize = 47;

#[derive(Clone)]
pub struct LimiterService {
    pub name: String,
    pub namespace: String,
    pub port: u16,
}

pub fn dns_name(text: &str) -> Result<String, String> {
    let is_plain =
        text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    if !is_plain || !(1..=MAX_NAME_BYTES).contains(&text.len()) || text.trim_matches('-') != text {
        return Err(format!("expected up to {MAX_NAME_BYTES} lower-case letters, digits and inner dashes"));
    }
    Ok(text.into())
}

pub fn image(text: &str) -> Result<String, &'static str> {
    let reference = text.strip_prefix("oci://").unwrap_or(text);
    let is_plain = reference.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:@".contains(&byte));
    if reference.is_empty() || !is_plain || reference.contains("://") {
        return Err("expected an image, such as registry.example/nilgate-module:0.1.0");
    }
    Ok(reference.into())
}

impl FromStr for LimiterService {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const EXPECTED: &str = "expected SERVICE.NAMESPACE, such as nilgate.envoy-gateway-system";
        let (host, port) = match text.split_once(':') {
            Some((host, port)) => (host, port.parse::<NonZeroU16>().map_err(|_| EXPECTED)?.get()),
            None => (text, LIMITER_PORT),
        };
        let host = host.trim_end_matches(".cluster.local").trim_end_matches(".svc");
        let (name, namespace) = host.split_once('.').ok_or(EXPECTED)?;
        Ok(Self { name: dns_name(name)?, namespace: dns_name(namespace)?, port })
    }
}
