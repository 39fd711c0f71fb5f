//! Commands that show each defence of the example policy. Every `# →` states what the line prints.

use std::net::SocketAddr;

use super::origin::PUBLISHED;

const DAY_MS: u64 = 86_400_000;
const BUSINESS_LINE: u64 = 7;
const STATUS: &str = r"curl -so /dev/null -w '%{http_code} '";

pub fn tour(listen: SocketAddr, now_ms: u64) -> String {
    let today = now_ms / DAY_MS;
    let id = |day: u64, sequence: u16| BUSINESS_LINE << 40 | day << 16 | u64::from(sequence);
    let real = id(today, *PUBLISHED.start());
    let (future, ancient) = (id(today + 30, 1), id(today.saturating_sub(365), 1));
    let (first_guess, last_guess) = (id(today, PUBLISHED.end() + 1), id(today, PUBLISHED.end() + 5));
    let site = format!("http://{listen}");
    format!(
        "
Try these in another terminal. Ctrl-C here stops everything.

A real article:
  {STATUS} {site}/content/{real}  # → 200

1. ID check. IDs from next month, last year and nowhere never reach the origin:
  {STATUS} '{site}/content/{{{future},{ancient},abc}}'  # → 400 400 400

2. Rate limit. Five logins a minute:
  {STATUS} -X POST '{site}/login?try=[1-7]'  # → 200 200 200 200 200 429 429

3. Tag. After three guesses that find nothing, this client is served from the cache alone for ten minutes:
  {STATUS} '{site}/content/[{first_guess}-{last_guess}]'  # → 404 404 404 503 503
  {STATUS} {site}/content/{real}  # → 200

In a browser, a proof of work on the third visit, and the site's own slider:
  {site}/search
  {site}/members

What all that cost the database, and a refusal in full:
  curl {site}/stats
  curl -i {site}/content/{future}

"
    )
}
