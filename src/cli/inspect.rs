//! `nilgate inspect`.

use std::fmt::Write;

use nilgate_limiter::operator::{Inspection, Observation};
use nilgate_tools::operate::{Customer, Named};

use super::terminal::print;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    customer: Customer,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn main(arguments: Arguments) -> anyhow::Result<()> {
    let Named { names, result } = arguments.customer.inspect()?;
    if arguments.json {
        print(&(serde_json::to_string(&result)? + "\n"))
    } else {
        print(&text(&result, &names)?)
    }
}

fn text(answer: &Inspection, names: &[String]) -> anyhow::Result<String> {
    let until =
        |time: &Option<String>| time.as_ref().map(|time| format!(" until {time}")).unwrap_or_default();
    let state = if answer.blocked {
        "blocked"
    } else if answer.unchecked.is_empty() {
        "not blocked"
    } else {
        "no block found"
    };
    let mut text = format!("{}: {state}{}\n", names.join(", "), until(&answer.until));
    for Observation { route, gate, shadow, detail, until: end, .. } in &answer.findings {
        let shadow = if *shadow { " (shadow: not enforced)" } else { "" };
        writeln!(text, "  {route}/{gate}: {detail}{}{shadow}", until(end))?;
    }
    if !answer.unchecked.is_empty() {
        writeln!(
            text,
            "Not checked, as they need another name or a request: {}",
            answer.unchecked.join(", ")
        )?;
    }
    Ok(text)
}
