//! The Grafana board's queries, as Grafana would send them.

use std::collections::BTreeSet;

use serde_json::Value;

use super::prometheus::read;

/// Every panel's and every variable's.
pub fn queries() -> Vec<String> {
    let board = read("board.json");
    let offer = |variable: &Value| {
        let (selector, label) = choices(variable)?;
        // `vector` has no labels, so this leaves the series that have that one.
        Some(format!("group by ({label}) ({selector}) unless on ({label}) vector(0)"))
    };
    let targets = list(&board["panels"]).iter().flat_map(|panel| list(&panel["targets"]));
    // The fallback would hide a query that finds nothing.
    let drawn = targets.map(|target| text(&target["expr"]).replace(" or vector(0)", ""));
    let offered = list(&board["templating"]["list"]).iter().filter_map(offer);
    drawn.chain(offered).map(|query| fill(&board, query)).collect()
}

/// Of the first panel with this title.
pub fn query(title: &str) -> String {
    let board = read("board.json");
    let panel = list(&board["panels"]).iter().find(|panel| panel["title"] == title).unwrap();
    fill(&board, text(&panel["targets"][0]["expr"]).into())
}

/// With "All" chosen, and the text boxes at their defaults.
fn fill(board: &Value, query: String) -> String {
    let apply = |query: String, variable: &Value| {
        let value = if choices(variable).is_some() { ".*" } else { text(&variable["query"]) };
        query.replace(&format!("${}", text(&variable["name"])), value)
    };
    list(&board["templating"]["list"]).iter().fold(query.replace("$__rate_interval", "2m"), apply)
}

/// The selector and the label whose values a variable offers.
fn choices(variable: &Value) -> Option<(&str, &str)> {
    text(&variable["query"]).strip_prefix("label_values(")?.strip_suffix(')')?.rsplit_once(", ")
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[test]
fn every_panel_has_a_place_of_its_own_and_says_what_it_shows() {
    let (board, mut ids, mut cells) = (read("board.json"), BTreeSet::new(), BTreeSet::new());
    for panel in list(&board["panels"]) {
        let (title, place) = (&panel["title"], &panel["gridPos"]);
        let [x, y, width, height] = ["x", "y", "w", "h"].map(|it| place[it].as_u64().unwrap());
        let mut covered = (x..x + width).flat_map(|x| (y..y + height).map(move |y| (x, y)));
        assert!(x + width <= 24 && covered.all(|cell| cells.insert(cell)), "{title}");
        assert!(ids.insert(panel["id"].as_u64().unwrap()), "{title}");
        if panel["type"] != "row" {
            assert_eq!(panel["datasource"]["uid"], "${datasource}", "{title}");
            assert!(panel["description"].is_string() && !list(&panel["targets"]).is_empty(), "{title}");
        }
    }
}
