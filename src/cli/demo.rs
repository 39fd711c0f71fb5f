//! `nilgate demo` and `demo-origin`.

use nilgate_tools::demo::{DemoOptions, OriginOptions, serve, serve_origin};
use tracing::Level;

use super::on_this_thread;
use super::terminal::{Terminal, log_to_stderr};
use super::wasm::MODULE;

pub fn main(options: DemoOptions) -> anyhow::Result<()> {
    log_to_stderr(Level::WARN);
    on_this_thread(serve(options, MODULE, &Terminal))
}

pub fn origin(options: OriginOptions) -> anyhow::Result<()> {
    on_this_thread(serve_origin(options))
}
