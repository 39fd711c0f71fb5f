//! A folder away from the checkout, in which to run commands.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::envoy;
use super::process::{Process, eventually, nilgate};

pub struct Shell(TempDir);

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Shell {
    /// The policy is in `policy.json`.
    pub fn with(policy: impl AsRef<[u8]>) -> Self {
        let shell = Self(TempDir::new().unwrap());
        shell.write("policy.json", policy);
        shell
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// `line` is split at spaces. NILGATE_PROGRAM names a release to try in place of this build.
    pub fn command(&self, line: &str) -> Command {
        let mut command = std::env::var_os("NILGATE_PROGRAM").map_or_else(nilgate, Command::new);
        command.args(line.split_whitespace()).current_dir(self.0.path()).env("TMPDIR", self.0.path());
        command
            .env_remove("NILGATE_TOKEN")
            .env_remove("NILGATE_SECRET")
            .env_remove("NILGATE_REDIS")
            .env("NILGATE_ENVOY", envoy::program());
        command
    }

    /// Starts `nilgate run` on the policy, and returns once it serves.
    pub async fn run(&self, flags: &str) -> Process {
        let mut process = Process::spawn(&mut self.command(&format!("run --policy policy.json {flags}")));
        logged(&mut process, "metrics at").await;
        process
    }

    pub fn nilgate(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.command(line))
    }
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn fails(self, code: i32, message: &str) {
        assert!(self.code == Some(code) && self.stderr.contains(message), "expected {message:?}: {self:#?}");
        assert_eq!(self.stdout, "");
    }

    pub fn yaml(self) -> Value {
        serde_norway::from_str(&self.succeeds().stdout).unwrap()
    }
}

/// `limit` requests an hour to /limited from each address.
pub fn limited(limit: u32) -> Value {
    json!({"version": 1, "routes": [{
        "name": "limited",
        "match": {"path": "/limited"},
        "limits": [{"name": "per-ip", "key": ["ip"], "limit": limit, "window": "1h"}],
    }]})
}

/// The same for each `user` of a JSON body, which it must have.
pub fn limited_by_body(limit: u32) -> Value {
    let mut policy = limited(limit);
    policy["routes"][0]["limits"] = json!([{"name": "per-user", "key": ["json:/user"], "on_missing": "reject", "limit": limit, "window": "1h"}]);
    policy
}

pub async fn logged(process: &mut Process, text: &str) {
    eventually(&format!("the log says {text:?}"), async || {
        assert!(process.exit_status().is_none(), "the command exited");
        process.log().contains(text)
    })
    .await;
}

pub fn children(process: &Process) -> Vec<u32> {
    let listed = Outcome::of(Command::new("ps").args(["-A", "-o", "ppid=", "-o", "pid="])).succeeds().stdout;
    let prefix = format!("{} ", process.id());
    listed.lines().filter_map(|line| line.trim().strip_prefix(&prefix)?.trim().parse().ok()).collect()
}

/// An orphan that has exited stays a zombie where nothing collects it, as in some containers.
pub fn is_running(id: u32) -> bool {
    let state = Outcome::of(Command::new("ps").args(["-o", "stat=", "-p", &id.to_string()])).stdout;
    !matches!(state.trim().chars().next(), None | Some('Z'))
}
