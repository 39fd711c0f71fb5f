//! Who made a browser send a request. A reload or a redirect of ours makes the site the sender, so only the
//! site's own requests may be repeated that way.

use crate::base::Request;

#[derive(Clone, Copy, PartialEq)]
pub enum Sender {
    /// A page of the same origin, or a client that is no browser.
    Own,
    /// A bookmark or a typed address. WebKit says the same of any step through its history, which another
    /// site can cause, and only the page can tell the two apart.
    User,
    /// Any other origin, even a sibling subdomain, and any sender that the headers leave in doubt.
    Foreign,
}

impl Sender {
    pub fn of(request: &Request<'_>) -> Self {
        let headers = &request.headers;
        match headers.get("sec-fetch-site") {
            Some(b"same-origin") => return Self::Own,
            Some(b"none") if request.is_read() => return Self::User,
            Some(_) => return Self::Foreign,
            None => {}
        }
        // On plain HTTP browsers send no Sec-Fetch-Site. Origin comes first, as it is `null` after a redirect
        // through another site, where Referer still names the first page.
        let is_own = match headers.get("origin").or_else(|| headers.get("referer")) {
            Some(url) => is_on_site(url, request),
            // Any page can have a browser leave out both.
            None => !headers.get("user-agent").is_some_and(|agent| agent.starts_with(b"Mozilla/")),
        };
        if is_own { Self::Own } else { Self::Foreign }
    }

    /// Its class in the challenge page.
    pub fn name(self) -> &'static str {
        match self {
            Self::Own => "own",
            Self::User => "user",
            Self::Foreign => "foreign",
        }
    }
}

/// Whether `url` has the host and port that `request` went to, and is no less secure.
fn is_on_site(url: &[u8], request: &Request<'_>) -> bool {
    let rest = match url.strip_prefix(b"http://") {
        Some(_) if request.is_https() => None,
        Some(rest) => Some(rest),
        // A proxy in front may have ended TLS without saying so.
        None => url.strip_prefix(b"https://"),
    };
    let Some(authority) = rest.and_then(|rest| rest.split(|byte| *byte == b'/').next()) else { return false };
    // A proxy in front may have rewritten Host. No page can add a header to a navigation.
    let mut hosts = request.headers.all(":authority").chain(request.headers.all("x-forwarded-host"));
    hosts.any(|host| host.eq_ignore_ascii_case(authority))
}
