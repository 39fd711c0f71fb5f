//! A certificate and its key: whether they are fit to serve, and when they have been renewed.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{InconsistentKeys, ServerConfig};
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;
use tracing::{error, info, warn};
use webpki::{EndEntityCert, KeyUsage};

use crate::lock;

const POLL: Duration = Duration::from_millis(500);
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct CertificateFiles {
    pub chain: PathBuf,
    pub key: PathBuf,
}

/// A chain and a key that belong together.
pub struct Certificate {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

/// The contents of both files, or why they cannot be read.
type Reading = Result<[Vec<u8>; 2], String>;

#[derive(Debug)]
struct Current(Mutex<Arc<CertifiedKey>>);

impl CertificateFiles {
    pub fn load(&self) -> anyhow::Result<Certificate> {
        self.parse(&self.read())
    }

    /// Calls `apply` with each certificate that takes the place of the present one, if it is good. Links are followed
    /// anew each time, as certbot moves them. It starts from what the files hold now, and never ends.
    pub fn follow<Apply>(self, mut apply: Apply) -> impl Future<Output = ()>
    where
        Apply: FnMut(Certificate) -> anyhow::Result<()>,
    {
        let mut judged = self.read();
        async move {
            let mut previous = None;
            loop {
                sleep(POLL).await;
                let reading = self.read();
                // The two files are not replaced in one step.
                if reading != judged && previous.as_ref() == Some(&reading) {
                    judged.clone_from(&reading);
                    let path = self.chain.display();
                    let renewal = self.parse(&reading).and_then(|it| match it.untimely() {
                        Some(fault) => bail!("{path} {fault}"),
                        None => apply(it),
                    });
                    match renewal {
                        Ok(()) => info!("renewed the certificate {path}"),
                        Err(fault) => error!("{fault:#}; the previous certificate stays in force"),
                    }
                }
                previous = Some(reading);
            }
        }
    }

    fn read(&self) -> Reading {
        let read = |path: &Path| {
            let mut bytes = Vec::new();
            let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
            read.map(|_| bytes).map_err(|error| format!("cannot read {}: {error}", path.display()))
        };
        Ok([read(&self.chain)?, read(&self.key)?])
    }

    fn parse(&self, reading: &Reading) -> anyhow::Result<Certificate> {
        let [chain, key] = reading.as_ref().map_err(|cause| anyhow::anyhow!("{cause}"))?;
        let [chain, key] =
            [chain, key].map(|bytes| bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes));
        let [chain_path, key_path] = [&self.chain, &self.key].map(|path| path.display());
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(chain).collect();
        let chain = chain.ok().with_context(|| format!("{chain_path} is cut short or damaged"))?;
        ensure!(!chain.is_empty(), "{chain_path} holds no certificate in PEM");
        let key = PrivateKeyDer::from_pem_slice(key)
            .ok()
            .with_context(|| format!("{key_path} holds no private key in PEM, or has a passphrase"))?;
        let certificate = Certificate { chain, key };
        // Envoy takes some keys that cannot be checked here.
        if let Ok(certified) = certificate.certified()
            && certified.keys_match() == Err(InconsistentKeys::KeyMismatch.into())
        {
            bail!("{key_path} is not the key of the first certificate in {chain_path}");
        }
        Ok(certificate)
    }
}

impl Certificate {
    /// What is wrong with its dates, if anything.
    pub fn untimely(&self) -> Option<&'static str> {
        let leaf = EndEntityCert::try_from(self.chain.first()?).ok()?;
        // The dates are checked before the issuer, so with no authority to trust they are all that is checked.
        match leaf.verify_for_usage(&[], &[], &[], UnixTime::now(), KeyUsage::server_auth(), None, None) {
            Err(webpki::Error::CertExpired { .. }) => Some("has expired"),
            Err(webpki::Error::CertNotValidYet { .. }) => Some("is not valid yet"),
            _ => None,
        }
    }

    fn certified(&self) -> anyhow::Result<CertifiedKey> {
        let key = any_supported_type(&self.key)
            .context("the key must be RSA of 2048 to 4096 bits, P-256 or P-384")?;
        Ok(CertifiedKey::new(self.chain.clone(), key))
    }
}

/// Serves HTTP/2 and HTTP/1.1 with this certificate, and with its renewals.
pub(crate) fn acceptor(files: CertificateFiles) -> anyhow::Result<TlsAcceptor> {
    let certificate = files.load()?;
    if let Some(fault) = certificate.untimely() {
        warn!("{} {fault}", files.chain.display());
    }
    let current = Arc::new(Current(Mutex::new(Arc::new(certificate.certified()?))));
    #[expect(deprecated, reason = "ring has no post-quantum exchange, but the Redis and SQL clients link it")]
    let mut config = ServerConfig::builder().with_no_client_auth().with_cert_resolver(current.clone());
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    tokio::spawn(files.follow(move |renewed| {
        *lock(&current.0) = Arc::new(renewed.certified()?);
        Ok(())
    }));
    Ok(Arc::new(config).into())
}

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(lock(&self.0).clone())
    }
}
