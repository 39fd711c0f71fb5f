//! The subcommands.

/// `eprintln!` would panic on a full disk or a closed pipe, and `run` would take Envoy with it.
macro_rules! say {
    ($($text:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr(), $($text)*);
    }};
}

mod check;
mod database;
mod demo;
mod drill;
mod envoy;
mod explain;
mod ids;
mod import_nginx;
mod ledger;
mod limiter;
mod operate;
mod policy_file;
mod redis_options;
mod relay;
mod replay;
mod run;
mod wasm;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use nilgate_engine::base::Span;

#[derive(Parser)]
#[command(version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start Envoy in front of an origin, and reload the policy when it changes
    Run(run::Arguments),
    /// Serve verdicts to filters, from Redis
    Limiter(limiter::Arguments),
    /// Print Envoy's configuration for a policy
    Envoy(envoy::Arguments),
    /// Write the Wasm module to a file
    Wasm(wasm::Arguments),
    /// Check a policy
    Check(check::Arguments),
    /// Show what a policy does with one request, gate by gate
    Explain(explain::Arguments),
    /// Run access logs through a policy, and show what it would have refused
    Replay(replay::Arguments),
    /// Print the policy's JSON Schema
    Schema,
    /// Turn the limits in an nginx configuration into a policy
    ImportNginx(import_nginx::Arguments),
    /// Show why a customer is blocked, and until when
    Inspect(operate::Target),
    /// Shut out an address, or an account that the policy can lock
    Ban(operate::BanArguments),
    /// Lift a customer's bans and tags
    Unban(operate::Change),
    /// Clear a customer's counts
    Reset(operate::Change),
    /// Fill an existence index, and see its state
    #[command(subcommand)]
    Ids(ids::Command),
    /// Keep confirmed missing IDs in MySQL or MariaDB, and publish those that exist after all
    Ledger(ledger::Arguments),
    /// Rehearse an attack of guessed IDs on your own stack, and report what was stopped
    Drill(drill::Arguments),
    /// Start an origin, Redis, a limiter and Envoy, and print what to try
    Demo(demo::Arguments),
    /// Serve the demo's origin alone
    DemoOrigin(demo::origin::Arguments),
}

pub fn main() -> ExitCode {
    let command = Arguments::parse().command;
    let _log = matches!(command, Command::Run(_) | Command::Limiter(_)).then(relay::RelayedStderr::start);
    let outcome = match command {
        Command::Run(arguments) => on_this_thread(run::main(arguments)),
        Command::Limiter(arguments) => limiter::main(arguments),
        Command::Envoy(arguments) => envoy::main(arguments),
        Command::Wasm(arguments) => wasm::main(arguments),
        Command::Check(arguments) => check::main(arguments),
        Command::Explain(arguments) => explain::main(arguments),
        Command::Replay(arguments) => replay::main(arguments),
        Command::Schema => print(&format!("{:#}\n", nilgate_engine::policy::schema())),
        Command::ImportNginx(arguments) => import_nginx::main(arguments),
        Command::Inspect(target) => operate::inspect(target),
        Command::Ban(arguments) => operate::ban(arguments),
        Command::Unban(change) => operate::unban(change),
        Command::Reset(change) => operate::reset(change),
        Command::Ids(command) => beside_redis(ids::main(command)),
        Command::Ledger(arguments) => beside_redis(ledger::main(arguments)),
        Command::Drill(arguments) => on_this_thread(drill::main(arguments)),
        Command::Demo(arguments) => on_this_thread(demo::main(arguments)),
        Command::DemoOrigin(arguments) => on_this_thread(demo::origin::main(arguments)),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            say!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// `print!` would panic when a reader such as `head` has had enough.
fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => Ok(outcome?),
    }
}

/// It shows only where standard error is a terminal.
fn progress_bar(length: Option<u64>, template: &str) -> anyhow::Result<ProgressBar> {
    let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
    Ok(bar.with_style(ProgressStyle::with_template(template)?).with_finish(ProgressFinish::AndClear))
}

fn log_to_stderr(level: tracing::Level) {
    // Its report of a failed write is an `eprintln!`.
    let logger = tracing_subscriber::fmt().log_internal_errors(false).with_writer(io::stderr);
    let _ = logger.with_target(false).with_max_level(level).try_init();
}

fn on_this_thread(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

/// A thread of their own keeps the connections to Redis alive while the command reads a file.
fn beside_redis(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?.block_on(command)
}

/// The one of `choices` that `flag` names, or else the only one.
fn choose<T>(
    flag: &str,
    what: &str,
    choices: impl Iterator<Item = T>,
    name: impl Fn(&T) -> &str,
    wanted: Option<&str>,
) -> anyhow::Result<T> {
    let mut choices = Vec::from_iter(choices);
    let names = Vec::from_iter(choices.iter().map(&name)).join(", ");
    anyhow::ensure!(!choices.is_empty(), "the policy has no {what}");
    choices.retain(|choice| wanted.is_none_or(|wanted| name(choice) == wanted));
    let only = choices.pop().filter(|_| choices.is_empty());
    only.ok_or_else(|| anyhow::anyhow!("{flag} must name one of: {names}"))
}

fn span(text: &str) -> Result<Span, String> {
    Some(serde_json::Value::from(text).try_into()?)
        .filter(|it: &Span| it.ms > 0)
        .ok_or("must not be zero".into())
}

/// It uses no proxy from the environment, which would be shown a token.
fn http_client() -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    config.timeout_global(Some(Duration::from_secs(30))).build().into()
}
