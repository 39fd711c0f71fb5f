//! The page that steps back through a browser's history to the request that was challenged.
//!
//! A reload or a redirect would make the site that request's sender. A history entry remembers who the sender
//! was, so going back to it gives the origin the Sec-Fetch-Site, Referer and cookies of the first attempt. A
//! browser only goes back from a second document, and this page is that document.

use crate::base::{Mode, Random, Request};
use crate::decision::{Decision, Language, Page, Reply};
use crate::policy::Policy;

const PAGE: Page = Page {
    markup: include_str!("way_back.html"),
    script: concat!(include_str!("turns.js"), include_str!("way_back.js")),
};
/// The query that asks for this page, on any path. page.js and way_back.js know it too.
pub const QUERY: &str = "nilgate-back";

/// The answer to `request`, if it asks for this page. It meets no gate and never reaches the origin.
pub fn way_back(policy: &Policy, request: &Request<'_>, random: &mut Random) -> Option<Decision> {
    // With no secret, or in shadow, nobody is challenged.
    if !policy.signer.can_sign() || policy.mode != Mode::Enforce || request.method() != b"GET" {
        return None;
    }
    let query = request.target().splitn(2, |byte| *byte == b'?').nth(1)?;
    // The value is KEY.LENGTH, and either part may be empty.
    let has_key = match query.strip_prefix(QUERY.as_bytes())? {
        [] | [b'='] | [b'=', b'.', ..] => false,
        [b'=', ..] => true,
        _ => return None,
    };
    let headers = vec![("cache-control", "no-store".into())];
    let mut reply = Reply { status: 200, grpc_status: 0, reason: "way_back", headers, body: Vec::new() };
    PAGE.write(&mut reply, Language::of(request), &[("title", "…")], random.key());
    // WebKit sends SameSite=Strict cookies on any step back from a page of this site, unless that page is
    // sandboxed. With a key the page steps only to that entry, and no other site can know its key.
    if !has_key {
        reply.headers.push(("content-security-policy", "sandbox allow-scripts".into()));
        // Browsers refuse a sandboxed page that has any other opener policy. This voids one that a proxy adds.
        reply.headers.push(("cross-origin-opener-policy", "unsafe-none".into()));
    }
    Some(Decision { reply: Some(reply), ..Decision::default() })
}
