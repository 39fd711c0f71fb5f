//! The Envoy program: tries a configuration, and then serves it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Stdio;

use anyhow::{anyhow, ensure};
use nilgate_limiter::tls::CertificateFiles;
use serde_json::Value;
use tokio::process::Command;

use super::RunOptions;
use super::handover::Lineage;
use crate::envoy_config::tls;
use crate::process::Children;

pub const ENVOY: &str = "Envoy";
pub const NO_FILTER: &str =
    "Envoy could not load the filter; its own message is above. It must be 1.36 or later, with Wasm (V8)";
const GET_ENVOY: &str = "Install Envoy 1.36 or later (https://www.envoyproxy.io/docs/envoy/latest/start/install), \
                         or give its path with --envoy";

pub struct Envoy<'a> {
    pub options: &'a RunOptions,
    pub folder: &'a Path,
    pub secrets: &'a BTreeMap<String, String>,
}

impl Envoy<'_> {
    /// Fails if Envoy would not take `bootstrap`. Nothing listens meanwhile.
    pub async fn validate(&self, bootstrap: &Value) -> anyhow::Result<()> {
        let mut command = self.trial("trial.json", bootstrap)?;
        let program = self.options.envoy.display();
        let status = command
            .status()
            .await
            .map_err(|error| anyhow!("cannot start Envoy ({program}): {error}. {GET_ENVOY}"))?;
        let advice = if self.options.proxy.tls.acme_dir.is_some() {
            ". --acme-dir needs Envoy's file server, which 1.36 lacks"
        } else {
            ""
        };
        ensure!(status.success(), "Envoy does not take this configuration; its own message is above{advice}");
        Ok(())
    }

    /// Has Envoy serve each renewal of a certificate, once it has shown that it can. Its own refusal would be silent.
    pub fn follow_certificate(&self, position: usize, files: CertificateFiles) -> anyhow::Result<()> {
        let mut trial = self.trial(&format!("certificate-{position}.json"), &tls::trial(&files)?)?.into_std();
        let folder = self.folder.to_owned();
        tokio::spawn(files.clone().follow(move |_| {
            let is_taken = trial.status()?.success();
            ensure!(is_taken, "Envoy cannot serve {}, and says why above", files.chain.display());
            Ok(tls::publish(&folder, position, &files)?)
        }));
        Ok(())
    }

    pub fn start(
        &self,
        bootstrap: &Value,
        lineage: Option<&Lineage>,
        children: &mut Children,
    ) -> anyhow::Result<()> {
        let mut command = self.command("envoy.json", bootstrap)?;
        command.args([
            "--log-level",
            "warn",
            "--file-flush-interval-msec",
            "200",
            "--drain-strategy",
            "immediate",
        ]);
        match lineage {
            Some(lineage) => lineage.add_flags(&mut command),
            None => _ = command.arg("--disable-hot-restart"),
        }
        command.stdout(if self.options.hides_access_log {
            Stdio::null()
        } else {
            children.relayed_stdout()?
        });
        if let Some(workers) = self.options.workers {
            command.args(["--concurrency", &workers.to_string()]);
        }
        children.spawn(ENVOY, &mut command, GET_ENVOY)
    }

    fn trial(&self, name: &str, bootstrap: &Value) -> anyhow::Result<Command> {
        let mut command = self.command(name, bootstrap)?;
        command.args(["--mode", "validate", "--log-level", "error"]).stdout(Stdio::null()).kill_on_drop(true);
        Ok(command)
    }

    fn command(&self, name: &str, bootstrap: &Value) -> anyhow::Result<Command> {
        let config = self.folder.join(name);
        fs::write(&config, bootstrap.to_string())?;
        let mut command = Command::new(&self.options.envoy);
        command.arg("--config-path").arg(config).envs(self.secrets);
        Ok(command)
    }
}
