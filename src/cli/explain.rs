//! `nilgate explain`.

use nilgate_tools::explain::{ExplainOptions, explain, render};

use super::terminal::{print, print_json};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    options: ExplainOptions,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn main(arguments: Arguments) -> anyhow::Result<()> {
    let explanation = explain(&arguments.options)?;
    if arguments.json { print_json(&explanation) } else { print(&render(&explanation)) }
}
