//! Arguments in, exit code out.

#![deny(clippy::print_stderr, clippy::print_stdout)]

mod cli;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
