//! A real Envoy, on the configuration that `nilgate envoy` prints.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::client::{self, Request};
use super::origin::Origin;
use super::process::{Process, TOKEN, eventually, free_address, nilgate, tool};

/// The value of NILGATE_SECRET, unless a test sets another.
pub const SECRET: &str = "a-secret-for-tests-0123456789abcdef";
/// The files that `--watch-dir` writes.
const ENTRIES: [&str; 2] = ["nilgate", "nilgate-body"];

pub struct Envoy {
    pub address: SocketAddr,
    pub admin: SocketAddr,
    pub process: Process,
    generator: Generator,
}

type Edit = Box<dyn FnOnce(&mut Value) + Send>;

#[must_use]
pub struct Builder {
    policy: Value,
    generator: Generator,
    workers: u32,
    trusts_loopback: bool,
    edits: Vec<Edit>,
}

/// Runs `nilgate envoy`.
struct Generator {
    folder: TempDir,
    flags: Vec<String>,
    variables: Vec<(String, String)>,
}

impl Envoy {
    pub async fn start(policy: &Value, origin: &Origin) -> Self {
        Self::builder(policy, origin.address).start().await
    }

    pub fn builder(policy: &Value, upstream: SocketAddr) -> Builder {
        let generator =
            Generator { folder: TempDir::new().unwrap(), flags: Vec::new(), variables: Vec::new() };
        Builder { policy: policy.clone(), generator, workers: 2, trusts_loopback: true, edits: Vec::new() }
            .flag("--upstream", upstream)
            .env("NILGATE_TOKEN", TOKEN)
            .env("NILGATE_SECRET", SECRET)
    }

    pub fn get(&self, path: &str) -> Request {
        self.request("GET", path)
    }

    pub fn post(&self, path: &str) -> Request {
        self.request("POST", path)
    }

    pub fn request(&self, method: &str, path: &str) -> Request {
        client::request(self.address, method, path)
    }

    /// The sum of the Prometheus series of that name that have these labels.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        metric(self.admin, name, labels).await
    }

    /// One of Envoy's own statistics, by its dotted name.
    pub async fn stat(&self, name: &str) -> u64 {
        stat(self.admin, name).await
    }

    /// Returns once every worker has the policy. Needs [`Builder::reloadable`].
    pub async fn reload(&self, policy: &Value) {
        assert!(self.push(|| drop(self.generator.print(policy))).await, "Envoy rejected the policy");
    }

    /// Hands Envoy a policy that no command has checked, and returns whether it was accepted.
    pub async fn reload_unchecked(&self, policy: &str) -> bool {
        let path = self.generator.watched(ENTRIES[0]);
        let mut file: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        file["resources"][0]["typed_config"]["config"]["configuration"]["value"] = json!(policy);
        fs::write(path.with_extension("new"), file.to_string()).unwrap();
        self.push(|| fs::rename(path.with_extension("new"), &path).unwrap()).await
    }

    async fn push(&self, write: impl FnOnce()) -> bool {
        let content = |entry| fs::read(self.generator.watched(entry)).expect("this Envoy is not reloadable");
        let count = async |entry, outcome| {
            self.stat(&format!("extension_config_discovery.http_filter.{entry}.{outcome}")).await
        };
        let mut before = Vec::new();
        for entry in ENTRIES {
            before.push((
                entry,
                content(entry),
                count(entry, "config_reload").await,
                count(entry, "config_fail").await,
            ));
        }
        write();
        let mut accepted = true;
        for (entry, _, reloads, failures) in before.into_iter().filter(|old| old.1 != content(old.0)) {
            eventually("Envoy reads the policy", async || {
                accepted &= count(entry, "config_fail").await == failures;
                !accepted || count(entry, "config_reload").await > reloads
            })
            .await;
        }
        accepted
    }
}

impl Drop for Envoy {
    fn drop(&mut self) {
        let log = self.process.log();
        let signs = ["panicked at", "Uncaught RuntimeError", "Wasm VM failed", "Caught Segmentation fault"];
        // Envoy reports a refused policy as a failure of the VM that tried it.
        let mut lines = log.lines().filter(|line| !line.contains("Failed to configure base Wasm plugin"));
        let crash = lines.find(|line| signs.iter().any(|sign| line.contains(sign)));
        assert!(crash.is_none() || std::thread::panicking(), "the filter crashed: {crash:?}");
    }
}

impl Builder {
    pub fn workers(mut self, workers: u32) -> Self {
        self.workers = workers;
        self
    }

    /// Repeats. A policy with no `limiter` section is given one.
    pub fn limiter(self, address: SocketAddr) -> Self {
        self.flag("--limiter", address)
    }

