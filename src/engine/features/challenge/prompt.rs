//! Puts a challenge to a client in the form that it can use: a page, a redirect, or JSON.

use std::sync::Arc;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};

use super::holder::{PASS_HEADER, PassHolder};
use super::sender::Sender;
use super::way_back;
use crate::base::{Action, Key, Random, Signer, Time};
use crate::decision::{GateHit, Language, Page, Reply, wants_page};
use crate::policy::{Challenge, ChallengeTask, RoutedRequest};

const PAGE: Page = Page {
    markup: include_str!("page.html"),
    script: concat!(include_str!("turns.js"), include_str!("page.js")),
};
/// The longest target that a client is sent back to. Escaping can triple it, and many servers refuse a request line
/// over 8 KiB.
const MAX_RETURN_BYTES: usize = 2048;
const HOW: &str = "Find a whole number N such that the SHA-256 of the text `PUZZLE.N` starts with `difficulty` zero \
                   bits. Send the request again with that text in the header named by `header`, from the same \
                   address and with the same User-Agent.";

/// What a challenge needs to know of a request, kept until its decision.
pub struct Prompt {
    pub holder: PassHolder,
    wants_page: bool,
    language: Language,
    /// A GET, which the browser can repeat with nothing lost.
    is_read: bool,
    sender: Sender,
    target: Vec<u8>,
}

impl Prompt {
    pub fn new(challenge: &Arc<Challenge>, routed: &RoutedRequest<'_>) -> Self {
        let request = routed.request;
        let returns = matches!(challenge.task, ChallengeTask::Page { .. })
            && request.target().len() <= MAX_RETURN_BYTES;
        Self {
            holder: PassHolder::new(challenge, routed),
            wants_page: wants_page(request),
            language: Language::of(request),
            is_read: request.is_read(),
            sender: Sender::of(request),
            target: if returns { request.target().to_vec() } else { Vec::new() },
        }
    }

    /// Turns the plain refusal for `hit` into the challenge, if it is one.
    pub fn complete(
        &self,
        hit: &GateHit,
        reply: &mut Reply,
        signer: &Signer,
        random: &mut Random,
        now: Time,
    ) {
        let challenge = &self.holder.challenge;
        // Remove a pass that is of no more use, so that its client counts as any other again.
        if hit.gate.counts_passes() {
            reply.headers.extend(self.holder.withdrawals().map(|cookie| ("set-cookie", cookie.into())));
        }
        if hit.gate.action != Action::Challenge {
            return;
        }
        let task = match &challenge.task {
            ChallengeTask::Page { url, .. } if self.is_read && self.sender == Sender::Own => {
                let link = link(url, &self.target);
                if self.wants_page {
                    reply.status = 303;
                    reply.headers.push(("location", link.into()));
                    return;
                }
                json!({"type": "page", "url": link})
            }
            // The origin's redirect would not repeat a form, and would make another site's link the site's own.
            ChallengeTask::Page { url, .. } if self.wants_page => {
                let path = url.split('?').next().unwrap_or_default();
                let way_back = format!("{path}?{}", way_back::QUERY);
                let mut task = json!({"type": "page", "url": link(url, way_back.as_bytes())});
                if self.sender == Sender::User {
                    task["direct_url"] = link(url, &self.target).into();
                }
                task
            }
            ChallengeTask::Page { url, .. } => json!({"type": "page", "url": url}),
            ChallengeTask::Work { difficulty } => json!({
                "type": "proof_of_work",
                "puzzle": self.holder.ticket(signer, random.key(), now),
                "difficulty": difficulty,
                "header": PASS_HEADER,
                "how": HOW,
            }),
        };
        if self.wants_page {
            return self.show_page(&task, hit, reply, random.key());
        }
        if let Ok(Value::Object(mut problem)) = serde_json::from_slice(&reply.body) {
            problem.insert("challenge".into(), task);
            reply.body = format!("{}\n", Value::Object(problem)).into_bytes();
        }
    }

    fn show_page(&self, task: &Value, hit: &GateHit, reply: &mut Reply, nonce: Key) {
        let fact = |name: &str| task[name].as_str().unwrap_or_default();
        let method = if self.is_read { "read" } else { "form" };
        let kind = [method, self.sender.name(), fact("type")].join(" ");
        let difficulty = self.holder.difficulty().to_string();
        let seconds = self.holder.seconds().to_string();
        let reason = format!("{} · {}", reply.reason, hit.gate.name);
        let values: [(&str, &str); 10] = [
            ("title", "…"),
            ("kind", &kind),
            ("puzzle", fact("puzzle")),
            ("difficulty", &difficulty),
            ("url", fact("url")),
            ("direct_url", fact("direct_url")),
            ("cookie", &self.holder.challenge.cookie),
            ("seconds", &seconds),
            ("message", hit.gate.message.as_deref().unwrap_or_default()),
            ("reason", &reason),
        ];
        PAGE.write(reply, self.language, &values, nonce);
    }
}

/// The site's own check at `url`, with `target` as its last parameter, `return`.
///
/// Browsers take `//host` and `/\host` for another site, so `target` keeps one leading slash.
fn link(url: &str, target: &[u8]) -> String {
    let start = target.iter().position(|byte| byte.is_ascii_graphic() && !b"/\\".contains(byte));
    let rest = percent_encode(&target[start.unwrap_or(target.len())..], NON_ALPHANUMERIC);
    format!("{url}{}return=%2F{rest}", if url.contains('?') { '&' } else { '?' })
}
