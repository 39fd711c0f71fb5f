//! `nilgate drill`.

use nilgate_tools::drill::{self, DrillOptions};

use super::on_this_thread;
use super::terminal::{print, print_json};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    options: DrillOptions,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn main(arguments: Arguments) -> anyhow::Result<()> {
    let report = on_this_thread(drill::run(arguments.options))?;
    if arguments.json { print_json(&report) } else { print(&report.to_string()) }
}
