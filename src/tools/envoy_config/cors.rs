//! `--cors-origin`: lets a page on another origin read refusals. The origin's own responses stay as they are.

use serde_json::{Value, json};

use super::routes::method_in;

const ANY: &str = "*";

/// Reads the flag's value, and gives it as a browser writes it.
pub fn origin(text: &str) -> Result<String, &'static str> {
    let text = text.trim().trim_end_matches('/').to_ascii_lowercase();
    let is_authority = |rest: &str| {
        !rest.is_empty() && rest.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:[]".contains(&byte))
    };
    let usual_port = match text.split_once("://") {
        None if text == ANY => return Ok(text),
        Some(("https", rest)) if is_authority(rest) => ":443",
        Some(("http", rest)) if is_authority(rest) => ":80",
        Some((_, rest)) if is_authority(rest) => return Ok(text),
        _ => return Err("expected `*`, or a scheme and a host with no path, such as https://app.example"),
    };
    Ok(text.strip_suffix(usual_port).unwrap_or(&text).to_owned())
}

/// The connection manager's `local_reply_config`.
pub fn local_replies(origins: &[String]) -> Value {
    let mut mappers = Vec::new();
    for origin in origins.iter().filter(|origin| *origin != ANY) {
        let sender = json!({"name": "origin", "string_match": {"exact": origin}});
        let granted =
            [("access-control-allow-origin", &**origin), ("access-control-allow-credentials", "true")];
        // A refused preflight would hide the reason. Answered, it lets the request itself come and be refused.
        mappers.push(preflight(&sender, &granted));
        mappers.push(readable(&sender, &granted));
    }
    if origins.iter().any(|origin| origin == ANY) {
        let sender = json!({"name": "origin", "present_match": true});
        let granted = [("access-control-allow-origin", ANY)];
        mappers.push(preflight(&sender, &granted));
        mappers.push(readable(&sender, &granted));
    }
    json!({"mappers": mappers})
}

fn preflight(sender: &Value, granted: &[(&str, &str)]) -> Value {
    let asks = json!({"name": "access-control-request-method", "present_match": true});
    let filters = [sender.clone(), method_in("OPTIONS"), asks]
        .map(|header| json!({"header_filter": {"header": header}}));
    let allowed = [
        ("access-control-allow-methods", "%REQ(access-control-request-method)%"),
        ("access-control-allow-headers", "%REQ(access-control-request-headers)%"),
        ("access-control-max-age", "0"),
    ];
    json!({
        "filter": {"and_filter": {"filters": filters}},
        "status_code": 200,
        "headers_to_add": headers(&[granted, &allowed].concat()),
    })
}

fn readable(sender: &Value, granted: &[(&str, &str)]) -> Value {
    let exposed = [
        ("access-control-expose-headers", "retry-after, ratelimit, ratelimit-policy, x-nilgate-reason"),
        ("vary", "origin"),
    ];
    json!({"filter": {"header_filter": {"header": sender}}, "headers_to_add": headers(&[granted, &exposed].concat())})
}

fn headers(pairs: &[(&str, &str)]) -> Value {
    let header = |(name, value): &(&str, &str)| json!({"header": {"key": name, "value": value}, "append_action": "OVERWRITE_IF_EXISTS_OR_ADD"});
    pairs.iter().map(header).collect()
}
