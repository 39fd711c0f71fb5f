//! A score from 0 to 10 of how little a request looks like a browser's or a site's own app's.

use crate::base::Headers;

const LIBRARIES: [&str; 16] = [
    "curl/",
    "wget/",
    "python",
    "aiohttp",
    "scrapy",
    "go-http-client",
    "java/",
    "apache-httpclient",
    "libwww-perl",
    "guzzlehttp",
    "axios/",
    "node-fetch",
    "undici",
    "postmanruntime",
    "headlesschrome",
    "phantomjs",
];

pub fn score(headers: &Headers<'_>) -> u8 {
    let agent = String::from_utf8_lossy(headers.get("user-agent").unwrap_or_default()).to_ascii_lowercase();
    let lacks = |name| headers.get(name).is_none_or(<[u8]>::is_empty);
    let claims_browser = agent.starts_with("mozilla/");
    let signs = [
        (agent.trim().is_empty(), 6),
        (agent == "node" || LIBRARIES.iter().any(|library| agent.contains(library)), 5),
        (claims_browser && lacks("accept-language"), 4),
        (claims_browser && lacks("accept-encoding"), 3),
        (lacks("accept") && lacks("upgrade"), 1),
    ];
    signs.into_iter().filter(|(seen, _)| *seen).map(|(_, points)| points).sum::<u8>().min(10)
}
