//! The suffixes by which a client chooses a format, as in `/articles/7.json`.

/// What a read may end in. Any other suffix is an asset's, as in `/search.js`.
const DATA_AND_PAGES: [&str; 21] = [
    "api",
    "atom",
    "csv",
    "htm",
    "html",
    "ics",
    "json",
    "jsonp",
    "md",
    "pdf",
    "rss",
    "text",
    "tsv",
    "turbo_stream",
    "txt",
    "xhtml",
    "xls",
    "xlsx",
    "xml",
    "yaml",
    "yml",
];

pub fn is_format_suffix(suffix: &str) -> bool {
    DATA_AND_PAGES.iter().any(|known| known.eq_ignore_ascii_case(suffix))
}

/// What comes before the format suffix, if `text` has one.
pub fn before_format_suffix(text: &str) -> Option<&str> {
    let (name, suffix) = text.rsplit_once('.')?;
    if is_format_suffix(suffix) { Some(name) } else { None }
}
