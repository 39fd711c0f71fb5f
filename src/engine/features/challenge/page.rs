//! The HTML that a challenge shows to a browser.

use crate::base::{Key, Request};
use crate::decision::Reply;

const HEAD: &str = include_str!("head.html");
const STYLE: &str = include_str!("page.css");
const TURNS: &str = include_str!("turns.js");

pub const CHALLENGE: Page = Page { markup: include_str!("page.html"), script: include_str!("page.js") };
pub const WAY_BACK: Page =
    Page { markup: include_str!("way_back.html"), script: include_str!("way_back.js") };

pub struct Page {
    /// A template, in which `@@name@@` stands for a value.
    markup: &'static str,
    script: &'static str,
}

impl Page {
    /// Makes this page the body of `reply`. The `values` are escaped here.
    pub fn write(&self, reply: &mut Reply, language: &str, values: &[(&str, &str)], nonce: Key) {
        let nonce = nonce.to_string();
        let mut html = String::new();
        // The template's odd pieces are names, so no value is ever read as a template.
        for (index, piece) in [HEAD, self.markup].concat().split("@@").enumerate() {
            if index % 2 == 0 {
                html.push_str(piece);
                continue;
            }
            match piece {
                "lang" => html.push_str(language),
                "nonce" => html.push_str(&nonce),
                "style" => html.push_str(STYLE),
                "script" => html.extend([TURNS, self.script]),
                _ => {
                    let value = values.iter().find(|(name, _)| *name == piece).map_or("", |(_, value)| value);
                    html_escape::encode_quoted_attribute_to_string(value, &mut html);
                }
            }
        }
        reply.body = html.into_bytes();
        reply.headers.retain(|(name, _)| *name != "content-type");
        let allowed = format!(
            "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:"
        );
        reply.headers.push(("content-type", "text/html; charset=utf-8".into()));
        reply.headers.push(("content-security-policy", allowed.into()));
    }
}

/// Which of the pages' two languages to show.
pub fn language(request: &Request<'_>) -> &'static str {
    match request.headers.get("accept-language").and_then(|wanted| wanted.get(..2)) {
        Some(start) if start.eq_ignore_ascii_case(b"zh") => "zh",
        _ => "en",
    }
}
