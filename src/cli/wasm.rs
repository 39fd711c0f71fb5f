//! `nilgate wasm`.

use std::path::PathBuf;

/// The module that this binary carries. It is empty if the build had no Wasm target.
pub static MODULE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/nilgate.wasm"));

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to write the module
    file: PathBuf,
}

pub fn main(arguments: Arguments) -> anyhow::Result<()> {
    nilgate_tools::wasm::write(MODULE, &arguments.file)
}