    /// A flag of `nilgate envoy`.
    pub fn flag(mut self, name: &str, value: impl ToString) -> Self {
        self.generator.flags.extend([name.to_owned(), value.to_string()]);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.generator.variables.push((name.into(), value.into()));
        self
    }

    /// Leaves out `--trusted-proxies 127.0.0.0/8`, on which [`Request::from`] relies.
    pub fn trusting_nobody(mut self) -> Self {
        self.trusts_loopback = false;
        self
    }

    pub fn reloadable(self) -> Self {
        let folder = self.generator.folder.path().to_owned();
        self.flag("--watch-dir", folder.display())
    }

    /// Changes the bootstrap before Envoy reads it. See [`manager`].
    pub fn edit(mut self, edit: impl FnOnce(&mut Value) + Send + 'static) -> Self {
        self.edits.push(Box::new(edit));
        self
    }

    pub async fn start(self) -> Envoy {
        let mut envoy = self.spawn();
        envoy.process.listening(envoy.admin).await;
        eventually("Envoy is ready", async || {
            assert!(envoy.process.exit_status().is_none(), "Envoy exited");
            let reply =
                client::get(envoy.admin, "/stats?filter=listener_manager.workers_started").try_send().await;
            reply.is_ok_and(|reply| reply.text().trim().ends_with(": 1"))
        })
        .await;
        envoy
    }

    /// Does not wait, for tests of an Envoy that must not start.
    pub fn spawn(mut self) -> Envoy {
        let (address, admin) = (free_address(), free_address());
        let folder = self.generator.folder.path().to_owned();
        let (module, config) = (folder.join("nilgate.wasm"), folder.join("envoy.json"));
        output(nilgate().arg("wasm").arg(&module));
        if self.trusts_loopback {
            self = self.flag("--trusted-proxies", "127.0.0.0/8");
        }
        self = self.flag("--listen", address).flag("--admin", admin).flag("--wasm", module.display());

        let mut bootstrap = self.generator.print(&self.policy);
        // So that concurrent requests meet every worker.
        bootstrap["static_resources"]["listeners"][0]["connection_balance_config"] =
            json!({"exact_balance": {}});
        self.edits.into_iter().for_each(|edit| edit(&mut bootstrap));
        fs::write(&config, bootstrap.to_string()).unwrap();

        // A burst takes more descriptors, here and in Envoy, than the usual soft limit.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let mut command = command(&config);
        command.args(["--concurrency", &self.workers.to_string()]).envs(self.generator.variables.clone());
        Envoy { address, admin, process: Process::spawn(&mut command), generator: self.generator }
    }
}

impl Generator {
    fn print(&self, policy: &Value) -> Value {
        let file = self.folder.path().join("policy.json");
        fs::write(&file, policy.to_string()).unwrap();
        let mut command = nilgate();
        command.args(["envoy", "--policy"]).arg(file).args(&self.flags).envs(self.variables.clone());
        serde_norway::from_str(&output(&mut command)).unwrap()
    }

    fn watched(&self, entry: &str) -> PathBuf {
        self.folder.path().join(entry).with_extension("json")
    }
}

/// The HTTP connection manager in a bootstrap: `http_filters`, `route_config` and the rest.
pub fn manager(bootstrap: &mut Value) -> &mut Value {
    &mut bootstrap["static_resources"]["listeners"][0]["filter_chains"][0]["filters"][0]["typed_config"]
}

pub fn program() -> PathBuf {
    tool("envoy", "NILGATE_ENVOY")
}

pub fn command(config: &Path) -> Command {
    let mut command = Command::new(program());
    command.args(["--disable-hot-restart", "--log-level", "warn", "--file-flush-interval-msec", "50"]);
    command.arg("--config-path").arg(config);
    command
}

pub async fn metric(admin: SocketAddr, name: &str, labels: &[(&str, &str)]) -> u64 {
    let text = client::get(admin, "/stats/prometheus?usedonly").send().await.text();
    let has = |series: &str, (label, value): &(&str, &str)| {
        series.split(['{', ',', '}']).any(|pair| pair == format!("{label}=\"{value}\""))
    };
    let samples = text.lines().filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
    samples
        .filter(|(series, _)| series.is_empty() || series.starts_with('{'))
        .filter(|(series, _)| labels.iter().all(|label| has(series, label)))
        .map(|(_, value)| value.parse::<u64>().unwrap())
        .sum()
}

pub async fn stat(admin: SocketAddr, name: &str) -> u64 {
    let text = client::get(admin, &format!("/stats?filter={name}")).send().await.text();
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    value.unwrap_or_else(|| panic!("Envoy has no statistic {name}")).parse().unwrap()
}

/// The standard output of a command that must succeed.
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
