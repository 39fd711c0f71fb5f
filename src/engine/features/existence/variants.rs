//! Which requests one miss speaks for.
//!
//! The URL as it is spelled, and each header that is not known to be harmless, separates requests. A request asks
//! about two variants: one for every browser, and one for origins that negotiate by what browsers send.

use super::harmless::{NEGOTIATING_HEADERS, is_harmless_header, is_harmless_parameter};
use crate::base::{Body, Key, KeyHasher, Mode, Response, path};
use crate::id::canonical;
use crate::policy::{Remember, Route};
use crate::request::{Reader, Source};

const JWT_METADATA: [&str; 3] = ["metadata", "filter_metadata", "envoy.filters.http.jwt_authn"];

#[derive(Clone, Copy)]
pub struct MissVariants {
    /// With the headers that origins negotiate by.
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
    /// For a GET or a HEAD of the tidy `target`. `None` if the origin might give it an answer of its own.
    pub fn of(
        reader: &Reader<'_>,
        route: &Route,
        remember: &Remember,
        target: &[u8],
        id: &str,
    ) -> Option<Self> {
        let request = reader.request;
        if request.body != Body::Whole(&[]) || has_credentials(reader, remember) {
            return None;
        }
        let manner = [u8::from(remember.gate.mode == Mode::Shadow), u8::from(request.is_https())];
        let mut hasher = reader
            .policy
            .hasher
            .part(b'r', route.name.as_bytes())
            .part(b'o', request.authority())
            .part(b'v', &manner);
        for source in &remember.vary {
            let copies = reader.copies(source).ok()?;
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
            if name == "accept-encoding" || name == "cookie" || listed.any(|it| is(it, "header", Some(&name)))
            {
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

fn has_credentials(reader: &Reader<'_>, remember: &Remember) -> bool {
    let headers = &reader.request.headers;
    let has = |source: &Source| !reader.copies(source).is_ok_and(|copies| copies.is_empty());
    let varies_by = |kind: &str, name: &str| remember.vary.iter().any(|source| is(source, kind, Some(name)));
    // Envoy's JWT filter takes the header away once it has verified it.
    let has_token =
        headers.get("authorization").is_some() || (reader.request.attribute)(&JWT_METADATA).is_some();
    let covers_token = || {
        let names_user =
            |source: &Source| is(source, "jwt", None) || is(source, "header", Some("authorization"));
        remember.vary.iter().any(|source| names_user(source) && has(source))
    };
    if has_token && !covers_token() {
        return true;
    }
    let listed = remember.credentials.as_deref();
    // A list of headers alone says nothing about which cookies are harmless.
    let knows_cookies =
        listed.is_some_and(|all| all.is_empty() || all.iter().any(|it| is(it, "cookie", None)));
    let is_foreign = |pair: &[u8]| {
        let name = String::from_utf8_lossy(pair.split(|byte| *byte == b'=').next().unwrap_or_default());
        !pair.trim_ascii().is_empty() && !is_ours(name.trim()) && !varies_by("cookie", name.trim())
    };
    let mut pairs = headers.all("cookie").flat_map(|line| line.split(|byte| *byte == b';'));
    if !knows_cookies && pairs.any(is_foreign) && !varies_by("header", "cookie") {
        return true;
    }
    let is_covered = |source: &Source| remember.vary.iter().any(|it| it.to_string() == source.to_string());
    listed.unwrap_or_default().iter().any(|source| has(source) && !is_covered(source))
}

fn is_ours(cookie: &str) -> bool {
    cookie.strip_prefix("nilgate").is_some_and(|rest| rest.is_empty() || rest.starts_with(['-', '_']))
}

/// Whether `source` is `kind:name`, or with no name, of that kind.
fn is(source: &Source, kind: &str, name: Option<&str>) -> bool {
    let text = source.to_string();
    let Some((its_kind, its_name)) = text.split_once(':').filter(|_| !text.contains(" or ")) else {
        return false;
    };
    let is_named = |name: &str| {
        its_name.trim() == name || (kind == "header" && its_name.trim().eq_ignore_ascii_case(name))
    };
    its_kind.trim().eq_ignore_ascii_case(kind) && name.is_none_or(is_named)
}
