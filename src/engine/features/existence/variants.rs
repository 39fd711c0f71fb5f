//! Which requests one miss speaks for.
//!
//! The URL as it is spelled, and each header that is not known to be harmless, separates requests. A request asks
//! about two variants: one for every browser, and one for origins that negotiate by what browsers send.

use super::harmless::{NEGOTIATING_HEADERS, is_harmless_header, is_harmless_parameter};
use crate::base::{Body, Key, KeyHasher, Mode, Response, path};
use crate::id::canonical;
use crate::policy::{Remember, Route, RoutedRequest};
use crate::request::{JWT_METADATA, Source, SourceKind};

#[derive(Clone, Copy)]
pub struct MissVariants {
    /// The variant that includes the headers which origins negotiate by.
    pub as_sent: Key,
    pub plain: Key,
}

/// The key of all the misses of one ID, so that publishing it ends them. Unkeyed, as a limiter has no policy.
pub fn id_key(id: &str) -> Key {
    KeyHasher::unkeyed().part(b'i', canonical(id).as_bytes()).finish()
}

/// The key of all the misses of one URL, on a route with no ID. `target` is as [`tidy_target`] leaves it.
pub fn url_key(hasher: KeyHasher, authority: &[u8], target: &[u8]) -> Key {
    hasher.part(b'o', authority).part(b'u', target).finish()
}

/// The path and query, less the parameters that are harmless or that the policy ignores.
pub fn tidy_target(target: &[u8], ignored: &[Box<[u8]>]) -> Vec<u8> {
    let mut tidy = path::without_query(target).to_vec();
    let mut separator = b'?';
    for pair in path::query(target).split(|byte| *byte == b'&') {
        let name = pair.split(|byte| *byte == b'=').next().unwrap_or_default();
        let is_ignored =
            is_harmless_parameter(name) || ignored.iter().any(|it| it.eq_ignore_ascii_case(name));
        // Some origins take `;` for the start of another parameter.
        if pair.is_empty() || (is_ignored && !pair.contains(&b';')) {
            continue;
        }
        tidy.push(separator);
        tidy.extend_from_slice(pair);
        separator = b'&';
    }
    // Some origins take a fragment for a part of the URL.
    tidy.extend(target.iter().skip_while(|byte| **byte != b'#'));
    tidy
}

impl MissVariants {
    /// The variants of a GET or a HEAD of the tidy `target`. `None` if the origin might give it an answer of its own.
    pub fn of(
        routed: &RoutedRequest<'_>,
        route: &Route,
        remember: &Remember,
        target: &[u8],
        id: &str,
    ) -> Option<Self> {
        let request = routed.request;
        if request.body != Body::Whole(&[]) || has_credentials(routed, remember) {
            return None;
        }
        let manner = [u8::from(remember.gate.mode == Mode::Shadow), u8::from(request.is_https())];
        let mut hasher = routed
            .policy
            .hasher
            .part(b'r', route.name.as_bytes())
            .part(b'o', request.authority())
            .part(b'v', &manner);
        for source in &remember.vary {
            let copies = routed.reader.copies(source).ok()?;
            hasher = copies.iter().fold(hasher.part(0, &[]), |hasher, value| value.extend(hasher));
        }
        let mut separating = request.headers.0.clone();
        separating.retain(|(name, value)| separates(remember, name, value));
        separating.sort_by_key(|(name, _)| *name);
        for (name, value) in separating {
            hasher = hasher.part(b'n', name).part(b'h', value);
        }

        let plain = hasher.part(b'u', target).part(b'i', id.as_bytes());
        let mut as_sent = plain;
        for name in NEGOTIATING_HEADERS {
            as_sent = request.headers.all(name).fold(as_sent.part(0, &[]), |it, value| it.part(b'h', value));
        }
        Some(Self { as_sent: as_sent.finish(), plain: plain.finish() })
    }

