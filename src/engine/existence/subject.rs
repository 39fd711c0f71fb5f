//! Which requests one miss speaks for.
//!
//! A miss is kept under the request exactly as it was sent, and a request also asks about its own plain form. So a
//! plain miss answers every spelling, but an odd spelling that the origin refuses can hide nothing from others.

use crate::http::Response;
use crate::id::canonical;
use crate::key::{Key, KeyHasher};
use crate::path;
use crate::policy::{Mode, Remember, Route};
use crate::source::{Reader, Source};

const JWT_METADATA: [&str; 3] = ["metadata", "filter_metadata", "envoy.filters.http.jwt_authn"];
/// These are credentials already, or frameworks name them on every response.
const USUAL_VARY: [&str; 5] = ["", "authorization", "cookie", "origin", "user-agent"];

#[derive(Clone, Copy)]
pub struct Subject {
    /// Of the ID alone where there is one, so that publishing it ends all its misses.
    pub key: Key,
    pub as_sent: Key,
    pub plain: Key,
}

/// Unkeyed, as a limiter must make it with no policy.
pub fn id_key(id: &str) -> Key {
    KeyHasher::unkeyed().part(b'i', canonical(id).as_bytes()).finish()
}

impl Subject {
    /// `None` if the origin might give this request an answer of its own.
    pub fn of(reader: &Reader<'_>, route: &Route, remember: &Remember, id: Option<&str>) -> Option<Self> {
        let request = reader.request;
        if !matches!(request.method(), b"GET" | b"HEAD") || has_credentials(reader, remember) {
            return None;
        }
        let manner = [u8::from(remember.gate.mode == Mode::Shadow), u8::from(request.is_https())];
        let mut hasher = reader
            .policy
            .hasher
            .part(b'r', route.name.as_bytes())
            .part(b'o', request.authority())
            .part(0, &manner);
        for source in &remember.vary {
            let copies = reader.copies(source).ok()?;
            hasher = copies.iter().fold(hasher.part(0, &[]), |hasher, value| value.extend(hasher));
        }
        let variant = |target: &[u8], id: &str| hasher.part(b'u', target).part(b'i', id.as_bytes()).finish();
        let as_sent = variant(request.target(), id.unwrap_or_default());
        let Some(id) = id else { return Some(Self { key: as_sent, as_sent, plain: as_sent }) };
        let plain = variant(plain_target(request.target(), id).as_bytes(), &canonical(id));
        Some(Self { key: id_key(id), as_sent, plain })
    }
}

/// With the ID in canonical form, and no parameter but its own.
fn plain_target(target: &[u8], id: &str) -> String {
    let (whole, query) = (String::from_utf8_lossy(target), String::from_utf8_lossy(path::query(target)));
    let path = whole.split(['?', '#']).next().unwrap_or_default();
    let own = query.split('&').find(|pair| !path.contains(id) && pair.ends_with(id));
    own.map_or_else(|| path.to_owned(), |own| [path, "?", own].concat()).replace(id, &canonical(id))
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

/// Whether the origin says that its answer depends on a header that may tell users apart, and that the policy omits.
pub fn varies_unseen(remember: &Remember, response: &Response<'_>) -> bool {
    let known = || remember.vary.iter().chain(remember.credentials.iter().flatten());
    let mut names = response.headers.all("vary").flat_map(|line| line.split(|byte| *byte == b','));
    names.any(|name| {
        let name = String::from_utf8_lossy(name.trim_ascii()).to_ascii_lowercase();
        let is_usual =
            name.starts_with("accept") || name.starts_with("access-control-") || USUAL_VARY.contains(&&*name);
        !is_usual && !known().any(|source| is(source, "header", Some(&name)))
    })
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
