//! Requests and responses as the engine sees them. All is bytes, because a client can send any.

use super::address::Peer;
use super::path;

const OWN_PREFIX: &[u8] = b"x-nilgate-";

/// A message's headers. Names are in lower case, with HTTP/2's pseudo-headers among them.
#[derive(Clone, Debug, Default)]
pub struct Headers<'a>(pub Vec<(&'a [u8], &'a [u8])>);

pub struct Request<'a> {
    pub headers: Headers<'a>,
    pub peer: Peer,
    pub route: RouteHint<'a>,
    pub body: Body<'a>,
    /// Looks up one of Envoy's attributes, such as a verified claim.
    pub attribute: &'a dyn Fn(&[&str]) -> Option<Vec<u8>>,
}

/// What the Envoy route's `filter_metadata.nilgate` says.
#[derive(Clone, Copy, Debug)]
pub enum RouteHint<'a> {
    None,
    Config(&'a [u8]),
    Name(&'a [u8]),
    Unreadable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body<'a> {
    /// Empty for a request that has none.
    Whole(&'a [u8]),
    /// Still to come.
    Pending,
    TooLarge,
    TooSlow,
    /// Given up unfinished, as its address or its worker holds too many others.
    CrowdedOut,
    /// Still to come, and Envoy hands it over only once the headers have gone on. They are decided by themselves.
    BehindHeaders,
}

pub struct Response<'a> {
    pub headers: Headers<'a>,
    /// False for Envoy's and nilgate's own replies.
    pub from_origin: bool,
    pub has_body: bool,
}

impl<'a> Headers<'a> {
    pub fn all(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().filter(move |(key, _)| *key == name.as_bytes()).map(|(_, value)| *value)
    }

    pub fn get(&self, name: &str) -> Option<&'a [u8]> {
        self.all(name).next()
    }

    pub fn is(&self, name: &str, value: &str) -> bool {
        self.all(name).any(|found| found.trim_ascii().eq_ignore_ascii_case(value.as_bytes()))
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        str::from_utf8(self.get(name)?).ok()?.parse().ok()
    }

    pub fn is_compressed(&self) -> bool {
        self.all("content-encoding")
            .any(|coding| !coding.is_empty() && !coding.eq_ignore_ascii_case(b"identity"))
    }

    /// Takes out, and names, the headers that only nilgate may send, however they are spelled.
    pub fn remove_reserved(&mut self) -> impl Iterator<Item = &'a [u8]> {
        let is_reserved = |(name, _): &mut (&[u8], &[u8])| {
            name.get(..OWN_PREFIX.len()).is_some_and(|start| is_same_header(start, OWN_PREFIX))
        };
        self.0.extract_if(.., is_reserved).map(|(name, _)| name)
    }

    /// Every copy of a cookie, on every Cookie line.
    pub fn cookies(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.cookies_where(move |key| key == name.as_bytes())
    }

    /// Every cookie whose name `fits`.
    pub fn cookies_where(&self, fits: impl Fn(&[u8]) -> bool) -> impl Iterator<Item = &'a [u8]> {
        self.all("cookie").flat_map(|line| line.split(|byte| *byte == b';')).filter_map(move |pair| {
            let (key, value) = pair.split_at(pair.iter().position(|byte| *byte == b'=')?);
            let value = value[1..].trim_ascii();
            let unquoted = value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\""));
            if fits(key.trim_ascii()) { Some(unquoted.unwrap_or(value)) } else { None }
        })
    }
}

impl Body<'_> {
    /// What is known of a body when the request's headers arrive.
    pub fn announced(headers: &Headers<'_>, end_of_stream: bool, max_body: usize) -> Self {
        if end_of_stream {
            return Self::Whole(&[]);
        }
        let length = headers.number("content-length");
        // What follows a WebSocket's handshake is no body, and waits for the origin's answer.
        let is_handshake = headers.is(":method", "GET")
            && headers.get("upgrade").is_some()
            && headers.get("transfer-encoding").is_none()
            && length.is_none();
        if is_handshake {
            return Self::Whole(&[]);
        }
        match length {
            Some(0) => Self::Whole(&[]),
            Some(length) if length > max_body as u64 => Self::TooLarge,
            _ => Self::Pending,
        }
    }
}

