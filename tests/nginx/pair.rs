//! Real nginx on a configuration, and real Envoy on its import, before one origin.

use std::net::SocketAddr;

use tempfile::TempDir;
use tokio::sync::watch;

use crate::import::{Import, folder};
use crate::support::client::{self, Request};
use crate::support::envoy::Envoy;
use crate::support::nginx::{around, nginx};
use crate::support::origin::{Origin, Seen};
use crate::support::process::{Process, free_address};

/// Stands for a connection that was closed with no response.
pub const DROPPED: u16 = 0;

pub struct Pair {
    /// nginx's, then Envoy's.
    pub addresses: [SocketAddr; 2],
    pub origin: Origin,
    /// While true, the origin does not answer requests with `x-hold`.
    pub holds: watch::Sender<bool>,
    import: Import,
    _servers: (Process, Envoy, TempDir),
}

impl Pair {
    /// `http` is the inside of that block, in which `LISTEN` is a `listen` directive and `PASS` a `proxy_pass`.
    /// The import must be complete. Envoy gets the flag that its report advises.
    pub async fn start(http: &str) -> Self {
        Self::with(http, "--strict").await
    }

    /// `flags` are those of the import.
    pub async fn with(http: &str, flags: &str) -> Self {
        let (holds, is_held) = watch::channel(true);
        let origin = Origin::with(move |seen: Seen| {
            let mut is_held = is_held.clone();
            async move { drop(is_held.wait_for(|is_held| !is_held || seen.header("x-hold").is_none()).await) }
        })
        .await;
        let address = free_address();
        let http = http.replace("LISTEN", &format!("listen {address}"));
        let http = http.replace("PASS", &format!("proxy_pass http://{}", origin.address));
        let folder = folder(&[("nginx.conf", around(&http))]);
        let mut process = Process::spawn(&mut nginx(&folder));
        process.listening(address).await;
        let import = Import::run(folder.path(), &format!("nginx.conf {flags}"));
        let (flag, value) = import.advised_flag().split_once(' ').unwrap();
        let builder = Envoy::builder(&import.policy(), origin.address).trusting_nobody().flag(flag, value);
        let envoy = builder.workers(1).start().await;
        Self {
            addresses: [address, envoy.address],
            origin,
            holds,
            import,
            _servers: (process, envoy, folder),
        }
    }

    /// The status that both give. `ask` is `CLIENT METHOD PATH`, then any headers as `name:value`.
    pub async fn status(&self, ask: &str) -> u16 {
        let mut answers = Vec::new();
        for address in self.addresses {
            let before = self.origin.count();
            let status = request(address, ask).try_send().await.map_or(DROPPED, |reply| reply.status);
            assert!(
                status == 200 || self.origin.count() == before,
                "{ask}: the origin saw a refused request"
            );
            answers.push(status);
        }
        assert_eq!(answers[0], answers[1], "nginx, then Envoy: {ask}\n{}", self.import.text);
        answers[0]
    }

    /// Asks each as many times as it has statuses. Two that agree on the wrong thing fail too.
    pub async fn expect(&self, steps: &[(&str, &[u16])]) {
        for (ask, statuses) in steps {
            for (turn, status) in statuses.iter().enumerate() {
                assert_eq!(self.status(ask).await, *status, "{ask}, turn {turn}");
            }
        }
    }
}

pub fn request(address: SocketAddr, ask: &str) -> Request {
    let words: Vec<_> = ask.split(' ').collect();
    let headers = words[3..].iter().map(|header| header.split_once(':').unwrap());
    let request = client::request(address, words[1], words[2]).from(words[0]);
    headers.fold(request, |request, (name, value)| request.header(name, value))
}
