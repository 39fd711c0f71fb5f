//! What is in force inside a block, after inheritance.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Directive;

/// A block that has any directive of one of these names inherits none of that name. `deny` counts as `allow`.
const INHERITED: [&str; 19] = [
    "limit_req",
    "limit_req_status",
    "limit_req_dry_run",
    "limit_conn",
    "limit_conn_status",
    "limit_conn_dry_run",
    "allow",
    "satisfy",
    "auth_basic",
    "auth_request",
    "auth_jwt",
    "access_by_lua",
    "access_by_lua_block",
    "access_by_lua_file",
    "error_page",
    "index",
    "internal",
    "server_name",
    "ssl_reject_handshake",
];
const MATCHES_EVERY_PATH: [&str; 9] =
    ["^", ".*", "(.*)", "^.*$", "^(.*)", "^(.*)$", "^/", "^/(.*)", "^/(.*)$"];

#[derive(Clone)]
pub struct Scope<'a> {
    pub block: &'a Directive,
    settings: BTreeMap<&'static str, Rc<[&'a Directive]>>,
    /// The server's, then the location's own. Those of the locations around it never run.
    scripts: Vec<Rc<Script<'a>>>,
}

/// What a block's rewrite directives do, before any limit or access rule is met.
struct Script<'a> {
    /// The last `set` of each variable, or the `if` that holds it.
    assignments: BTreeMap<String, &'a Directive>,
    answer: Option<&'a Directive>,
    named_locations: BTreeMap<&'a str, &'a Directive>,
}

impl<'a> Scope<'a> {
    pub fn new(http: &'a Directive) -> Self {
        Self { block: http, settings: BTreeMap::new(), scripts: Vec::new() }.enter(http)
    }

    pub fn enter(&self, block: &'a Directive) -> Self {
        let mut inner = Self { block, ..self.clone() };
        for name in INHERITED {
            let is_named = |it: &&Directive| it.name == name || (name == "allow" && it.name == "deny");
            let own: Rc<[_]> = block.block.iter().filter(is_named).collect();
            if !own.is_empty() {
                inner.settings.insert(name, own);
            }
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

    /// `variable` is in lower case, with no `$`.
    pub fn assignment(&self, variable: &str) -> Option<&'a Directive> {
        self.scripts.iter().rev().find_map(|script| script.assignments.get(variable).copied())
    }

    /// The `return` or the redirect that answers every request here.
    pub fn answer(&self) -> Option<&'a Directive> {
        self.scripts.iter().find_map(|script| script.answer)
    }

    /// The same for the server's location `@name`.
    pub fn answer_of(&self, name: &str) -> Option<&'a Directive> {
        Script::of(self.scripts.first()?.named_locations.get(name)?).answer
    }
}

impl<'a> Script<'a> {
    fn of(block: &'a Directive) -> Self {
        let named = block.all("location").map(|it| (it.arg(0), it)).filter(|(name, _)| name.starts_with('@'));
        let mut script =
            Self { assignments: BTreeMap::new(), answer: None, named_locations: named.collect() };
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
        }
        script
    }
}
