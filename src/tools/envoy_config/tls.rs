//! TLS: with clients, and with the servers behind.

use std::fs;
use std::io;
use std::net::SocketAddr;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, ensure};
use nilgate_limiter::tls::CertificateFiles;
use serde_json::{Value, json};

use super::watched::replace;
use super::{Endpoint, extension, typed};

const SOCKET: &str = "envoy.transport_sockets.tls";

#[derive(Default, clap::Args)]
pub struct TlsOptions {
    /// Serve HTTPS with this PEM certificate and its chain (repeats; the name that a client asks for chooses)
    #[arg(long, value_name = "FILE")]
    tls_cert: Vec<PathBuf>,
    /// The private key of each --tls-cert, in the same order
    #[arg(long, value_name = "FILE")]
    tls_key: Vec<PathBuf>,
    /// A plain port that redirects to HTTPS (repeats)
    #[arg(long, value_name = "IP:PORT", requires = "tls_cert")]
    pub redirect_listen: Vec<SocketAddr>,
    /// certbot's webroot: --redirect-listen serves its .well-known/acme-challenge
    #[arg(long, value_name = "DIR", requires = "redirect_listen")]
    pub acme_dir: Option<PathBuf>,
}

impl TlsOptions {
    pub fn is_on(&self) -> bool {
        !self.tls_cert.is_empty()
    }

    pub fn certificates(&self) -> Vec<CertificateFiles> {
        let pairs = self.tls_cert.iter().zip(&self.tls_key);
        pairs.map(|(chain, key)| CertificateFiles { chain: chain.clone(), key: key.clone() }).collect()
    }

    /// Returns a warning for each certificate that is out of date. That must not keep the other hosts down.
    pub fn check(&self) -> anyhow::Result<Vec<String>> {
        let [certificates, keys] = [self.tls_cert.len(), self.tls_key.len()];
        ensure!(
            certificates == keys,
            "each --tls-cert needs its --tls-key; there are {certificates} and {keys}"
        );
        if let Some(folder) = &self.acme_dir {
            ensure!(folder.is_dir(), "--acme-dir: {} is not a folder", folder.display());
        }
        let mut warnings = Vec::new();
        for files in self.certificates() {
            if let Some(fault) = files.load()?.untimely() {
                warnings.push(format!("warning: {} {fault}", files.chain.display()));
            }
        }
        Ok(warnings)
    }

    /// The listener's transport socket. With `watched`, the certificates are those that [`publish`] put there.
    pub fn transport_socket(&self, watched: Option<&Path>) -> io::Result<Value> {
        let mut context = json!({"alpn_protocols": ["h2", "http/1.1"]});
        match watched {
            Some(folder) => {
                let secret = |position| -> io::Result<Value> {
                    let path = secret_folder(folder, position)?.join("secret.json");
                    Ok(
                        json!({"name": secret_name(position), "sds_config": {"path_config_source": {"path": path.to_string_lossy()}}}),
                    )
                };
                let secrets = (0..self.tls_cert.len()).map(secret).collect::<io::Result<_>>()?;
                context["tls_certificate_sds_secret_configs"] = secrets;
            }
            None => {
                context["tls_certificates"] =
                    self.certificates().iter().map(by_name).collect::<io::Result<_>>()?
            }
        }
        let message = "envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext";
        Ok(extension(SOCKET, message, json!({"common_tls_context": context})))
    }
}

/// Has Envoy read a certificate's files again. It would not notice certbot's new links, so it watches a folder of ours.
pub fn publish(watched: &Path, position: usize, files: &CertificateFiles) -> io::Result<()> {
    let folder = secret_folder(watched, position)?;
    fs::create_dir_all(&folder)?;
    let mut certificate = by_name(files)?;
    certificate["watched_directory"] = json!({"path": folder.to_string_lossy()});
    let secret = json!({"name": secret_name(position), "tls_certificate": certificate});
    let secret = typed("envoy.extensions.transport_sockets.tls.v3.Secret", secret);
    replace(&folder.join("secret.json"), &json!({"resources": [secret]}))
}

/// A configuration that Envoy takes only if it can serve this certificate.
pub fn trial(files: &CertificateFiles) -> io::Result<Value> {
    let alone = TlsOptions {
        tls_cert: vec![files.chain.clone()],
        tls_key: vec![files.key.clone()],
        ..TlsOptions::default()
    };
    let chain = json!({"transport_socket": alone.transport_socket(None)?});
    let address = json!({"pipe": {"path": "@nilgate-trial"}});
    Ok(json!({"static_resources": {"listeners": [{"address": address, "filter_chains": [chain]}]}}))
}

/// The transport socket that accepts only a certificate for `server`, from one of `authorities` or the system's.
pub fn verifying(server: &Endpoint, authorities: Option<&Path>) -> anyhow::Result<Value> {
    let authorities = match authorities {
        Some(path) => path::absolute(path)?,
        None => openssl_probe::probe().cert_file.with_context(|| {
            format!(
                "this system lists no authorities to verify {}; give --upstream-ca or --limiter-ca",
                server.url()
            )
        })?,
    };
    let kind = if server.needs_dns() { "DNS" } else { "IP_ADDRESS" };
    let mut context = json!({"common_tls_context": {
        // Envoy's default stops at 1.2.
        "tls_params": {"tls_maximum_protocol_version": "TLSv1_3"},
        "validation_context": {
            "trusted_ca": {"filename": authorities.to_string_lossy()},
            "match_typed_subject_alt_names": [{"san_type": kind, "matcher": {"exact": server.host}}],
        },
    }});
    if server.needs_dns() {
        context["sni"] = json!(server.host);
    }
    Ok(extension(SOCKET, "envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext", context))
}

/// The listener filter that works out a client's fingerprint.
pub fn inspector() -> Value {
    extension(
        "envoy.filters.listener.tls_inspector",
        "envoy.extensions.filters.listener.tls_inspector.v3.TlsInspector",
        json!({"enable_ja4_fingerprinting": true}),
    )
}

/// The HTTP filter that puts the fingerprint where `tls:ja4` reads it.
pub fn ja4_filter() -> Value {
    super::filter::filter_state("nilgate-ja4", "nilgate.ja4", "%TLS_JA4_FINGERPRINT%")
}

fn by_name(files: &CertificateFiles) -> io::Result<Value> {
    let file = |path| path::absolute(path).map(|path| json!({"filename": path.to_string_lossy()}));
    Ok(json!({"certificate_chain": file(&files.chain)?, "private_key": file(&files.key)?}))
}

fn secret_name(position: usize) -> String {
    format!("certificate-{}", position + 1)
}

fn secret_folder(watched: &Path, position: usize) -> io::Result<PathBuf> {
    path::absolute(watched.join(secret_name(position)))
}
