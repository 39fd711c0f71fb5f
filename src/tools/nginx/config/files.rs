//! Where the files of a configuration come from: the disk, or the sections of `nginx -T`'s output.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::ensure;
use glob::{MatchOptions, Pattern};

/// The most text in all files together. A file counts again each time that it is included.
const MAX_MIB: usize = 32;
const SHELL_MATCHING: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

pub struct Files {
    /// The main file's folder, where relative includes start.
    folder: PathBuf,
    /// The files in the output of `nginx -T`, if that is the input. The disk is then never read.
    dump: Option<BTreeMap<PathBuf, String>>,
    bytes_left: usize,
}

impl Files {
    /// Opens a configuration. Also returns the main file's path and text.
    pub fn open(path: &Path) -> anyhow::Result<(Self, PathBuf, String)> {
        let mut files = Self { folder: PathBuf::new(), dump: None, bytes_left: MAX_MIB << 20 };
        let (main_path, main_text) = match path.to_str() {
            Some("-") => (PathBuf::from("stdin"), files.text(io::stdin())??),
            _ => (path.to_owned(), files.text(File::open(path)?)??),
        };
        ensure!(!main_text.trim().is_empty(), "there is nothing to read");
        let sections = sections(&main_text);
        let (main_path, main_text) = sections.first().cloned().unwrap_or((main_path, main_text));
        if !sections.is_empty() {
            files.dump = Some(sections.into_iter().collect());
        }
        files.folder = main_path.parent().unwrap_or(Path::new("")).to_owned();
        Ok((files, main_path, main_text))
    }

    pub fn label(&self, path: &Path) -> String {
        path.strip_prefix(&self.folder).unwrap_or(path).display().to_string()
    }

    /// The files that an `include` names, in nginx's order. A pattern may match no file, but a missing folder is
    /// an error: it was probably not copied with the rest.
    pub fn find(&self, pattern: &str) -> io::Result<Vec<PathBuf>> {
        let Some(wildcard) = pattern.find(['*', '?', '[']) else {
            return Ok(vec![self.folder.join(pattern)]);
        };
        let whole = Path::new(&Pattern::escape(&self.folder.to_string_lossy())).join(pattern);
        // nginx reads `**` as `*`, and does not walk a whole tree.
        let mut whole: Vec<char> = PathBuf::from_iter(&whole).to_string_lossy().chars().collect();
        whole.dedup_by(|a, b| *a == '*' && *b == '*');
        let whole = String::from_iter(whole);
        if let Some(dump) = &self.dump {
            let pattern = Pattern::new(&whole).map_err(io::Error::other)?;
            let fits =
                |path: &&PathBuf| pattern.matches_path_with(&PathBuf::from_iter(*path), SHELL_MATCHING);
            return Ok(dump.keys().filter(fits).cloned().collect());
        }
        let parent = &pattern[..pattern[..wildcard].rfind('/').map_or(0, |slash| slash + 1)];
        fs::read_dir(Path::new(".").join(&self.folder).join(parent))?;
        // Hidden files are filtered here, because `glob`'s own test panics on a name that is not UTF-8.
        let paths = glob::glob(&whole).map_err(io::Error::other)?.map(|path| path.map_err(io::Error::from));
        let is_hidden =
            |path: &Path| path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
        let wants_hidden = is_hidden(Path::new(pattern));
        paths.filter(|path| wants_hidden || !path.as_ref().is_ok_and(|path| is_hidden(path))).collect()
    }

    /// Reads an included file. The outer error ends the import; the inner one is about this file alone.
    pub fn read(&mut self, path: &Path) -> anyhow::Result<io::Result<String>> {
        if let Some(dump) = &self.dump {
            return match dump.get(path).cloned() {
                Some(text) => self.text(text.as_bytes()),
                None => Ok(Err(io::Error::other("it has no section in this input"))),
            };
        }
        match open_regular_file(path) {
            Ok(file) => self.text(file),
            Err(error) => Ok(Err(error)),
        }
    }

    /// Reads `file` within the size limit. A byte order mark selects the encoding, and every line end becomes `\n`.
    fn text(&mut self, file: impl Read) -> anyhow::Result<io::Result<String>> {
        let mut bytes = Vec::new();
        let outcome = file.take(self.bytes_left as u64 + 1).read_to_end(&mut bytes);
        ensure!(
            bytes.len() <= self.bytes_left,
            "a configuration may be at most {MAX_MIB} MiB, with its includes"
        );
        self.bytes_left -= bytes.len();
        Ok(outcome.map(|_| encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n")))
    }
}

/// Opens `path` only if it is a regular file. Opening a pipe would wait for ever.
fn open_regular_file(path: &Path) -> io::Result<File> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other(format!("{} is not a file", path.display())));
    }
    File::open(path)
}

/// The files in the output of `nginx -T`, the main one first. Empty for any other text.
fn sections(text: &str) -> Vec<(PathBuf, String)> {
    let mut sections: Vec<(PathBuf, String)> = Vec::new();
    for line in text.lines() {
        let heading = line.trim().strip_prefix("# configuration file ").and_then(|it| it.strip_suffix(':'));
        // nginx's messages on standard error are often saved along with the dump.
        let is_remark = line.starts_with("nginx: ")
            || (line.starts_with(|first: char| first.is_ascii_digit()) && line.contains(" [warn] "));
        match (heading, sections.last_mut()) {
            (Some(path), _) => sections.push((path.into(), String::new())),
            _ if is_remark => {}
            (None, Some((_, text))) => text.extend([line, "\n"]),
            (None, None) if line.trim().is_empty() => {}
            (None, None) => break,
        }
    }
    sections
}
