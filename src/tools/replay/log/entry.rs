//! One logged request, made from the values of its line.

use jiff::tz::TimeZone;
use nilgate_engine::base::{Body, Headers, Peer, Request, RouteHint};

use super::Options;
use super::client::client;
use super::field::{Slot, Values};
use super::time::{Time, TimeParser, duration_us};
use crate::offline::split_url;

/// Why a line is skipped.
pub type Cause = &'static str;

pub const BAD_TIME: Cause = "no time can be read";
/// nginx's own status codes for a request that got no response.
const UNANSWERED: [u16; 2] = [444, 499];
static UTC: TimeZone = TimeZone::UTC;
const SECOND_US: u64 = 1_000_000;

pub struct LogEntry {
    pub start_us: u64,
    pub took_us: u64,
    pub has_exact_time: bool,
    pub has_zone: bool,
    pub peer: Peer,
    /// The response's status. `None` if there was no response, or the log does not say.
    pub status: Option<u16>,
    /// The headers' names and values in turn, each after its length. Packed like this, a request is one allocation.
    headers: Vec<u8>,
}

impl LogEntry {
    pub fn new(values: &Values<'_>, time_parser: &mut TimeParser, options: &Options) -> Result<Self, Cause> {
        let (start_us, took_us, time) = times(values, time_parser, options)?;
        let (method, url) = request_line(values).ok_or("not an HTTP request for a path")?;
        let (authority, path) = split_url(url);
        let host = values.get(Slot::Host).or(authority).or(values.get(Slot::ServerName));
        let host = host.or(options.host.as_deref().map(str::as_bytes));
        let target = match values.get(Slot::Query) {
            Some(query) if !path.contains(&b'?') => Some([path, b"?", query].concat()),
            _ => None,
        };
        let own = [
            (":method", Some(method)),
            (":path", Some(target.as_deref().unwrap_or(path))),
            (":authority", host),
        ];
        let own = own.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let headers = own.chain(values.headers.iter().map(|(name, value)| (*name, &**value)));
        let without_port =
            values.get(Slot::AddressAndPort).and_then(|it| it.rsplitn(2, |byte| *byte == b':').nth(1));
        let peer = client(
            options.proxies(),
            values.get(Slot::Address).or(without_port),
            values.header("x-forwarded-for"),
        );
        Ok(Self {
            start_us,
            took_us,
            has_exact_time: time.is_exact,
            has_zone: time.has_zone,
            status: values.get(Slot::Status).map_or(Ok(None), status)?,
            peer: peer.ok_or("no client's address")?,
            headers: pack(headers),
        })
    }

    pub fn request(&self) -> Request<'_> {
        let mut rest = &self.headers[..];
        let mut next = || {
            let (length, after) = rest.split_first_chunk()?;
            let (text, after) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            rest = after;
            Some(text)
        };
        let mut headers = Vec::with_capacity(8);
        while let Some(name) = next()
            && let Some(value) = next()
        {
            headers.push((name, value));
        }
        Request {
            headers: Headers(headers),
            peer: self.peer,
            route: RouteHint::None,
            body: Body::Whole(&[]),
            attribute: &|_| None,
        }
    }

    /// Brings the headers into the processor's cache. When many are fetched in a row, the waits for memory overlap.
    pub fn prefetch(&self) {
        std::hint::black_box(self.headers.iter().step_by(64).fold(0, |all, byte| all | byte));
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.headers.len()
    }
}

fn pack<'a>(headers: impl Iterator<Item = (&'a str, &'a [u8])> + Clone) -> Vec<u8> {
    let size = headers.clone().map(|(name, value)| 2 * size_of::<u32>() + name.len() + value.len()).sum();
    let mut packed = Vec::with_capacity(size);
    for text in headers.flat_map(|(name, value)| [name.as_bytes(), value]) {
        packed.extend_from_slice(&(text.len() as u32).to_le_bytes());
        packed.extend_from_slice(text);
    }
    packed
}

/// When the request began, how long it took, and the time that its line gives.
fn times(
    values: &Values<'_>,
    time_parser: &mut TimeParser,
    options: &Options,
) -> Result<(u64, u64, Time), Cause> {
    let start = values.get(Slot::StartTime);
    let text = start.or(values.get(Slot::ExactEndTime)).or(values.get(Slot::EndTime));
    let text = text.ok_or(BAD_TIME)?;
    let zone = options.time_zone.as_ref().unwrap_or(&UTC);
    let time = match values.get(Slot::Date).filter(|_| text.get(2) == Some(&b':')) {
        Some(date) => time_parser.read(&[date, b"T", text].concat(), zone),
        None => time_parser.read(text, zone),
    };
    let time = time.ok_or(BAD_TIME)?;
    let took_us = match (values.get(Slot::Milliseconds), values.get(Slot::Seconds)) {
        (Some(text), _) => duration_us(text, 1e3),
        (_, Some(text)) => duration_us(text, 1e6),
        _ => Some(0),
    };
    let took_us = took_us.ok_or("the duration cannot be read")?;
    // A time in whole seconds gets a duration in whole seconds, or all of a second's requests would seem to overlap.
    let took_us = if time.is_exact { took_us } else { took_us - took_us % SECOND_US };
    let start_us = if start.is_some() { time.unix_us } else { time.unix_us.saturating_sub(took_us) };
    Ok((start_us, took_us, time))
}

/// The method, and the path or URL.
fn request_line<'a>(values: &'a Values<'_>) -> Option<(&'a [u8], &'a [u8])> {
    let line = values.get(Slot::RequestLine);
    let (method, url) =
        match line.and_then(|line| line.split_at_checked(line.iter().position(|it| *it == b' ')?)) {
            Some((method, rest)) => {
                let protocol =
                    rest.iter().rposition(|it| *it == b' ').filter(|at| rest[*at..].starts_with(b" HTTP/"));
                (method, rest[..protocol.unwrap_or(rest.len())].trim_ascii())
            }
            None => {
                let url = values.get(Slot::Target).or(line).or(values.get(Slot::Path))?;
                (values.get(Slot::Method).unwrap_or(b"GET"), url)
            }
        };
    let is_method =
        !method.is_empty() && method.iter().all(|it| it.is_ascii_alphabetic() || b"-_".contains(it));
    let is_url = (url.contains(&b'/') || url == b"*") && url.first().is_some_and(u8::is_ascii_graphic);
    if is_method && is_url { Some((method, url)) } else { None }
}

fn status(text: &[u8]) -> Result<Option<u16>, Cause> {
    let code = str::from_utf8(text).ok().and_then(|text| text.trim_end_matches(".0").parse::<u16>().ok());
    let code = code.filter(|code| *code < 1000).ok_or("the status cannot be read")?;
    if code < 100 || UNANSWERED.contains(&code) { Ok(None) } else { Ok(Some(code)) }
}
