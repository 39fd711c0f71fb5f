//! Where the files of a configuration come from: the disk, or the sections of `nginx -T`'s output.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::ensure;
use glob::{MatchOptions, Pattern};

/// Of all files together, counting one again each time that it is included.
const MAX_MIB: usize = 32;
const AS_A_SHELL: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

pub struct Files {
    /// That of the main file, where relative includes start.
    folder: PathBuf,
    /// With this, the disk is never read.
    dump: Option<BTreeMap<PathBuf, String>>,
    bytes_left: usize,
}

impl Files {
    /// Returns the main file's path and text too.
    pub fn open(path: &Path) -> anyhow::Result<(Self, PathBuf, String)> {
        let mut files = Self { folder: PathBuf::new(), dump: None, bytes_left: MAX_MIB << 20 };
        let mut main = match path.to_str() {
            Some("-") => ("stdin".into(), files.text(io::stdin())??),
            _ => (path.to_owned(), files.text(File::open(path)?)??),
        };
        ensure!(!main.1.trim().is_empty(), "there is nothing to read");
        let sections = sections(&main.1);
        if let Some(first) = sections.first().cloned() {
            (main, files.dump) = (first, Some(sections.into_iter().collect()));
        }
        files.folder = main.0.parent().unwrap_or(Path::new("")).to_owned();
        Ok((files, main.0, main.1))
    }

    pub fn label(&self, path: &Path) -> String {
        path.strip_prefix(&self.folder).unwrap_or(path).display().to_string()
    }

    /// In nginx's order. A pattern may well fit no file, but a folder that is not there was left behind.
    pub fn find(&self, pattern: &str) -> io::Result<Vec<PathBuf>> {
        let Some(wildcard) = pattern.find(['*', '?', '[']) else {
            return Ok(vec![self.folder.join(pattern)]);
        };
        let whole = Path::new(&Pattern::escape(&self.folder.to_string_lossy())).join(pattern);
        // To nginx `**` is `*`, and no walk through a whole tree.
        let mut whole: Vec<char> = PathBuf::from_iter(&whole).to_string_lossy().chars().collect();
        whole.dedup_by(|a, b| (*a, *b) == ('*', '*'));
        let whole = String::from_iter(whole);
        if let Some(dump) = &self.dump {
            let pattern = Pattern::new(&whole).map_err(io::Error::other)?;
            let fits = |path: &&PathBuf| pattern.matches_path_with(&PathBuf::from_iter(*path), AS_A_SHELL);
            return Ok(dump.keys().filter(fits).cloned().collect());
        }
        let parent = &pattern[..pattern[..wildcard].rfind('/').map_or(0, |slash| slash + 1)];
        fs::read_dir(Path::new(".").join(&self.folder).join(parent))?;
        // The crate's own test for hidden files panics at a name that is not UTF-8.
        let paths = glob::glob(&whole).map_err(io::Error::other)?.map(|path| path.map_err(io::Error::from));
        let is_hidden =
            |path: &Path| path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
        let wants_hidden = is_hidden(Path::new(pattern));
        paths.filter(|path| wants_hidden || !path.as_ref().is_ok_and(|path| is_hidden(path))).collect()
    }

    /// The outer error ends the import; the inner one is about this file alone.
    pub fn read(&mut self, path: &Path) -> anyhow::Result<io::Result<String>> {
        if let Some(dump) = &self.dump {
            return match dump.get(path).cloned() {
                Some(text) => self.text(text.as_bytes()),
                None => Ok(Err(io::Error::other("it has no section in this input"))),
            };
        }
        // Opening a pipe would wait for ever.
        let opened = fs::metadata(path).and_then(|it| match it.is_file() {
            true => File::open(path),
            false => Err(io::Error::other(format!("{} is not a file", path.display()))),
        });
        opened.map_or_else(|error| Ok(Err(error)), |file| self.text(file))
    }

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

/// The files in the output of `nginx -T`, the main one first. None in any other text.
fn sections(text: &str) -> Vec<(PathBuf, String)> {
    let mut sections: Vec<(PathBuf, String)> = Vec::new();
    for line in text.lines() {
        let heading = line.trim().strip_prefix("# configuration file ").and_then(|it| it.strip_suffix(':'));
        // What nginx says on standard error is often saved along with it.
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
