//! Arguments in, exit code out.

mod cli;
mod limiter;

fn main() -> std::process::ExitCode {
    cli::main()
}
