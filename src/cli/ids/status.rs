//! `nilgate ids status`.

use indicatif::HumanBytes;
use nilgate_engine::base::timestamp;
use nilgate_limiter::index::{Follower, State, Status};
use nilgate_tools::ids::{self, IndexOptions};

use crate::cli::beside_redis;
use crate::cli::terminal::{Terminal, print, print_json};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    options: IndexOptions,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn main(arguments: Arguments) -> anyhow::Result<()> {
    let (index, status) = beside_redis(ids::status(arguments.options, &Terminal))?;
    if arguments.json {
        return print_json(&status);
    }
    let mut lines = vec![(&*index.name, describe(status.state).to_owned())];
    if let Some(fault) = &status.fault {
        lines.push(("fault", fault.clone()));
    }
    if status.state != State::NotLoaded {
        lines.extend(details(&status));
    }
    if let Some(gap) = &status.gap_ms {
        let from = timestamp(gap.start);
        let until = timestamp(gap.end);
        let passing = if status.holds_time {
            format!("IDs from {from} to {until}")
        } else {
            "Redis has lost data, so IDs that might be new".into()
        };
        lines.push(("gap", format!("{passing} pass until a newer export is loaded")));
    }
    if let Some(at_ms) = status.loading_ms {
        lines.push(("loading", format!("since {}, unless it was killed", timestamp(at_ms))));
    }
    lines.push(("stream", format!("{} waiting in {}", status.waiting, index.inbox())));
    print(&String::from_iter(lines.iter().map(|(name, value)| format!("{name:<15} {value}\n"))))
}

fn describe(state: State) -> &'static str {
    match state {
        State::NotLoaded => "not loaded, so every ID passes",
        State::InDoubt => {
            "in doubt, as Redis has failed over or restarted; every ID passes until the next load"
        }
        State::Partial => "partial; IDs in the lost parts pass until the next load",
        State::Whole => "whole",
    }
}

fn follower(status: &Status) -> String {
    let state = match status.follower {
        Follower::None => return "none".into(),
        Follower::Following => "following",
        Follower::Away => "away, so IDs that might be new pass",
        Follower::OnReplica => "it reads a replica, so no request waits for it",
    };
    format!("{state}; {} refused IDs were in the table after all", status.mended)
}

fn details(status: &Status) -> [(&'static str, String); 6] {
    let parts = status.parts;
    let size = HumanBytes(status.bytes);
    let false_positives = match status.kind {
        "bitmap" => "none: a bitmap is exact".to_owned(),
        _ => format!("{:.4}%, measured on the fullest part", status.false_positive.unwrap_or(0.0) * 100.0),
    };
    [
        (
            "parts",
            format!(
                "{} whole, {} lost, {} unreachable; {}, {size}",
                parts.whole, parts.lost, parts.unreachable, status.kind
            ),
        ),
        (
            "fill",
            format!(
                "about {} IDs; {} at {:.1}% of capacity",
                status.ids,
                if status.holds_time { "the fullest day is" } else { "it is" },
                status.fill * 100.0
            ),
        ),
        ("false positives", false_positives),
        ("watermark", timestamp(status.watermark_ms)),
        ("follower", follower(status)),
        ("loaded", timestamp(status.loaded_ms)),
    ]
}
