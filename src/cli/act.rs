//! `nilgate ban`, `unban`, `reset` and `override`.

use nilgate_engine::base::Span;
use nilgate_limiter::operator::{ActionPlan, OperatorAction, OverrideRequest};
use nilgate_tools::operate::{Customer, Named};
use nilgate_tools::parse_span;
use serde_json::json;

use super::terminal::print;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    customer: Customer,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// For the audit log and for `inspect`; the client never sees it
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    reason: String,
}

#[derive(clap::Args)]
pub struct BanArguments {
    #[command(flatten)]
    common: Arguments,
    /// How long it lasts
    #[arg(long = "for", value_name = "TIME", default_value = "1h", value_parser = parse_span)]
    lasts: Span,
}

#[derive(clap::Args)]
pub struct OverrideArguments {
    #[command(flatten)]
    common: Arguments,
    /// The limit and its size, or `default` to end the override. A top-level limit has no ROUTE/
    #[arg(long, value_name = "ROUTE/LIMIT=N", value_parser = sized_limit, allow_hyphen_values = true)]
    limit: OverrideRequest,
    /// How long it lasts [default: until it is ended]
    #[arg(long = "for", value_name = "TIME", value_parser = parse_span)]
    lasts: Option<Span>,
}

pub fn set_override(arguments: OverrideArguments) -> anyhow::Result<()> {
    act(
        arguments.common,
        OperatorAction::Override(OverrideRequest { lasts: arguments.lasts, ..arguments.limit }),
    )
}

pub fn ban(arguments: BanArguments) -> anyhow::Result<()> {
    act(arguments.common, OperatorAction::Ban(arguments.lasts))
}

pub fn unban(arguments: Arguments) -> anyhow::Result<()> {
    act(arguments, OperatorAction::Unban)
}

pub fn reset(arguments: Arguments) -> anyhow::Result<()> {
    act(arguments, OperatorAction::Reset)
}

fn act(arguments: Arguments, action: OperatorAction) -> anyhow::Result<()> {
    let Named { names, result: ActionPlan { act, outcome } } =
        arguments.customer.act(action, &arguments.reason)?;
    if arguments.json {
        print(&format!("{}\n", json!({"outcome": outcome, "audit": act.event})))
    } else {
        print(&format!("{}: {outcome}\n", names.join(", ")))
    }
}

fn sized_limit(text: &str) -> Result<OverrideRequest, &'static str> {
    const FORM: &str = "write ROUTE/LIMIT=N, such as api/per-key=5000, or ROUTE/LIMIT=default";
    let (limit, size) = text.split_once('=').ok_or(FORM)?;
    let size = if size == "default" { None } else { Some(size.parse().map_err(|_| FORM)?) };
    Ok(OverrideRequest { limit: limit.into(), size, lasts: None })
}
