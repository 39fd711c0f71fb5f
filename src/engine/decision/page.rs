//! The HTML that nilgate shows to a browser.

use super::Reply;
use crate::base::{Key, Request};

const HEAD: &str = include_str!("head.html");
const STYLE: &str = include_str!("page.css");
pub const HTML_TYPE: &str = "text/html; charset=utf-8";
const HTML: &[u8] = b"text/html";

pub struct Page {
    /// A template, in which `@@name@@` stands for a value.
    pub markup: &'static str,
    pub script: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    English,
    Chinese,
}

impl Page {
    /// Makes this page the body of `reply`. The `values` are escaped here.
    pub fn write(&self, reply: &mut Reply, language: Language, values: &[(&str, &str)], nonce: Key) {
        let nonce = nonce.to_string();
        let mut html = String::new();
        // The template's odd pieces are names, so no value is ever read as a template.
        for (index, piece) in [HEAD, self.markup].concat().split("@@").enumerate() {
            if index % 2 == 0 {
                html.push_str(piece);
                continue;
            }
            match piece {
                "lang" => html.push_str(language.code()),
                "nonce" => html.push_str(&nonce),
                "style" => html.push_str(STYLE),
                "script" => html.push_str(self.script),
                _ => {
                    let value = values.iter().find(|(name, _)| *name == piece).map_or("", |(_, value)| value);
                    html_escape::encode_quoted_attribute_to_string(value, &mut html);
                }
            }
        }
        reply.set_body(HTML_TYPE, html);
        let allowed = format!(
            "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:"
        );

        reply.headers.push(("content-security-policy", allowed.into()));
    }
}

impl Language {
    pub fn of(request: &Request<'_>) -> Self {
        match request.headers.get("accept-language").and_then(|wanted| wanted.get(..2)) {
            Some(start) if start.eq_ignore_ascii_case(b"zh") => Self::Chinese,
            _ => Self::English,
        }
    }

    pub fn code(self) -> &'static str {
        self.pick(["en", "zh"])
    }

    pub fn pick<T>(self, [english, chinese]: [T; 2]) -> T {
        match self {
            Self::English => english,
            Self::Chinese => chinese,
        }
    }
}

/// Whether a person will see the answer: a browser asks for HTML first only when it navigates.
pub fn wants_page(request: &Request<'_>) -> bool {
    let first_accepted = request.headers.get("accept").and_then(|accept| accept.get(..HTML.len()));
    first_accepted.is_some_and(|kind| kind.eq_ignore_ascii_case(HTML))
}
