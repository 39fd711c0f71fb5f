//! JSON as people write it: what fits on a line stays on one.

use serde_json::Value;

const WIDTH: usize = 120;
/// These, and whatever holds them, have a line for each item.
const LISTED_FIELDS: [&str; 3] = ["routes", "rules", "limits"];

pub fn text(policy: &Value) -> String {
    listed(policy, 0) + "\n"
}

/// One item a line.
fn listed(value: &Value, indent: usize) -> String {
    let (inner, ([open, close], items)) = (indent + 2, parts(value));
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

/// As many items a line as fit, each line starting under the first item.
fn filled(value: &Value, column: usize) -> String {
    if !value.is_array() && !value.is_object() {
        return value.to_string();
    }
    let ([open, close], items) = parts(value);
    let (mut text, indent) = (open.to_string(), column + 1);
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

/// Its brackets, and each item with what stands before it.
fn parts(value: &Value) -> ([char; 2], Vec<(String, &Value)>) {
    match value {
        Value::Object(fields) => {
            (['{', '}'], fields.iter().map(|(name, it)| (format!("\"{name}\": "), it)).collect())
        }
        _ => (['[', ']'], value.as_array().into_iter().flatten().map(|it| (String::new(), it)).collect()),
    }
}
