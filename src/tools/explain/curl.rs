//! The request that curl would send for the same flags.

use std::fs::File;
use std::io::{self, Read};

use anyhow::{Context, ensure};

use crate::offline::{printable, split_url};

/// Twice the largest `max_body`, so that a body that is too large can be tried.
const MAX_DATA_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Curl {
    /// A URL, or only a path. Nothing is sent to it.
    url: String,
    /// The method; GET, or POST with -d
    #[arg(short = 'X', long = "request", value_name = "METHOD")]
    method: Option<String>,
    /// A header; repeats
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE", value_parser = header)]
    headers: Vec<(String, String)>,
    /// The body, or @FILE for a file's; repeats, joined by &
    #[arg(short = 'd', long = "data", value_name = "DATA", allow_hyphen_values = true)]
    data: Vec<String>,
}

pub struct Message {
    pub headers: Vec<(String, Vec<u8>)>,
    pub body: Vec<u8>,
}

impl Curl {
    pub fn message(&self) -> anyhow::Result<Message> {
        let url = self.url.split('#').next().unwrap_or_default();
        let is_url = !url.is_empty() && !url.contains(|c: char| c.is_whitespace() || c.is_control());
        ensure!(is_url, "\"{}\" is not a URL or a path; write a space as %20", printable(url.as_bytes()));
        let (authority, target) = split_url(url.as_bytes());
        let target = if target.starts_with(b"?") { [b"/", target].concat() } else { target.to_vec() };
        let body = self.data.iter().map(|data| read(data)).collect::<anyhow::Result<Vec<_>>>()?.join(&b'&');
        let has_body = !self.data.is_empty();
        let method = self.method.as_deref().unwrap_or(if has_body { "POST" } else { "GET" });
        let scheme = if url.to_ascii_lowercase().starts_with("https://") { "https" } else { "http" };
        let mut usual = vec![
            (":method", Some(method.into())),
            (":path", Some(target)),
            (":scheme", Some(scheme.into())),
            (":authority", authority.map(Vec::from)),
        ];
        if has_body {
            usual.push(("content-type", Some("application/x-www-form-urlencoded".into())));
            usual.push(("content-length", Some(body.len().to_string().into())));
        }
        // A header that is given replaces the usual one, and an empty one only removes it.
        let usual = usual.into_iter().filter(|(name, _)| self.headers.iter().all(|given| given.0 != *name));
        let usual = usual.filter_map(|(name, value)| Some((name.to_owned(), value?)));
        let given = self.headers.iter().filter(|(_, value)| !value.is_empty());
        let headers = usual.chain(given.map(|(name, value)| (name.clone(), value.clone().into()))).collect();
        Ok(Message { headers, body })
    }
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    let is_name = |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic());
    let (name, value) = text.split_once(':').filter(|(name, _)| is_name(name)).ok_or("write NAME: VALUE")?;
    let name =
        if name.eq_ignore_ascii_case("host") { ":authority".into() } else { name.to_ascii_lowercase() };
    Ok((name, value.trim().into()))
}

/// Reads one `-d`. As curl does, it drops a file's line ends.
fn read(data: &str) -> anyhow::Result<Vec<u8>> {
    let Some(path) = data.strip_prefix('@') else { return Ok(data.into()) };
    let name = || printable(path.as_bytes());
    let file: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path).with_context(name)?) };
    let mut bytes = Vec::new();
    file.take(MAX_DATA_BYTES as u64 + 1).read_to_end(&mut bytes).with_context(name)?;
    ensure!(bytes.len() <= MAX_DATA_BYTES, "{}: a body may be at most {MAX_DATA_BYTES} bytes here", name());
    bytes.retain(|byte| !b"\r\n".contains(byte));
    Ok(bytes)
}