impl<'a> Request<'a> {
    /// The path and query, as sent.
    pub fn target(&self) -> &'a [u8] {
        self.headers.get(":path").unwrap_or_default()
    }

    pub fn method(&self) -> &'a [u8] {
        self.headers.get(":method").unwrap_or_default()
    }

    pub fn is_read(&self) -> bool {
        matches!(self.method(), b"GET" | b"HEAD")
    }

    /// Whether it is a gRPC call, by the test that Envoy uses when it turns a refusal into a gRPC status.
    pub fn is_grpc(&self) -> bool {
        let rest = self.headers.get("content-type").and_then(|kind| kind.strip_prefix(b"application/grpc"));
        matches!(rest, Some([] | [b'+', ..]))
    }

    pub fn authority(&self) -> &'a [u8] {
        self.headers.get(":authority").unwrap_or_default()
    }

    pub fn is_https(&self) -> bool {
        self.headers.is(":scheme", "https") || self.headers.is("x-forwarded-proto", "https")
    }

    /// Whether it is a CORS preflight. A browser's has no body, so a request cannot be smuggled past a limit as one.
    pub fn is_preflight(&self) -> bool {
        self.method() == b"OPTIONS"
            && self.body == Body::Whole(&[])
            && ["origin", "access-control-request-method"].iter().all(|name| self.headers.get(name).is_some())
    }

    /// Whether another site's page made the browser send this, and the user did not go here.
    pub fn is_cross_site_subresource(&self) -> bool {
        let destination = self.headers.get("sec-fetch-dest");
        let navigates =
            destination.map_or(self.headers.is("sec-fetch-mode", "navigate"), |it| it == b"document");
        self.headers.is("sec-fetch-site", "cross-site") && !navigates
    }
}

impl Response<'_> {
    pub fn status(&self) -> u16 {
        self.headers.number(":status").unwrap_or_default() as u16
    }

    /// Whether a client can have made Envoy give this after the origin had its request, which counts as leaving.
    pub fn is_abort(&self) -> bool {
        !self.from_origin && matches!(self.status(), 400 | 408 | 413)
    }

    /// Whether the origin dealt with the request for `target`. It did not if it only sent the client to the same
    /// page, with a final slash or on another host or scheme.
    pub fn is_own_answer_to(&self, target: &[u8]) -> bool {
        let location = if (300..400).contains(&self.status()) { self.headers.get("location") } else { None };
        self.from_origin && !location.is_some_and(|location| path::leads_back(location, target))
    }

    /// The figure in a header that reports the origin's load, with or without a percent sign.
    pub fn load(&self, header: &str) -> Option<f64> {
        let text = str::from_utf8(self.headers.get(header)?).ok()?;
        text.trim().trim_end_matches('%').parse().ok().filter(|load| *load >= 0.0)
    }
}

/// A request's number, which is unique among the requests in progress.
pub type StreamId = u32;

/// Whether two names are one header to CGI and its heirs, which read `_` as `-`.
pub fn is_same_header(one: &[u8], other: &[u8]) -> bool {
    let dashed = |byte: &u8| if *byte == b'_' { b'-' } else { *byte };
    one.len() == other.len() && one.iter().map(dashed).eq(other.iter().map(dashed))
}

/// An authority without its port, case and final dot.
pub fn host_name(authority: &[u8]) -> String {
    let authority = String::from_utf8_lossy(authority);
    let host = match authority.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => &authority,
    };
    host.trim_end_matches('.').to_ascii_lowercase()
}
