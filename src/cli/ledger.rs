//! `nilgate ledger`.

use nilgate_tools::ledger::{LedgerOptions, keep};
use tracing::Level;

use super::beside_redis;
use super::terminal::log_to_stderr;

pub fn main(options: LedgerOptions) -> anyhow::Result<()> {
    log_to_stderr(Level::INFO);
    beside_redis(keep(options))
}
