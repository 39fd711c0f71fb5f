//! `nilgate limiter`.

use nilgate_tools::limiter::{LimiterOptions, serve};
use tracing::Level;

use super::terminal::log_to_stderr;

pub fn main(options: LimiterOptions) -> anyhow::Result<()> {
    log_to_stderr(Level::INFO);
    serve(options)
}
