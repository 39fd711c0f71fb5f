//! Runs the command on files in a folder of its own.

use std::fs::{self, File};
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::process::nilgate;

/// One a minute, so that no quota comes back while a test runs.
pub const ZONE: &str = "limit_req_zone $binary_remote_addr zone=z:1m rate=1r/m;";

#[derive(Debug, PartialEq)]
pub struct Import {
    pub code: Option<i32>,
    pub text: String,
    pub report: String,
}

pub fn folder<T: AsRef<[u8]>>(files: &[(&str, T)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    folder
}

impl Import {
    pub fn of(config: impl AsRef<[u8]>) -> Self {
        Self::with(config, "")
    }

    pub fn with(config: impl AsRef<[u8]>, flags: &str) -> Self {
        Self::run(folder(&[("nginx.conf", config)]).path(), &format!("nginx.conf {flags}"))
    }

    /// Standard input is the folder's `nginx.conf`.
    pub fn run(folder: &Path, arguments: &str) -> Self {
        let mut command = nilgate();
        command.arg("import-nginx").args(arguments.split_whitespace()).current_dir(folder);
        let output = command.stdin(File::open(folder.join("nginx.conf")).unwrap()).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), text: text(output.stdout), report: text(output.stderr) }
    }

    #[track_caller]
    pub fn policy(&self) -> Value {
        assert_eq!(self.code, Some(0), "{}", self.report);
        serde_json::from_str(&self.text).unwrap()
    }

    #[track_caller]
    pub fn fails(&self, message: &str) {
        assert!(self.code == Some(1) && self.report.contains(message), "expected {message:?}: {self:#?}");
        assert_eq!(self.text, "");
    }

    /// The flag for the client's address, with its value. A report names only one.
    #[track_caller]
    pub fn advised_flag(&self) -> &str {
        let pattern = regex_lite::Regex::new(r"--trusted-\w+ \S+").unwrap();
        let mut flags = Vec::from_iter(pattern.find_iter(&self.report).map(|flag| flag.as_str()));
        flags.dedup();
        assert_eq!(flags.len(), 1, "{}", self.report);
        flags[0]
    }

    /// The command that the report prints, on one line.
    pub fn command(&self) -> String {
        let words = self.section("To serve the site in nginx's place:").split_whitespace();
        Vec::from_iter(words.filter(|word| *word != "\\")).join(" ")
    }

    /// The text under one of the report's headings.
    pub fn section(&self, title: &str) -> &str {
        self.report.split("\n\n").find_map(|section| section.strip_prefix(title)).unwrap_or_default()
    }
}
