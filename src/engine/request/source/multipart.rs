//! multipart/form-data as browsers and HTTP clients write it.
//!
//! Origins disagree about everything looser, and each disagreement would be a way to hide a field.

use super::body::has_plain_charset;
use super::form::Form;

/// A part has its disposition, and perhaps a type, an encoding and a length.
const MAX_PART_HEADERS: usize = 4;

pub fn fields(content_type: &str, body: &[u8]) -> Option<Form<'static>> {
    let mut parameters = content_type.split(';').map(str::trim);
    parameters.next().filter(|kind| kind.eq_ignore_ascii_case("multipart/form-data"))?;
    let mut parameters = parameters.filter(|it| !it.to_ascii_lowercase().starts_with("charset="));
    let (name, boundary) = parameters.next()?.split_once('=')?;
    let boundary = boundary.trim_matches('"');
    if !name.eq_ignore_ascii_case("boundary") || boundary.is_empty() || parameters.next().is_some() {
        return None;
    }

    let body = String::from_utf8_lossy(body);
    let delimiter = format!("--{boundary}");
    // Rack ends the boundary at a comma, so it would see a part wherever the start of one stands alone.
    if let Some((start, _)) = delimiter.split_once(',')
        && start != "--"
        && body.matches(start).count() != body.matches(&delimiter).count()
    {
        return None;
    }
    let parts = body.trim_end_matches(['\r', '\n']).strip_suffix("--")?.strip_suffix(&delimiter)?;
    let mut form = Form::default();
    if !parts.is_empty() {
        for part in parts.strip_prefix(&delimiter)?.split(&delimiter) {
            let (name, value) = field(part)?;
            form.push(name.bytes(), value.as_bytes().to_vec());
        }
    }
    Some(form)
}

fn field(part: &str) -> Option<(&str, &str)> {
    let (head, value) = part.strip_prefix("\r\n")?.strip_suffix("\r\n")?.split_once("\r\n\r\n")?;
    let mut name = None;
    // What is past the last line stays on it, and so is refused.
    for line in head.splitn(MAX_PART_HEADERS, "\r\n") {
        if line.contains(['\r', '\n']) {
            return None;
        }
        let (header, text) = line.split_once(':')?;
        let lower = text.trim().to_ascii_lowercase();
        match header.to_ascii_lowercase().as_str() {
            "content-disposition" if name.is_none() => name = Some(field_name(text.trim())?),
            "content-type" if has_plain_charset(&lower) => {}
            "content-transfer-encoding" if matches!(&*lower, "binary" | "8bit" | "7bit") => {}
            "content-length" => {}
            _ => return None,
        }
    }
    Some((name?, value))
}

fn field_name(disposition: &str) -> Option<&str> {
    let named = disposition.strip_prefix("form-data;")?.trim_start().strip_prefix("name=")?;
    let (name, rest) = match named.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"')?,
        None => named.split_at(named.find(';').unwrap_or(named.len())),
    };
    // Some origins look for `name=` anywhere in the line, within a file's name too.
    let rest = rest.to_ascii_lowercase().replace("filename", "");
    let only_file_names = !rest.split("name").skip(1).any(|after| after.trim_start().starts_with(['=', '*']));
    if only_file_names && !name.contains(['\\', '%', '\'']) { Some(name) } else { None }
}
