//! Puts a challenge to a client in the form that it can use: a page, a redirect, or JSON.

use std::sync::Arc;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};

use super::{Holder, PASS_HEADER};
use crate::cookie::Signer;
use crate::key::{Key, Random};
use crate::policy::{Action, Challenge, Task};
use crate::ruling::{Finding, Reply};
use crate::source::Reader;

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");
/// Escaping can triple it, and many servers refuse a request line over 8 KiB.
const MAX_RETURN_BYTES: usize = 2048;
const HOW: &str = "Find a whole number N such that the SHA-256 of the text `PUZZLE.N` starts with `difficulty` zero \
                   bits. Send the request again with that text in the header named by `header`, from the same \
                   address and with the same User-Agent.";

/// What a challenge needs to know of a request, kept until its ruling.
pub struct Prompt {
    pub holder: Holder,
    wants_page: bool,
    in_chinese: bool,
    /// A GET, which the browser can repeat with nothing lost.
    is_safe: bool,
    target: Vec<u8>,
}

impl Prompt {
    pub fn new(challenge: &Arc<Challenge>, reader: &Reader<'_>) -> Self {
        let (request, headers) = (reader.request, &reader.request.headers);
        let starts =
            |name, with: &[u8]| headers.get(name).is_some_and(|it| it.to_ascii_lowercase().starts_with(with));
        let returns =
            matches!(challenge.task, Task::Page { .. }) && request.target().len() <= MAX_RETURN_BYTES;
        Self {
            holder: Holder::new(challenge, reader),
            wants_page: starts("accept", b"text/html"),
            in_chinese: starts("accept-language", b"zh"),
            is_safe: matches!(request.method(), b"GET" | b"HEAD"),
            target: if returns { request.target().to_vec() } else { Vec::new() },
        }
    }

    /// Turns the plain refusal for `finding` into the challenge, if it is one.
    pub fn complete(
        &self,
        finding: &Finding,
        reply: &mut Reply,
        signer: &Signer,
        random: &mut Random,
        now_ms: u64,
    ) {
        let challenge = &self.holder.challenge;
        // With a pass that is of no more use gone, its client counts as any other again.
        if challenge.owns(&finding.gate) {
            reply
                .headers
                .push(("set-cookie", format!("{}={}", challenge.cookie, self.holder.attributes(0)).into()));
        }
        if finding.gate.action != Action::Challenge {
            return;
        }
        let task = match &challenge.task {
            Task::Page { url, .. } if self.wants_page && self.is_safe => {
                reply.status = 303;
                return reply.headers.push(("location", self.link(url).into()));
            }
            Task::Page { url, .. } if self.is_safe => json!({"type": "page", "url": self.link(url)}),
            // Coming back by GET would not repeat this request.
            Task::Page { url, .. } => json!({"type": "page", "url": url}),
            Task::Work { difficulty } => json!({
                "type": "proof_of_work",
                "puzzle": self.holder.ticket(signer, random.key(), now_ms),
                "difficulty": difficulty,
                "header": PASS_HEADER,
                "how": HOW,
            }),
        };
        if self.wants_page {
            return self.show_page(&task, finding, reply, random.key());
        }
        if let Ok(Value::Object(mut problem)) = serde_json::from_slice(&reply.body) {
            problem.insert("challenge".into(), task);
            reply.body = format!("{}\n", Value::Object(problem)).into_bytes();
        }
    }

    /// Browsers take `//host` and `/\host` for another site, so the way back has one slash.
    fn link(&self, url: &str) -> String {
        let start = self.target.iter().position(|byte| byte.is_ascii_graphic() && !b"/\\".contains(byte));
        let rest = percent_encode(&self.target[start.unwrap_or(self.target.len())..], NON_ALPHANUMERIC);
        format!("{url}{}return=%2F{rest}", if url.contains('?') { '&' } else { '?' })
    }

    fn show_page(&self, task: &Value, finding: &Finding, reply: &mut Reply, nonce: Key) {
        let (holder, nonce) = (&self.holder, nonce.to_string());
        let escaped = |text: &str| html_escape::encode_quoted_attribute(text).into_owned();
        let fact = |name: &str| escaped(task[name].as_str().unwrap_or_default());
        // The template's odd pieces are names, so no value is ever read as a template.
        let fill = |(index, piece): (usize, &str)| match piece {
            _ if index % 2 == 0 => piece.to_owned(),
            "lang" => if self.in_chinese { "zh" } else { "en" }.to_owned(),
            "nonce" => nonce.clone(),
            "style" => STYLE.to_owned(),
            "script" => SCRIPT.to_owned(),
            "kind" => [if self.is_safe { "read " } else { "form " }, &fact("type")].concat(),
            "difficulty" => holder.difficulty().to_string(),
            "cookie" => escaped(&holder.challenge.cookie),
            "attributes" => holder.attributes(holder.challenge.lasts_ms),
            "message" => escaped(finding.gate.message.as_deref().unwrap_or_default()),
            "reason" => format!("{} · {}", reply.reason, finding.gate.name),
            name => fact(name),
        };
        reply.body = PAGE.split("@@").enumerate().map(fill).collect::<String>().into_bytes();
        reply.headers.retain(|(name, _)| *name != "content-type");
        let allowed = format!(
            "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:"
        );
        reply.headers.push(("content-type", "text/html; charset=utf-8".into()));
        reply.headers.push(("content-security-policy", allowed.into()));
    }
}
