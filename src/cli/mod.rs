//! The subcommands.

mod check;
mod demo;
mod envoy;
mod limiter;
mod operate;
mod policy_file;
mod run;
mod wasm;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};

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
    /// Print the policy's JSON Schema
    Schema,
    /// Show why a customer is blocked, and until when
    Inspect(operate::Target),
    /// Shut out an address, or an account that the policy can lock
    Ban(operate::BanArguments),
    /// Lift a customer's bans and tags
    Unban(operate::Change),
    /// Clear a customer's counts
    Reset(operate::Change),
    /// Start an origin, Redis, a limiter and Envoy, and print what to try
    Demo(demo::Arguments),
    /// Serve the demo's origin alone
    DemoOrigin(demo::origin::Arguments),
}

pub fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Run(arguments) => on_this_thread(run::main(arguments)),
        Command::Limiter(arguments) => limiter::main(arguments),
        Command::Envoy(arguments) => envoy::main(arguments),
        Command::Wasm(arguments) => wasm::main(arguments),
        Command::Check(arguments) => check::main(arguments),
        Command::Schema => print(&format!("{:#}\n", nilgate_engine::policy::schema())),
        Command::Inspect(target) => operate::inspect(target),
        Command::Ban(arguments) => operate::ban(arguments),
        Command::Unban(change) => operate::unban(change),
        Command::Reset(change) => operate::reset(change),
        Command::Demo(arguments) => on_this_thread(demo::main(arguments)),
        Command::DemoOrigin(arguments) => on_this_thread(demo::origin::main(arguments)),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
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

fn on_this_thread(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

/// It uses no proxy from the environment, which would be shown a token.
fn http_client() -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    config.timeout_global(Some(Duration::from_secs(30))).build().into()
}
