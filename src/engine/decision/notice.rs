//! Puts a refusal into words: a page for a person, or the site's own page or JSON.

use std::borrow::Cow;

use super::page::{HTML_TYPE, Language, Page, wants_page};
use super::status::title_and_grpc_status;
use super::{Decision, GateHit, Reply, wording};
use crate::base::{Action, Random, Request, Time, timestamp};
use crate::policy::{Policy, Route, Template, Variable};

const PAGE: Page = Page { markup: include_str!("notice.html"), script: include_str!("notice.js") };
/// A shorter wait is told only in seconds.
const SHORTEST_CLOCK_WAIT_S: u64 = 60;

/// Who will read a request's refusal.
#[derive(Clone, Copy)]
pub enum Audience {
    Browser(Language),
    Program,
    Grpc,
}

/// A refusal, and all that may be said of it.
pub struct Notice<'a> {
    pub policy: &'a Policy,
    pub route: Option<&'a Route>,
    pub hit: &'a GateHit,
    pub audience: Audience,
    pub now: Time,
}

impl Audience {
    pub fn of(request: &Request<'_>) -> Self {
        if request.is_grpc() {
            Self::Grpc
        } else if wants_page(request) {
            Self::Browser(Language::of(request))
        } else {
            Self::Program
        }
    }
}

impl Notice<'_> {
    /// Gives the reply its body. A reference in the body goes into the log's line too.
    pub fn write(&self, decision: &mut Decision, random: &mut Random) {
        let Some(reply) = &mut decision.reply else { return };
        // A challenge's body holds its task.
        if self.hit.gate.action == Action::Challenge {
            return;
        }
        let levels = || self.route.map(|route| &route.refusal).into_iter().chain([&self.policy.refusal]);
        let own_page = levels().find_map(|bodies| bodies.page.as_ref());
        let own_json = levels().find_map(|bodies| bodies.json.as_ref());
        let mut new_reference = || format!("{:08X}", random.key().short());
        let reference;
        match (self.audience, own_page, own_json) {
            // Envoy makes the body the call's message.
            (Audience::Grpc, ..) => return reply.body = self.hit.detail().into(),
            (Audience::Browser(language), None, _) => {
                reference = new_reference();
                self.write_page(reply, language, &reference, random);
            }
            (Audience::Browser(_), Some(Some(page)), _) => {
                reference = new_reference();
                reply.set_body(HTML_TYPE, self.fill(page, reply, &reference, in_html));
            }
            (.., Some(json)) => {
                reference = new_reference();
                reply.set_body("application/json", self.fill(json, reply, &reference, in_json));
            }
            (.., None) => return,
        }
        if let Some(note) = &mut decision.note {
            note.extend([" reference=", &reference]);
        }
    }

    fn write_page(&self, reply: &mut Reply, language: Language, reference: &str, random: &mut Random) {
        let words = wording::of(self.hit.problem.reason, reply.status);
        let wait = reply.retry_after();
        let when = wait.map(|seconds| wording::wait(seconds, language));
        let until = self.until(wait.filter(|seconds| *seconds >= SHORTEST_CLOCK_WAIT_S));
        let clock = if until.is_empty() {
            String::new()
        } else {
            format!("({} UTC)", until.replace('T', " ").replace('Z', ""))
        };
        let cause = format!("{} · {} · {}", reply.status, reply.reason, self.hit.gate.name);
        let values = [
            ("title", language.pick(words.title)),
            ("why", language.pick(words.why)),
            ("message", self.hit.gate.message.as_deref().unwrap_or_default()),
            ("when", when.as_deref().unwrap_or(language.pick(words.advice))),
            ("until", &until),
            ("clock", &clock),
            ("help", language.pick(wording::HELP)),
            ("reference", reference),
            ("cause", &cause),
        ];
        PAGE.write(reply, language, &values, random.key());
    }

    fn fill(
        &self,
        template: &Template,
        reply: &Reply,
        reference: &str,
        escape: fn(&str) -> String,
    ) -> String {
        let wait = reply.retry_after();
        let mut body = String::new();
        for (text, variable) in &template.pieces {
            let value: Cow<'_, str> = match variable {
                Variable::Status | Variable::StatusNumber => reply.status.to_string().into(),
                Variable::Title => title_and_grpc_status(reply.status).0.into(),
                Variable::Detail => self.hit.detail().into(),
                Variable::Reason => reply.reason.into(),
                Variable::Gate => (*self.hit.gate.name).into(),
                Variable::RetryAfter => wait.map_or("".into(), |it| it.to_string().into()),
                Variable::RetryAfterNumber => wait.map_or("null".into(), |it| it.to_string().into()),
                Variable::Until => self.until(wait).into(),
                Variable::Reference => reference.into(),
                Variable::Language => match self.audience {
                    Audience::Browser(language) => language.code().into(),
                    _ => Language::English.code().into(),
                },
            };
            body.extend([text.as_str(), &escape(&value)]);
        }
        body + &template.end
    }

    fn until(&self, wait: Option<u64>) -> String {
        wait.map(|seconds| timestamp(self.now.ms().saturating_add(seconds.saturating_mul(1000))))
            .unwrap_or_default()
    }
}

fn in_html(text: &str) -> String {
    html_escape::encode_quoted_attribute(text).into_owned()
}

fn in_json(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}
