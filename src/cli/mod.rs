//! The subcommands. Each parses its flags, calls `nilgate_tools`, and prints the result.

mod act;
mod check;
mod demo;
mod drill;
mod envoy;
mod explain;
mod ids;
mod import;
mod inspect;
mod kubernetes;
mod ledger;
mod limiter;
mod replay;
mod run;
mod terminal;
mod wasm;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use nilgate_tools::RelayedStderr;
use nilgate_tools::demo::{DemoOptions, OriginOptions};
use nilgate_tools::envoy_config::ConfigOptions;
use nilgate_tools::kubernetes::KubernetesOptions;
use nilgate_tools::ledger::LedgerOptions;
use nilgate_tools::limiter::LimiterOptions;
use nilgate_tools::nginx::{ImportOptions, IngressOptions};
use nilgate_tools::run::RunOptions;

#[derive(Parser)]
#[command(version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start Envoy in front of an origin, and reload the policy when it changes
    Run(Box<RunOptions>),
    /// Serve verdicts to filters, from Redis
    Limiter(LimiterOptions),
    /// Print Envoy's configuration for a policy
    Envoy(ConfigOptions),
    /// Print the resources that put a policy on Envoy Gateway or Istio
    Kubernetes(KubernetesOptions),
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
    ImportNginx(ImportOptions),
    /// Turn ingress-nginx's annotations into a policy
    ImportIngress(IngressOptions),
    /// Show why a customer is blocked, and until when
    Inspect(inspect::Arguments),
    /// Shut out an address, a network, or an account that the policy can lock
    Ban(act::BanArguments),
    /// Lift a customer's bans and tags
    Unban(act::Arguments),
    /// Clear a customer's counts
    Reset(act::Arguments),
    /// Give one customer a limit of their own
    Override(act::OverrideArguments),
    /// Fill an existence index, and see its state
    #[command(subcommand)]
    Ids(ids::Command),
    /// Keep confirmed missing IDs in your database, and publish those that exist after all
    Ledger(LedgerOptions),
    /// Rehearse an attack of guessed IDs on your own stack, and report what was stopped
    Drill(drill::Arguments),
    /// Start an origin, Redis, a limiter and Envoy, and print what to try
    Demo(DemoOptions),
    /// Serve the demo's origin alone
    DemoOrigin(OriginOptions),
}

pub fn main() -> ExitCode {
    let command = Arguments::parse().command;
    // A server must not wait for the reader of its log. The relay lasts until its last error is written.
    let _relay = match command {
        Command::Run(_) | Command::Limiter(_) => RelayedStderr::start().ok(),
        _ => None,
    };
    let outcome = match command {
        Command::Run(arguments) => run::main(*arguments),
        Command::Limiter(arguments) => limiter::main(arguments),
        Command::Envoy(arguments) => envoy::main(arguments),
        Command::Wasm(arguments) => wasm::main(arguments),
        Command::Check(arguments) => check::main(arguments),
        Command::Explain(arguments) => explain::main(arguments),
        Command::Replay(arguments) => replay::main(arguments),
        Command::Schema => terminal::print(&format!("{:#}\n", nilgate_engine::policy::schema())),
        Command::ImportNginx(arguments) => import::nginx(&arguments),
        Command::ImportIngress(arguments) => import::ingress(&arguments),
        Command::Kubernetes(arguments) => kubernetes::main(&arguments),
        Command::Inspect(arguments) => inspect::main(arguments),
        Command::Ban(arguments) => act::ban(arguments),
        Command::Unban(arguments) => act::unban(arguments),
        Command::Reset(arguments) => act::reset(arguments),
        Command::Override(arguments) => act::set_override(arguments),
        Command::Ids(command) => ids::main(command),
        Command::Ledger(arguments) => ledger::main(arguments),
        Command::Drill(arguments) => drill::main(arguments),
        Command::Demo(arguments) => demo::main(arguments),
        Command::DemoOrigin(arguments) => demo::origin(arguments),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::note(&format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn on_this_thread<T>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

/// Runs a command with a second thread, which keeps its connections to Redis alive while it reads a file.
fn beside_redis<T>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?.block_on(command)
}
