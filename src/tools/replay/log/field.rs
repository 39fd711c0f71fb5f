//! What a log's fields mean, by nginx's variables, Envoy's operators and the usual keys of JSON lines.

use std::borrow::Cow;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Field {
    Own(Slot),
    /// A header, by its name in lower case.
    Header(String),
    Cookie(String),
}

/// A field that is not a header or a cookie. Where two tell the same thing, the earlier is preferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    StartTime,
    /// The end of the request, with milliseconds. nginx reads the clock as it writes the line.
    ExactEndTime,
    EndTime,
    /// The day, where the time has a field of its own.
    Date,
    Milliseconds,
    Seconds,
    Address,
    /// With no brackets round IPv6, so that only its name tells where the port begins.
    AddressAndPort,
    RequestLine,
    Method,
    /// A path with its query, or a whole URL.
    Target,
    Path,
    Query,
    Host,
    ServerName,
    Status,
}

/// The values of one line.
#[derive(Default)]
pub struct Values<'a> {
    own: [Option<Cow<'a, [u8]>>; Slot::Status as usize + 1],
    pub headers: Vec<(&'a str, Cow<'a, [u8]>)>,
}

impl Field {
    /// The field for an nginx variable or a JSON key. `None` for one that no gate could use.
    pub fn named(name: &str) -> Option<Self> {
        if let Some(cookie) = name.strip_prefix("cookie_") {
            return Some(Self::Cookie(cookie.into()));
        }
        let name = name.trim_start_matches([':', '@']).to_ascii_lowercase().replace('-', "_");
        let header = |name: &str| Some(Self::Header(name.replace('_', "-")));
        Some(Self::Own(match name.as_str() {
            "start_time" | "start_time_local" => Slot::StartTime,
            "msec" => Slot::ExactEndTime,
            "time_local" | "time_iso8601" | "time" | "timestamp" | "ts" => Slot::EndTime,
            "duration" | "duration_ms" => Slot::Milliseconds,
            "request_time" => Slot::Seconds,
            "remote_addr" | "remote_address" | "remote_ip" | "client_ip" | "clientip" | "ip" => Slot::Address,
            "downstream_remote_address" | "downstream_remote_address_without_port" => Slot::Address,
            "date" => Slot::Date,
            "address_and_port" => Slot::AddressAndPort,
            "request" => Slot::RequestLine,
            "request_method" | "method" | "http_method" => Slot::Method,
            "request_uri" | "path" | "url" | "x_envoy_origin_path" => Slot::Target,
            "uri" | "document_uri" | "request_path" => Slot::Path,
            "args" | "query_string" | "query" => Slot::Query,
            "host" | "http_host" | "authority" => Slot::Host,
            "server_name" => Slot::ServerName,
            "status" | "status_code" | "response_code" | "http_status" => Slot::Status,
            "referrer" | "http_referrer" => return header("referer"),
            "xff" | "proxy_add_x_forwarded_for" => return header("x-forwarded-for"),
            "user_agent" | "referer" | "cookie" | "content_type" | "content_length" => return header(&name),
            _ if name.starts_with("x_") => return header(&name),
            _ => return header(name.strip_prefix("http_")?),
        }))
    }

    /// The field for Envoy's `%COMMAND(argument)%`.
    pub fn of_operator(command: &str, argument: &str) -> Option<Self> {
        match command {
            "REQ" | "REQUEST_HEADER" | "REQ_WITHOUT_QUERY" => {
                // `A?B` is A, or B where a request has no A.
                let name = argument.rsplit('?').next()?.to_ascii_lowercase();
                match name.as_str() {
                    ":path" if command == "REQ_WITHOUT_QUERY" => Some(Self::Own(Slot::Path)),
                    _ if name.starts_with(':') || name == "host" => Self::named(&name),
                    _ => Some(Self::Header(name)),
                }
            }
            "PATH" if argument.starts_with("NQ") => Some(Self::Own(Slot::Path)),
            "DOWNSTREAM_DIRECT_REMOTE_ADDRESS" | "DOWNSTREAM_DIRECT_REMOTE_ADDRESS_WITHOUT_PORT" => None,
            _ => Self::named(command),
        }
    }
}

impl<'a> Values<'a> {
    /// Records a value, unless it is empty or `-`. Both servers write `-` for a value that a request lacks.
    pub fn set(&mut self, field: &'a Field, value: Cow<'a, [u8]>) {
        if matches!(*value, [] | [b'-']) {
            return;
        }
        match field {
            Field::Own(slot) => {
                self.own[*slot as usize].get_or_insert(value);
            }
            Field::Header(name) => self.headers.push((name, value)),
            Field::Cookie(name) => {
                self.headers.push(("cookie", [name.as_bytes(), b"=", &value].concat().into()));
            }
        }
    }

    pub fn get(&self, slot: Slot) -> Option<&[u8]> {
        self.own[slot as usize].as_deref()
    }

    pub fn header(&self, wanted: &str) -> Option<&[u8]> {
        self.headers.iter().find(|(name, _)| *name == wanted).map(|(_, value)| &**value)
    }
}

/// Undoes nginx's `\xHH`, and the escapes of JSON.
pub fn unescape(mut text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'\\') {
        return text.into();
    }
    let hex =
        |digits: &[u8]| digits.iter().try_fold(0, |sum, it| Some(sum * 16 + char::from(*it).to_digit(16)?));
    let mut plain = Vec::with_capacity(text.len());
    while let [first, rest @ ..] = text {
        text = rest;
        match (first, rest) {
            (b'\\', [b'x', a, b, rest @ ..]) if let Some(byte) = hex(&[*a, *b]) => {
                plain.push(byte as u8);
                text = rest;
            }
            (b'\\', [b'u', a, b, c, d, rest @ ..]) if let Some(code) = hex(&[*a, *b, *c, *d]) => {
                let letter = char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER);
                plain.extend(letter.encode_utf8(&mut [0; 4]).bytes());
                text = rest;
            }
            (b'\\', [mark, rest @ ..]) if let Some(at) = b"\"\\/bfnrt".iter().position(|it| it == mark) => {
                plain.push(b"\"\\/\x08\x0c\n\r\t"[at]);
                text = rest;
            }
            _ => plain.push(*first),
        }
    }
    plain.into()
}