    /// The variant that `response` speaks for. `None` if it may depend on something that neither variant holds.
    pub fn variant_for(&self, remember: &Remember, response: &Response<'_>) -> Option<Key> {
        if remember.vary.is_empty() && is_private(response) {
            return None;
        }
        let mut is_plain = true;
        for name in response.headers.all("vary").flat_map(|line| line.split(|byte| *byte == b',')) {
            let name = String::from_utf8_lossy(name.trim_ascii()).to_ascii_lowercase();
            let mut listed = remember.vary.iter().chain(remember.credentials.iter().flatten());
            if name == "accept-encoding" || name == "cookie" || listed.any(|it| is_header(it, &name)) {
                continue;
            }
            if NEGOTIATING_HEADERS.contains(&name.as_str()) {
                is_plain = false;
            } else if name == "*" || !separates(remember, name.as_bytes(), b"") {
                return None;
            }
        }
        Some(if is_plain { self.plain } else { self.as_sent })
    }
}

/// Whether the origin says that its answer is for this client alone.
fn is_private(response: &Response<'_>) -> bool {
    let mut directives =
        response.headers.all("cache-control").flat_map(|line| line.split(|byte| *byte == b','));
    directives.any(|directive| directive.trim_ascii().eq_ignore_ascii_case(b"private"))
}

/// Whether a header is a part of every variant. Cookies are left to [`has_credentials`].
fn separates(remember: &Remember, name: &[u8], value: &[u8]) -> bool {
    let is_ignored = remember.ignored_headers.iter().any(|ignored| **ignored == *name);
    !(name.starts_with(b":") || name == b"cookie" || is_ignored || is_harmless_header(name, value))
}

fn has_credentials(routed: &RoutedRequest<'_>, remember: &Remember) -> bool {
    let headers = &routed.request.headers;
    let has = |source: &Source| !routed.reader.copies(source).is_ok_and(|copies| copies.is_empty());
    let varies_by_cookie = |wanted: &str| {
        remember.vary.iter().any(
            |source| matches!(source.only_kind(), Some(SourceKind::Cookie { name, .. }) if name == wanted),
        )
    };
    // Envoy's JWT filter takes the header away once it has verified it.
    let has_token =
        headers.get("authorization").is_some() || (routed.request.attribute)(&JWT_METADATA).is_some();
    let covers_token = || {
        let names_user = |source: &Source| {
            matches!(source.only_kind(), Some(SourceKind::Claim(_))) || is_header(source, "authorization")
        };
        remember.vary.iter().any(|source| names_user(source) && has(source))
    };
    if has_token && !covers_token() {
        return true;
    }
    let listed = remember.credentials.as_deref();
    // A list of headers alone says nothing about which cookies are harmless.
    let is_cookie = |source: &Source| matches!(source.only_kind(), Some(SourceKind::Cookie { .. }));
    let knows_cookies = listed.is_some_and(|all| all.is_empty() || all.iter().any(is_cookie));
    let is_foreign = |pair: &[u8]| {
        let name = String::from_utf8_lossy(pair.split(|byte| *byte == b'=').next().unwrap_or_default());
        !pair.trim_ascii().is_empty() && !is_ours(name.trim()) && !varies_by_cookie(name.trim())
    };
    let mut pairs = headers.all("cookie").flat_map(|line| line.split(|byte| *byte == b';'));
    if !knows_cookies
        && pairs.any(is_foreign)
        && !remember.vary.iter().any(|source| is_header(source, "cookie"))
    {
        return true;
    }
    let is_covered = |source: &Source| remember.vary.iter().any(|it| it.kinds().eq(source.kinds()));
    listed.unwrap_or_default().iter().any(|source| has(source) && !is_covered(source))
}

fn is_ours(cookie: &str) -> bool {
    cookie.strip_prefix("nilgate").is_some_and(|rest| rest.is_empty() || rest.starts_with(['-', '_']))
}

/// Whether `source` is the header `wanted`, which is in lower case.
fn is_header(source: &Source, wanted: &str) -> bool {
    matches!(source.only_kind(), Some(SourceKind::Header(name)) if name == wanted)
}
