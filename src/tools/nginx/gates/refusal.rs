//! How a gate answers: its status, after `error_page`, and whether it is a dry run.

use serde_json::{Value, json};

use super::{Directive, Report, Scope};

/// The status with which nginx closes the connection and sends nothing.
const NO_RESPONSE: u16 = 444;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Refusal {
    status: u16,
    is_dry_run: bool,
}

impl Refusal {
    /// The refusal of a limit. `name` is `limit_req` or `limit_conn`.
    pub fn of_limit(name: &str, scope: &Scope<'_>, report: &Report) -> Self {
        let status = scope.all(&format!("{name}_status")).first().and_then(|directive| {
            let status = error_status(directive.arg(0));
            if status.is_none() {
                report.gap(directive, "This is no status from 400 to 599, so 503 is used. Set `status`.");
            }
            status
        });
        let is_dry_run =
            scope.value(&format!("{name}_dry_run")).is_some_and(|it| it.eq_ignore_ascii_case("on"));
        Self { is_dry_run, ..Self::with_status(status.unwrap_or(503), scope, report) }
    }

    /// The refusal of a directive from [`Scope::refuser`]. `None` if an error page may serve the request instead.
    pub fn of_refuser(refuser: &Directive, scope: &Scope<'_>) -> Option<Self> {
        let mut status = match &*refuser.name {
            "internal" => 404,
            "return" => error_status(refuser.arg(0))?,
            _ => NO_RESPONSE,
        };
        // A `return` with a text of its own shows no page.
        if let Some(page) = scope.error_page(status)
            && status != NO_RESPONSE
            && refuser.arg(1).is_empty()
        {
            status = status_of_page(page, status, scope)?;
        }
        Some(Self { status, is_dry_run: false })
    }

    pub fn with_status(status: u16, scope: &Scope<'_>, report: &Report) -> Self {
        let Some(page) = scope.error_page(status) else {
            return Self { status, is_dry_run: false };
        };
        let new_status = status_of_page(page, status, scope);
        if new_status.is_none() {
            let advice = "Set the gate's `status` and `message` to what the page answers.";
            report.gap(page, format!("nilgate refuses with {status} and a JSON body of its own. {advice}"));
        } else {
            report
                .note(page, "nilgate refuses with a JSON body of its own. A gate's `message` sets its text.");
        }
        Self { status: new_status.unwrap_or(status), is_dry_run: false }
    }

    /// Writes the refusal's fields into `gate`. `usual` is the gate's default status.
    pub fn write(self, gate: &mut Value, usual: u16) {
        match self.status {
            NO_RESPONSE => gate["action"] = json!("drop"),
            status if status != usual => gate["status"] = json!(status),
            _ => {}
        }
        if self.is_dry_run {
            gate["mode"] = json!("shadow");
        }
    }
}

/// What the client gets when `page` is shown for `status`. `None` if that may be no error.
fn status_of_page(page: &Directive, status: u16, scope: &Scope<'_>) -> Option<u16> {
    match page.args.iter().find_map(|arg| arg.strip_prefix('=')) {
        _ if page.last_arg().contains("://") => None,
        // A bare `=` leaves the status to the page.
        Some("") => error_status(scope.answer_of(page.last_arg())?.arg(0)),
        Some(replacement) => error_status(replacement),
        None => Some(status),
    }
}

fn error_status(text: &str) -> Option<u16> {
    text.parse().ok().filter(|status| (400..600).contains(status))
}
