//! Draws the contenders' CPU as stacked bars.

use std::fs;
use std::path::{Path, PathBuf};

use crate::cpu::Results;

/// A line with no row is a heading.
const LINES: &[(&str, Option<&str>)] = &[
    ("No limit", None),
    ("nginx", Some("nginx")),
    ("Envoy", Some("bare")),
    ("Envoy + empty Wasm filter", Some("empty-filter")),
    ("Envoy + nilgate", Some("no-route")),
    ("One limit, 10,000 keys", None),
    ("nginx + Lua", Some("lua-keys")),
    ("Envoy local_ratelimit (one machine)", Some("local-keys")),
    ("Envoy + nilgate", Some("keys")),
    ("Envoy + Limitador", Some("limitador-keys")),
    ("A flood, refused", None),
    ("nginx + Lua", Some("lua-flood")),
    ("Envoy local_ratelimit (one machine)", Some("local-flood")),
    ("Envoy + nilgate", Some("flood")),
    ("Envoy + Limitador", Some("limitador-flood")),
];
const PARTS: [(&str, &str); 3] = [("Proxy", "#3b6ea5"), ("Limiter", "#e0913a"), ("Redis", "#b5443c")];
const LEFT: f64 = 270.0;
const LONGEST: f64 = 440.0;

pub fn draw(results: &Results) -> PathBuf {
    let parts = |name: &str| results.row(name).map(|row| row.parts());
    let totals = LINES.iter().filter_map(|(_, row)| parts((*row)?)).map(|it| it.iter().sum::<f64>());
    let scale = LONGEST / totals.fold(1.0, f64::max);
    let mut shapes = vec![r#"<text x="16" y="26" font-weight="bold">CPU in µs a request</text>"#.to_owned()];
    for ((name, colour), x) in PARTS.into_iter().zip((LEFT as u32..).step_by(90)) {
        shapes.push(format!(r#"<rect x="{x}" y="15" width="12" height="12" fill="{colour}"/>"#));
        shapes.push(format!(r#"<text x="{}" y="26">{name}</text>"#, x + 18));
    }
    let mut y = 30;
    for (label, row) in LINES {
        let Some(row) = row else {
            y += 32;
            shapes.push(format!(r#"<text x="16" y="{y}" font-weight="bold">{label}</text>"#));
            continue;
        };
        let Some(parts) = parts(row) else { continue };
        y += 22;
        shapes.push(format!(r#"<text x="28" y="{y}">{label}</text>"#));
        let mut x = LEFT;
        for (cost, (_, colour)) in parts.into_iter().zip(PARTS) {
            let (top, width) = (y - 12, cost * scale);
            shapes.push(format!(
                r#"<rect x="{x:.1}" y="{top}" width="{width:.1}" height="15" fill="{colour}"/>"#
            ));
            x += width;
        }
        shapes.push(format!(r#"<text x="{:.1}" y="{y}">{:.0}</text>"#, x + 6.0, parts.iter().sum::<f64>()));
    }
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cost.svg");
    let size = format!(r#"width="760" height="{}""#, y + 20);
    let head =
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">"#);
    fs::write(&path, format!("{head}\n<rect {size} fill=\"white\"/>\n{}\n</svg>\n", shapes.join("\n")))
        .unwrap();
    path
}
