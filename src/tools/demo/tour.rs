//! Commands that show each defence of the example policy. Every `# →` states what the line prints.

use std::net::SocketAddr;

use super::origin::{DAY_MS, PUBLISHED, id};

const STATUS: &str = r"curl -so /dev/null -w '%{http_code} '";

pub fn tour(listen: SocketAddr, now_ms: u64) -> String {
    let today = now_ms / DAY_MS;
    let real = id(today, *PUBLISHED.start());
    let future = id(today + 30, 1);
    let ancient = id(today.saturating_sub(365), 1);
    let first_guess = id(today, PUBLISHED.end() + 1);
    let last_guess = id(today, PUBLISHED.end() + 5);
    let missing = id(today - 2, PUBLISHED.end() + 1);
    let program = std::env::args().next().unwrap_or_default();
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

3. Index. An ID that looks right but was never published gets 404 at the edge. The drill tries thousands:
  {STATUS} '{site}/content/{{{missing},{real}}}'  # → 404 200
  {program} drill --target {site}

4. Tag. After three guesses in a row, this client is served from the cache alone for ten minutes:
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

pub fn console(link: &str, is_attacked: bool) -> String {
    let invitation = if is_attacked {
        "A mixed attack is playing. Watch it in the console:"
    } else {
        "Watch it all in the console. To see that under attack, start with `make run ARGS=--attack`:"
    };
    format!("{invitation}\n  {link}\n\n")
}
