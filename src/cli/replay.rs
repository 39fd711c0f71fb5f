//! `nilgate replay`.

use nilgate_tools::replay::{ReplayOptions, render, replay};

use super::terminal::{Terminal, print, print_json};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    options: ReplayOptions,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn main(arguments: Arguments) -> anyhow::Result<()> {
    let report = replay(&arguments.options, &Terminal)?;
    if arguments.json { print_json(&report) } else { print(&render(&report)) }
}
