//! `nilgate ids status`.

use indicatif::HumanBytes;
use nilgate_engine::base::timestamp;
use serde_json::json;

use super::{Target, Which};
use crate::cli::print;
use nilgate_limiter::index::{State, Status};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    which: Which,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn main(Arguments { which, json }: Arguments) -> anyhow::Result<()> {
    let Target { catalog, index, plan, .. } = which.open().await?;
    let mut status = catalog.status(&index).await?;
    catalog.measure(&mut status).await?;
    if catalog.manifest(&index).await?.manifest.live.is_some_and(|live| live.plan != plan) {
        say!(
            "warning: the policy has changed since the last load, and the index keeps its old shape until the next"
        );
    }
    if json {
        return print(&format!("{:#}\n", json!(status)));
    }
    let mut lines = vec![(&*index.name, describe(status.state).to_owned())];
    lines.extend(status.fault.clone().map(|fault| ("fault", fault)));
    if status.state != State::NotLoaded {
        lines.extend(details(&status));
    }
    if let Some(gap) = &status.gap_ms {
        let (from, until) = (timestamp(gap.start), timestamp(gap.end));
        lines.push(("gap", format!("IDs from {from} to {until} pass until a newer export is loaded")));
    }
    lines.extend(
        status
            .loading_ms
            .map(|at_ms| ("loading", format!("since {}, unless it was killed", timestamp(at_ms)))),
    );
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

fn details(status: &Status) -> [(&'static str, String); 5] {
    let (parts, size) = (status.parts, HumanBytes(status.bytes));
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
                "about {} IDs; the fullest day is at {:.1}% of capacity",
                status.ids,
                status.fill * 100.0
            ),
        ),
        ("false positives", false_positives),
        ("watermark", timestamp(status.watermark_ms)),
        ("loaded", timestamp(status.loaded_ms)),
    ]
}
