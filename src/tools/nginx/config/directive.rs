//! One directive, and the block that it opens.

use std::fmt;
use std::rc::Rc;

/// The most characters of a directive that a message quotes.
const QUOTED: usize = 100;

#[derive(Default)]
pub struct Directive {
    /// A number that counts up in nginx's reading order. A file that is included twice gets new numbers.
    pub id: usize,
    pub file: Rc<str>,
    pub line: usize,
    pub name: String,
    pub args: Vec<String>,
    pub block: Vec<Directive>,
    /// What the user wrote, if that is not nginx's own syntax.
    pub written: Option<String>,
}

impl Directive {
    /// The argument at `index`, or an empty string if there is none.
    pub fn arg(&self, index: usize) -> &str {
        self.args.get(index).map_or("", String::as_str)
    }

    pub fn last_arg(&self) -> &str {
        self.args.last().map_or("", String::as_str)
    }

    pub fn has(&self, flag: &str) -> bool {
        self.args.iter().any(|arg| arg == flag)
    }

    /// The value of `name=value`.
    pub fn option(&self, name: &str) -> Option<&str> {
        self.args.iter().rev().find_map(|arg| arg.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn all<'a>(&'a self, name: &'static str) -> impl Iterator<Item = &'a Self> {
        self.block.iter().filter(move |it| it.name == name)
    }

    /// This directive and all those inside it, in order. The lines of tables are left out.
    pub fn tree(&self) -> impl Iterator<Item = &Self> {
        let mut waiting = vec![self];
        std::iter::from_fn(move || {
            let next = waiting.pop()?;
            if !next.is_table() {
                waiting.extend(next.block.iter().rev());
            }
            Some(next)
        })
    }

    /// Whether its block holds data, and not directives.
    pub fn is_table(&self) -> bool {
        ["map", "geo", "types", "split_clients"].contains(&&*self.name)
    }

    /// Whether it is a `rewrite` that sends the client elsewhere.
    pub fn is_redirect(&self) -> bool {
        self.name == "rewrite"
            && (["redirect", "permanent"].contains(&self.arg(2))
                || ["http://", "https://", "$scheme"].iter().any(|start| self.arg(1).starts_with(start)))
    }

    /// Whether it is a `return` with an error status.
    pub fn is_refusal(&self) -> bool {
        self.name == "return" && self.arg(0).parse().is_ok_and(|status: u16| status >= 400)
    }

    /// Whether it is a `return`, or a `rewrite` that redirects.
    pub fn is_answer(&self) -> bool {
        self.name == "return" || self.is_redirect()
    }

    /// Where a `return` or a `rewrite` redirects to.
    pub fn redirect_target(&self) -> Option<&str> {
        if self.is_redirect() {
            return Some(self.arg(1));
        }
        let redirects = self.arg(0).parse().map_or(true, |status: u16| (300..400).contains(&status));
        if self.name == "return" && redirects { Some(self.last_arg()) } else { None }
    }

    /// Whether it is `proxy_pass`, `fastcgi_pass` or the like.
    pub fn is_pass(&self) -> bool {
        self.name.ends_with("_pass")
    }

    pub fn is_gate(&self) -> bool {
        ["limit_req", "limit_conn", "allow", "deny"].contains(&&*self.name)
    }

    /// The directives inside an `if`. For any other directive, just itself.
    pub fn steps(&self) -> &[Self] {
        if self.name == "if" { &self.block } else { std::slice::from_ref(self) }
    }

    pub fn place(&self) -> String {
        format!("{}:{}", self.file, self.line)
    }
}

impl fmt::Display for Directive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (start, args) =
            self.written.as_ref().map_or((&self.name, &self.args[..]), |written| (written, &[]));
        let mut letters = start.chars().chain(args.iter().flat_map(|arg| " ".chars().chain(arg.chars())));
        let text: String =
            letters.by_ref().take(QUOTED).map(|it| if it.is_control() { ' ' } else { it }).collect();
        write!(f, "{text}{}", if letters.next().is_some() { "…" } else { "" })
    }
}
