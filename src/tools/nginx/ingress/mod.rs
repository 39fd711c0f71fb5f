//! Imports Ingress resources. They become the directives that ingress-nginx would make, and are imported as those.

mod annotations;
mod resource;
mod servers;

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use self::resource::{Ingress, Source};
use super::output::Report;
use super::translate;
use crate::{Output, policy_file, yaml};

const MAX_BYTES: usize = 32 << 20;

#[derive(clap::Args)]
pub struct IngressOptions {
    /// The output of `kubectl get ingress -A -o yaml`, or manifests; `-` is standard input
    file: PathBuf,
    /// Import the Ingresses of this class, and those with none
    #[arg(long, value_name = "NAME", default_value = "nginx")]
    class: String,
    /// Fail, and print no policy, if anything could not be carried over
    #[arg(long)]
    strict: bool,
}

/// Returns the policy. The report goes to `output`, even if `--strict` then fails.
pub fn import_ingress(options: &IngressOptions, output: &dyn Output) -> anyhow::Result<String> {
    let is_piped = options.file.as_os_str() == "-";
    let name = if is_piped { "stdin".into() } else { options.file.display().to_string() };
    let path = if is_piped { Path::new("/dev/stdin") } else { &options.file };
    let documents =
        policy_file::read_up_to(path, MAX_BYTES, |_| true).and_then(|text| yaml::documents(&text));
    let documents = documents.with_context(|| name.clone())?;

    let report = Report::default();
    let source = Source::new(&name);
    let mut ingresses = Vec::new();
    for document in &documents {
        let resources =
            document.resources().into_iter().filter(|(_, resource)| resource["kind"] == "Ingress");
        ingresses.extend(resources.map(|(path, resource)| Ingress {
            source: &source,
            document,
            path,
            resource,
        }));
    }
    ensure!(
        !ingresses.is_empty(),
        "{name}: there is no Ingress; give the output of `kubectl get ingress -A -o yaml`"
    );
    ingresses.retain(|ingress| match ingress.class() {
        Some(class) if class != options.class => {
            let text = format!(
                "Its class is {class:?}, so it is left out. If ingress-nginx serves that, give --class."
            );
            report.gap(&ingress.whole(), text);
            false
        }
        _ => true,
    });
    // Of two that claim one path, the older wins.
    ingresses
        .sort_by_key(|ingress| ingress.resource["metadata"]["creationTimestamp"].as_str().unwrap_or("~"));

    let root = servers::configuration(&source, &ingresses, &report);
    let policy = translate(&root, None, &report, |_, _| {
        report.advise(
            "The controller's ConfigMap is not read. Carry over its limit-req-status-code, its own address lists, and \
             how it finds the client: use-forwarded-headers, proxy-real-ip-cidr or use-proxy-protocol.",
        );
    })?;
    report.deliver(options.strict, output).map(|()| policy)
}
