//! The policy's sources, and those that stand for nginx's own variables.

use serde_json::{Value, json};

/// Variables that hold a client's or a proxy's address. No source gives the same text.
const ADDRESS_VARIABLES: [&str; 4] =
    ["http_x_forwarded_for", "proxy_add_x_forwarded_for", "realip_remote_addr", "proxy_protocol_addr"];
/// The headers that Envoy or nilgate sets or removes before the policy reads them.
const CHANGED_HEADERS: [&str; 9] = [
    "x-forwarded-proto",
    "x-forwarded-client-cert",
    "x-request-id",
    "connection",
    "proxy-connection",
    "keep-alive",
    "transfer-encoding",
    "te",
    "expect",
];
const CHANGED_PREFIXES: [&str; 2] = ["x-envoy-", "x-nilgate-"];

/// A source of the policy, as a list of choices. The first that a request has is used.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Source(pub Vec<Value>);

impl Source {
    pub fn named(name: &str) -> Self {
        Self(vec![json!(name)])
    }

    /// The source for one of nginx's own variables, or why there is none.
    pub fn of_variable(name: &str) -> Result<Self, String> {
        let lower = name.to_lowercase();
        let after =
            |kind: &str| name.strip_prefix(kind).filter(|it| !it.is_empty() && !it.contains([' ', ',']));
        let source = match &*lower {
            "remote_addr" | "binary_remote_addr" => json!("ip"),
            "host" | "http_host" => json!("host"),
            "request_method" => json!("method"),
            "uri" | "document_uri" => json!({"from": "path", "strict": true}),
            // Envoy keeps the path and the query, as they were sent, in this header.
            "request_uri" => json!("header::path"),
            "query_string" | "args" => json!("query_string"),
            variable if ADDRESS_VARIABLES.contains(&variable) => {
                return Err(format!(
                    "Envoy adds to X-Forwarded-For and finds the client in it, so use `ip` in place of ${name}"
                ));
            }
            _ if let Some(header) = after("http_") => of_header(header)?,
            _ if let Some(cookie) = after("cookie_") => {
                json!({"from": format!("cookie:{cookie}"), "ignore_case": true})
            }
            _ if let Some(parameter) = after("arg_") => json!(format!("query:{parameter}")),
            _ if let Some(claim) = after("jwt_claim_") => json!(format!("jwt:{claim}")),
            _ => return Err(format!("a policy has no source for ${name}")),
        };
        Ok(Self(vec![source]))
    }

    pub fn is(&self, name: &str) -> bool {
        self.0 == [name]
    }

    pub fn can_be_missing(&self) -> bool {
        self.0.iter().all(can_be_missing)
    }

    #[must_use]
    pub fn or(mut self, other: &Self) -> Self {
        for choice in &other.0 {
            if !self.0.contains(choice) {
                self.0.push(choice.clone());
            }
        }
        self
    }

    pub fn json(&self) -> Value {
        if let [only] = &*self.0 { only.clone() } else { json!({"first": self.0}) }
    }

    pub fn lowercase_json(&self) -> Value {
        let mut source = self.json();
        if source.is_string() {
            source = json!({"from": source});
        }
        source["as"] = json!("lowercase");
        source
    }
}

fn of_header(variable: &str) -> Result<Value, String> {
    let name = variable.to_lowercase().replace('_', "-");
    if CHANGED_HEADERS.contains(&&*name) || CHANGED_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
        return Err(format!("Envoy sets or removes the header {name} before a policy reads it"));
    }
    Ok(json!(format!("header:{name}")))
}

fn can_be_missing(choice: &Value) -> bool {
    match choice["join"].as_array() {
        Some(parts) => parts.iter().all(can_be_missing),
        None => choice
            .get("from")
            .unwrap_or(choice)
            .as_str()
            .is_some_and(|name| name.contains(':') || name == "query_string"),
    }
}
