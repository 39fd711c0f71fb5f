//! A private Prometheus on the shipped configuration and rules, and `promtool`.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::client;
use crate::support::process::{Process, eventually, free_address, repository, tool};

pub type Labels = BTreeMap<String, String>;

pub struct Prometheus {
    address: SocketAddr,
    _process: Process,
    _folder: TempDir,
}

impl Prometheus {
    /// Returns once it has scraped every target.
    pub async fn start(envoys: &[SocketAddr], limiters: &[SocketAddr]) -> Self {
        let mut config = read("prometheus.yml");
        config["global"] = json!({"scrape_interval": "1s", "evaluation_interval": "1s"});
        config["rule_files"] = json!([shipped(config["rule_files"][0].as_str().unwrap())]);
        for (job, targets) in [envoys, limiters].into_iter().enumerate() {
            config["scrape_configs"][job]["static_configs"][0]["targets"] = json!(targets);
        }
        let (address, folder) = (free_address(), TempDir::new().unwrap());
        fs::write(folder.path().join("prometheus.yml"), config.to_string()).unwrap();
        let mut command = Command::new(tool("prometheus", "NILGATE_PROMETHEUS"));
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]).current_dir(folder.path());
        let mut process = Process::spawn(command.arg(format!("--web.listen-address={address}")));
        process.listening(address).await;
        eventually("Prometheus is ready", async || client::get(address, "/-/ready").status().await == 200)
            .await;
        let prometheus = Self { address, _process: process, _folder: folder };
        prometheus.finds(&format!("sum(up) == {}", envoys.len() + limiters.len())).await;
        prometheus
    }

    /// Waits until the query has data.
    pub async fn finds(&self, query: &str) {
        eventually(&format!("there is data for {query}"), async || self.has(query).await).await;
    }

    /// Grafana draws nothing for a value that is not a number.
    pub async fn has(&self, query: &str) -> bool {
        self.query(query, None).await.values().any(|value| value.is_finite())
    }

    /// `time` is in Unix seconds, and `None` is now.
    pub async fn query(&self, query: &str, time: Option<u64>) -> BTreeMap<Labels, f64> {
        let escaped = String::from_iter(query.bytes().map(|byte| format!("%{byte:02x}")));
        let time = time.map(|time| format!("&time={time}")).unwrap_or_default();
        let data = self.get(&format!("query?query={escaped}{time}"), query).await;
        let sample = |sample: &Value| {
            let labels = serde_json::from_value(sample["metric"].clone()).unwrap();
            (labels, sample["value"][1].as_str().unwrap().parse().unwrap())
        };
        data["result"].as_array().unwrap().iter().map(sample).collect()
    }

    pub async fn assert_no_rule_failed(&self) {
        for group in self.get("rules", "the rules").await["groups"].as_array().unwrap() {
            for rule in group["rules"].as_array().unwrap() {
                assert_eq!(rule["health"], "ok", "{rule}");
            }
        }
    }

    async fn get(&self, path: &str, what: &str) -> Value {
        let mut answer = client::get(self.address, &format!("/api/v1/{path}")).send().await.json();
        assert_eq!(answer["status"], "success", "{what}: {answer}");
        answer["data"].take()
    }
}

pub fn promtool() -> Command {
    Command::new(tool("promtool", "NILGATE_PROMTOOL"))
}

pub fn shipped(file: &str) -> PathBuf {
    repository().join("envoy/monitoring").join(file)
}

/// A shipped file, in YAML or JSON.
pub fn read(file: &str) -> Value {
    serde_norway::from_slice(&fs::read(shipped(file)).unwrap()).unwrap()
}
