//! Writes out the Wasm module, which the binary carries and passes in.

use std::fs;
use std::path::Path;

use anyhow::{Context, ensure};

pub fn write(module: &[u8], file: &Path) -> anyhow::Result<()> {
    ensure!(
        module.starts_with(b"\0asm"),
        "this nilgate was built without its Wasm module; run `rustup target add wasm32-unknown-unknown`, \
         then build or install it again"
    );
    fs::write(file, module).with_context(|| format!("cannot write {}", file.display()))
}
