//! The policy's sources, and those that stand for nginx's own variables.

use serde_json::{Value, json};

/// The first of these that a request has.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Source(pub Vec<Value>);

impl Source {
    pub fn named(name: &str) -> Self {
        Self(vec![json!(name)])
    }

    pub fn of_variable(name: &str) -> Option<Self> {
        let after =
            |kind: &str| name.strip_prefix(kind).filter(|it| !it.is_empty() && !it.contains([' ', ',']));
        let source = match &*name.to_lowercase() {
            "remote_addr" | "binary_remote_addr" => json!("ip"),
            "host" | "http_host" => json!("host"),
            "request_method" => json!("method"),
            "uri" | "document_uri" => json!({"from": "path", "strict": true}),
            // Envoy keeps the path and the query, as they were sent, in this header.
            "request_uri" => json!("header::path"),
            lower if lower.starts_with("http_x_nilgate_") => return None,
            _ => (after("http_").map(|header| format!("header:{}", header.to_lowercase().replace('_', "-"))))
                .or_else(|| after("cookie_").map(|cookie| format!("cookie:{cookie}")))
                .or_else(|| after("arg_").map(|parameter| format!("query:{parameter}")))
                .or_else(|| after("jwt_claim_").map(|claim| format!("jwt:{claim}")))?
                .into(),
        };
        Some(Self(vec![source]))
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

fn can_be_missing(choice: &Value) -> bool {
    match choice["join"].as_array() {
        Some(parts) => parts.iter().all(can_be_missing),
        None => choice.as_str().is_some_and(|name| name.contains(':')),
    }
}
