//! `nilgate run`.

use nilgate_tools::run::{RunOptions, serve};

use super::on_this_thread;
use super::wasm::MODULE;

pub fn main(options: RunOptions) -> anyhow::Result<()> {
    on_this_thread(serve(options, MODULE))
}
