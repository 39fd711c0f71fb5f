//! `nilgate wasm`: the module that this binary carries.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

static MODULE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/nilgate.wasm"));

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to write the module
    file: PathBuf,
}

pub fn main(arguments: Arguments) -> anyhow::Result<()> {
    write(&arguments.file)
}

pub fn write(file: &Path) -> anyhow::Result<()> {
    ensure!(
        MODULE.starts_with(b"\0asm"),
        "this nilgate was built without its Wasm module; run `rustup target add wasm32-unknown-unknown`, \
         then build or install it again"
    );
    fs::write(file, MODULE).with_context(|| format!("cannot write {}", file.display()))
}
