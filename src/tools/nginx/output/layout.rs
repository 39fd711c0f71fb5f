//! JSON as people write it: what fits on a line stays on one.

use serde_json::Value;

const WIDTH: usize = 120;
/// The fields that get a line for each item. So does any object that holds one.
const LISTED_FIELDS: [&str; 3] = ["routes", "rules", "limits"];

pub fn text(policy: &Value) -> String {
    listed(policy, 0) + "\n"
}

/// Lays out `value` with one item on each line.
fn listed(value: &Value, indent: usize) -> String {
    let inner = indent + 2;
    let ([open, close], items) = parts(value);
    let line = |(label, item): (String, &Value)| {
        let text =
            if holds_gates(&label, item) { listed(item, inner) } else { filled(item, inner + label.len()) };
        format!("{:inner$}{label}{text}", "")
    };
    format!("{open}\n{}\n{:indent$}{close}", Vec::from_iter(items.into_iter().map(line)).join(",\n"), "")
}

fn holds_gates(label: &str, item: &Value) -> bool {
    LISTED_FIELDS.iter().any(|field| label.contains(field) || item.get(field).is_some())
}

/// Lays out `value` with as many items on a line as fit. Each line starts under the first item.
fn filled(value: &Value, column: usize) -> String {
    if !value.is_array() && !value.is_object() {
        return value.to_string();
    }
    let ([open, close], items) = parts(value);
    let mut text = open.to_string();
    let indent = column + 1;
    let mut end = indent;
    for (index, (label, item)) in items.into_iter().enumerate() {
        let item = label.clone() + &filled(item, indent + label.len());
        if index > 0 && (end + item.len() + 4 > WIDTH || item.contains('\n')) {
            text += &format!(",\n{:indent$}", "");
            end = indent;
        } else if index > 0 {
            text += ", ";
            end += 2;
        }
        end = if item.contains('\n') { WIDTH } else { end + item.len() };
        text += &item;
    }
    format!("{text}{close}")
}

/// The brackets of an object or array, and each item with the label that stands before it.
fn parts(value: &Value) -> ([char; 2], Vec<(String, &Value)>) {
    match value {
        Value::Object(fields) => {
            (['{', '}'], fields.iter().map(|(name, it)| (format!("\"{name}\": "), it)).collect())
        }
        _ => (['[', ']'], value.as_array().into_iter().flatten().map(|it| (String::new(), it)).collect()),
    }
}
