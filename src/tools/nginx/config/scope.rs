//! What is in force inside a block, after inheritance.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Directive;
use crate::nginx::guards;

/// The inherited directives. A block that has its own of one name inherits none of that name. `deny` counts
/// as `allow`.
const INHERITED: [&str; 23] = [
    "limit_req",
    "limit_req_status",
    "limit_req_dry_run",
    "limit_conn",
    "limit_conn_status",
    "limit_conn_dry_run",
    "allow",
    "satisfy",
    "set_real_ip_from",
    "real_ip_header",
    "real_ip_recursive",
    "error_page",
    "index",
    "internal",
    "listen",
    "server_name",
    "ssl_reject_handshake",
    "ssl_certificate",
    "ssl_certificate_key",
    "root",
    "proxy_cache",
    "proxy_ssl_trusted_certificate",
    "sub_filter",
];
/// Other access checks, which are inherited too. Each can admit a client whom `deny` refuses.
const CHECKS: [&str; 8] = [
    "auth_basic",
    "auth_request",
    "auth_jwt",
    "auth_oidc",
    "js_access",
    "access_by_lua",
    "access_by_lua_block",
    "access_by_lua_file",
];
const MATCHES_EVERY_PATH: [&str; 9] =
    ["^", ".*", "(.*)", "^.*$", "^(.*)", "^(.*)$", "^/", "^/(.*)", "^/(.*)$"];

#[derive(Clone)]
pub struct Scope<'a> {
    pub block: &'a Directive,
    settings: BTreeMap<&'static str, Rc<[&'a Directive]>>,
    /// The nearest directive of a module that the importer does not know.
    unknown: Option<&'a Directive>,
    /// The server's script, then the location's own. Those of the enclosing locations never run.
    scripts: Vec<Rc<Script<'a>>>,
    /// In a location, the scope of its server.
    server: Option<Rc<Scope<'a>>>,
}

/// What a block's rewrite directives do, before any limit or access rule is met.
struct Script<'a> {
    /// The last `set` of each variable, or the `if` that holds it.
    assignments: BTreeMap<String, &'a Directive>,
    /// The `return` or redirect that ends the script for every request that gets that far.
    answer: Option<&'a Directive>,
    /// Whether an earlier line may redirect or serve some requests.
    has_exceptions: bool,
    named_locations: BTreeMap<&'a str, &'a Directive>,
}

impl<'a> Scope<'a> {
    pub fn new(http: &'a Directive) -> Self {
        Self { block: http, settings: BTreeMap::new(), unknown: None, scripts: Vec::new(), server: None }
            .enter(http)
    }

    pub fn enter(&self, block: &'a Directive) -> Self {
        let mut inner = Self { block, ..self.clone() };
        for name in INHERITED.into_iter().chain(CHECKS) {
            let is_named = |it: &&Directive| it.name == name || (name == "allow" && it.name == "deny");
            let own: Rc<[_]> = block.block.iter().filter(is_named).collect();
            if !own.is_empty() {
                inner.settings.insert(name, own);
            }
        }
        inner.unknown = block.block.iter().find(|it| guards::is_unknown(it)).or(self.unknown);
        if block.name == "location" && self.server.is_none() {
            inner.server = Some(Rc::new(self.clone()));
        }
        inner.scripts.truncate(usize::from(block.name == "location"));
        inner.scripts.push(Rc::new(Script::of(block)));
        inner
    }

    pub fn all(&self, name: &str) -> &[&'a Directive] {
        self.settings.get(name).map_or(&[], |directives| directives)
    }

    pub fn value(&self, name: &str) -> Option<&'a str> {
        self.all(name).first().map(|directive| directive.arg(0))
    }

    /// A directive besides `allow` and `deny` that may decide on access.
    pub fn other_check(&self) -> Option<&'a Directive> {
        let mut checks = CHECKS.iter().filter_map(|name| self.all(name).first().copied());
        checks.find(|check| check.arg(0) != "off").or(self.unknown)
    }

    pub fn error_page(&self, status: u16) -> Option<&'a Directive> {
        self.all("error_page").iter().copied().find(|page| page.has(&status.to_string()))
    }

    /// The directive that last sets `variable` here. The name is in lower case, with no `$`.
    pub fn assignment(&self, variable: &str) -> Option<&'a Directive> {
        self.scripts.iter().rev().find_map(|script| script.assignments.get(variable).copied())
    }

    /// The `return` or the redirect that answers every request here.
    pub fn answer(&self) -> Option<&'a Directive> {
        self.scripts.iter().find_map(|script| script.answer)
    }

    /// What refuses every request that a client sends here: `internal`, a `return`, or a failed handshake.
    pub fn refuser(&self) -> Option<&'a Directive> {
        let first = self.scripts.first()?;
        if self.rejects_handshakes() {
            return self.all("ssl_reject_handshake").first().copied();
        }
        // The server's script runs before a location is chosen, and the location's after `internal` is checked.
        if first.answer.is_none()
            && let Some(internal) = self.all("internal").first()
        {
            return Some(internal);
        }
        let script = self.scripts.iter().find(|script| script.answer.is_some())?;
        if script.has_exceptions {
            return None;
        }
        script.answer.filter(|answer| answer.is_refusal())
    }

    /// Whether the server has only TLS, and ends every handshake.
    pub fn rejects_handshakes(&self) -> bool {
        self.value("ssl_reject_handshake") == Some("on")
            && !self.all("listen").is_empty()
            && self.all("listen").iter().all(|listen| listen.has("ssl") || listen.has("quic"))
    }

    /// The scope of the server's location `@name`.
    pub fn named(&self, name: &str) -> Option<Self> {
        let server = self.server.as_deref().unwrap_or(self);
        Some(server.enter(self.scripts.first()?.named_locations.get(name)?))
    }

    /// As [`Self::answer`], for the server's location `@name`.
    pub fn answer_of(&self, name: &str) -> Option<&'a Directive> {
        Script::of(self.scripts.first()?.named_locations.get(name)?).answer
    }
}

impl<'a> Script<'a> {
    fn of(block: &'a Directive) -> Self {
        let named = block.all("location").map(|it| (it.arg(0), it)).filter(|(name, _)| name.starts_with('@'));
        let mut script = Self {
            assignments: BTreeMap::new(),
            answer: None,
            has_exceptions: false,
            named_locations: named.collect(),
        };
        let mut may_have_stopped = false;
        for directive in &block.block {
            for step in directive.steps() {
                if step.name == "set" || step.name.starts_with("set_by_lua") {
                    script.assignments.insert(step.arg(0).trim_start_matches('$').to_lowercase(), directive);
                }
                may_have_stopped |= step.name == "break"
                    || (step.name == "rewrite" && ["break", "last"].contains(&step.arg(2)));
            }
            let redirects_all = directive.is_redirect() && MATCHES_EVERY_PATH.contains(&directive.arg(0));
            if !may_have_stopped && (directive.name == "return" || redirects_all) {
                script.answer = Some(directive);
                break;
            }
            script.has_exceptions |= directive.steps().iter().any(|it| it.is_answer() && !it.is_refusal());
        }
        script
    }
}
