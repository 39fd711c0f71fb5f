//! `nilgate run`.

use nilgate_tools::run::{RunOptions, serve};

use tracing::Level;

use super::on_this_thread;
use super::terminal::log_to_stderr;
use super::wasm::MODULE;

pub fn main(options: RunOptions) -> anyhow::Result<()> {
    log_to_stderr(Level::INFO);
    on_this_thread(serve(options, MODULE))
}
