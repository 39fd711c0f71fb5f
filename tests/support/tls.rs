//! An authority of the test's own, and a client that trusts it.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::client::Failure;
use super::envoy::output;

/// A folder with `authority.pem`, and `stranger.pem`, an authority that signs nothing.
pub struct Certificates(TempDir);

impl Certificates {
    pub fn new() -> Self {
        let certificates = Self(TempDir::new().unwrap());
        certificates.make("authority", "");
        certificates.make("stranger", "");
        certificates
    }

    /// Makes `NAME.pem` and `NAME.key` for a subject such as `DNS:localhost`. Returns the flags that serve them.
    pub fn issue(&self, name: &str, subject: &str) -> String {
        let extensions = format!("-addext subjectAltName={subject} -addext basicConstraints=CA:FALSE");
        self.make(name, &format!("-CA authority.pem -CAkey authority.key {extensions}"));
        format!("--tls-cert {0}.pem --tls-key {0}.key", self.path(name))
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// Points the links `live.pem` and `live.key` at these files, as certbot does.
    pub fn link(&self, certificate: &str, key: &str) {
        for (link, target) in [("live.key", key), ("live.pem", certificate)] {
            let _ = fs::remove_file(self.path(link));
            std::os::unix::fs::symlink(target, self.path(link)).unwrap();
        }
    }

    /// Whether `address` shows the certificate in `file` to a client that asks for `name`.
    pub async fn is_shown(&self, file: &str, address: SocketAddr, name: &str) -> bool {
        let stream = connect(address, name, self.path("authority.pem").as_ref(), false).await.unwrap();
        stream.get_ref().1.peer_certificates().unwrap()[0]
            == CertificateDer::from_pem_file(self.path(file)).unwrap()
    }

    fn make(&self, name: &str, options: &str) {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
             -subj /CN={name} -keyout {name}.key -out {name}.pem {options}"
        );
        output(Command::new("openssl").args(arguments.split_whitespace()).current_dir(&self.0));
    }
}

pub async fn connect(
    address: SocketAddr,
    name: &str,
    authority: &Path,
    http2: bool,
) -> Result<TlsStream<TcpStream>, Failure> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(authority)?)?;
    #[expect(deprecated, reason = "ring has no post-quantum exchange, but the Redis and SQL clients link it")]
    let mut config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![if http2 { "h2" } else { "http/1.1" }.into()];
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(TlsConnector::from(Arc::new(config)).connect(name.to_owned().try_into()?, stream).await?)
}
