//! The subcommands.

mod limiter;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve verdicts to filters, from Redis
    Limiter(limiter::Arguments),
}

pub fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Limiter(arguments) => limiter::main(arguments),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
