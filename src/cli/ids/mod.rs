//! `nilgate ids`.

mod status;

use nilgate_tools::ids::{LoadOptions, SyncOptions, load, sync};
use tracing::Level;

use super::beside_redis;
use super::terminal::{Terminal, log_to_stderr, print};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Build an index from every ID that exists, and swap it in
    Load(LoadOptions),
    /// Keep an index up to date with a PostgreSQL, MySQL or MariaDB table
    Sync(SyncOptions),
    /// Show an index's parts, fill, watermark and false-positive rate
    Status(status::Arguments),
}

pub fn main(command: Command) -> anyhow::Result<()> {
    log_to_stderr(if matches!(command, Command::Sync(_)) { Level::INFO } else { Level::WARN });
    match command {
        Command::Load(options) => print(&beside_redis(load(options, &Terminal))?),
        Command::Sync(options) => beside_redis(sync(options, &Terminal)),
        Command::Status(arguments) => status::main(arguments),
    }
}
