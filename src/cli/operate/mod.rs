//! `nilgate ban`, `unban`, `reset` and `inspect`. They make keys from the policy, as the filter does.

mod client;

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Error, bail};
use nilgate_engine::base::Span;
use nilgate_engine::protocol::{ACT_PATH, LOOKUP_PATH};
use nilgate_limiter::operator::{ActionPlan, CustomerQuery, Inspection, Observation, OperatorAction};
use serde_json::json;

pub use self::client::ADMIN_TOKEN_VARIABLE;
use self::client::Client;
use super::envoy::Endpoint;
use super::policy_file::PolicyFile;
use super::span;
use nilgate_limiter::now_ms;

#[derive(clap::Args)]
#[command(after_help = "NILGATE_ADMIN_TOKEN must hold the limiter's admin token.")]
pub struct Target {
    /// An address, an account or a phone number; up to three of one customer's
    #[arg(required = true, value_name = "WHO")]
    names: Vec<String>,
    /// The policy that the Envoys run
    #[arg(long, value_name = "FILE", env = "NILGATE_POLICY")]
    policy: PathBuf,
    /// Any one limiter
    #[arg(long, value_name = "HOST:PORT", env = "NILGATE_LIMITER", default_value = "127.0.0.1:8470")]
    limiter: Endpoint,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Change {
    #[command(flatten)]
    target: Target,
    /// For the audit log and for `inspect`; the client never sees it
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    reason: String,
}

#[derive(clap::Args)]
pub struct BanArguments {
    #[command(flatten)]
    change: Change,
    /// How long it lasts
    #[arg(long = "for", value_name = "TIME", default_value = "1h", value_parser = span)]
    lasts: Span,
}

pub fn inspect(target: Target) -> anyhow::Result<()> {
    target.handle(|case, _| {
        let answer = case.inspect().map_err(Error::msg)?;
        if target.json { Ok(serde_json::to_string(&answer)? + "\n") } else { text(&answer, &case.names) }
    })
}

pub fn ban(BanArguments { change, lasts }: BanArguments) -> anyhow::Result<()> {
    change.make(OperatorAction::Ban(lasts))
}

pub fn unban(change: Change) -> anyhow::Result<()> {
    change.make(OperatorAction::Unban)
}

pub fn reset(change: Change) -> anyhow::Result<()> {
    change.make(OperatorAction::Reset)
}

impl Target {
    /// Prints what `work` returns.
    fn handle(
        &self,
        work: impl FnOnce(&CustomerQuery<'_>, &Client) -> anyhow::Result<String>,
    ) -> anyhow::Result<()> {
        let file = PolicyFile::load(&self.policy)?;
        if let Some(name) = file.key_secret_variable().filter(|name| std::env::var(name).is_err()) {
            bail!("{name} is not set; without the policy's `key_secret`, no client's key can be made");
        }
        let client = Client::new(self.limiter.clone())?;
        let ask = |lookup| client.post(LOOKUP_PATH, &lookup).map_err(|error| format!("{error:#}"));
        let case = CustomerQuery::open(&file.policy, &self.names, &ask, now_ms()).map_err(Error::msg)?;
        super::print(&work(&case, &client)?)
    }
}

impl Change {
    fn make(&self, deed: OperatorAction) -> anyhow::Result<()> {
        self.target.handle(|case, client| {
            let operator = std::env::var("USER").unwrap_or_else(|_| "unknown".into());
            let ActionPlan { act, mut outcome } =
                case.plan(deed, &operator, &self.reason).map_err(Error::msg)?;
            client.post::<()>(ACT_PATH, &act)?;
            // The unban is done, so a failure to look further is no failure of the command.
            if matches!(deed, OperatorAction::Unban) && case.needs_reset().unwrap_or(false) {
                outcome += "; a limit still blocks them, and retries can earn a ban (`reset` clears it)";
            }
            Ok(match self.target.json {
                true => format!("{}\n", json!({"outcome": outcome, "audit": act.event})),
                false => format!("{}: {outcome}\n", case.names.join(", ")),
            })
        })
    }
}

fn text(answer: &Inspection, names: &[String]) -> anyhow::Result<String> {
    let until =
        |time: &Option<String>| time.as_ref().map(|time| format!(" until {time}")).unwrap_or_default();
    let state = match (answer.blocked, answer.unchecked.is_empty()) {
        (true, _) => "blocked",
        (false, true) => "not blocked",
        (false, false) => "no block found",
    };
    let mut text = format!("{}: {state}{}\n", names.join(", "), until(&answer.until));
    for Observation { route, gate, shadow, detail, until: end, .. } in &answer.findings {
        let shadow = if *shadow { " (shadow: not enforced)" } else { "" };
        writeln!(text, "  {route}/{gate}: {detail}{}{shadow}", until(end))?;
    }
    if !answer.unchecked.is_empty() {
        writeln!(
            text,
            "Not checked, as they need another name or a request: {}",
            answer.unchecked.join(", ")
        )?;
    }
    Ok(text)
}
