//! Builds the Wasm module, so that the binary carries it and works wherever it is copied.

use std::env;
use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const TARGET: &str = "wasm32-unknown-unknown";
const SOURCES: [&str; 4] = ["src/engine", "src/filter", "Cargo.toml", "Cargo.lock"];
/// Settings of the outer build, meant for the host or for clippy.
const NOT_INHERITED: [&str; 4] =
    ["CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER", "CLIPPY_ARGS"];

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    Ok(fs::write(out.join("nilgate.wasm"), module(&out)?)?)
}

/// Empty when the target is not installed: the limiter and most commands do without it.
fn module(out: &Path) -> Result<Vec<u8>> {
    println!("cargo::rerun-if-env-changed=NILGATE_WASM");
    if let Some(path) = env::var_os("NILGATE_WASM").map(PathBuf::from) {
        watch(&path);
        return Ok(fs::read(&path).map_err(|error| format!("NILGATE_WASM={}: {error}", path.display()))?);
    }
    let library = standard_library()?;
    if !library.exists() {
        watch(&library);
        println!("cargo::warning=building without the Wasm module; for it, run `rustup target add {TARGET}`");
        return Ok(Vec::new());
    }
    SOURCES.iter().map(Path::new).for_each(watch);
    // OUT_DIR is TARGET/PROFILE/build/PACKAGE/out, and every profile carries the same module.
    compile(&out.ancestors().nth(4).unwrap_or(out).join("nilgate-module"))
}

fn compile(folder: &Path) -> Result<Vec<u8>> {
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args(["build", "--locked", "--package=nilgate-filter", "--profile=module", "--target", TARGET]);
    // The outer cargo holds the lock on its own folders until this script ends.
    cargo.env("CARGO_TARGET_DIR", folder).env("CARGO_BUILD_BUILD_DIR", folder);
    for name in NOT_INHERITED {
        cargo.env_remove(name);
    }
    if !cargo.status()?.success() {
        return Err("the Wasm module did not compile".into());
    }
    Ok(fs::read(folder.join(TARGET).join("module/nilgate_filter.wasm"))?)
}

fn standard_library() -> Result<PathBuf> {
    let rustc =
        Command::new(env::var("RUSTC")?).args(["--print=target-libdir", "--target", TARGET]).output()?;
    Ok(String::from_utf8(rustc.stdout)?.trim().into())
}

fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}
