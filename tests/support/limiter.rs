//! A private `nilgate limiter`.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::process::Command;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::process::{ADMIN_TOKEN, PUBLISH_TOKEN, Process, TOKEN, eventually, free_address, nilgate};

pub struct Limiter {
    pub address: SocketAddr,
    pub process: Process,
    command: Command,
}

impl Limiter {
    /// Takes [`TOKEN`], and is ready when this returns.
    pub async fn start(redis_url: &str) -> Self {
        Self::start_with(&["--redis", redis_url]).await
    }

    /// `arguments` are all but `--listen`, so they include `--redis`.
    pub async fn start_with(arguments: &[impl AsRef<OsStr>]) -> Self {
        let limiter = Self::launch(|command| command.args(arguments)).await;
        limiter.ready().await;
        limiter
    }

    /// Waits only until it listens.
    pub async fn launch(configure: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let (address, mut command) = (free_address(), nilgate());
        command.args(["limiter", "--listen", &address.to_string()]);
        configure(
            command
                .env("NILGATE_TOKEN", TOKEN)
                .env("NILGATE_ADMIN_TOKEN", ADMIN_TOKEN)
                .env("NILGATE_PUBLISH_TOKEN", PUBLISH_TOKEN)
                .env_remove("NILGATE_REDIS"),
        );
        let mut process = Process::spawn(&mut command);
        process.listening(address).await;
        Self { address, process, command }
    }

    /// Kills it if it runs, starts it on the same port, and waits until it is ready.
    pub async fn restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn(&mut self.command);
        self.process.listening(self.address).await;
        self.ready().await;
    }

    pub async fn ready(&self) {
        eventually("the limiter is ready", async || self.get("/readyz").await.0 == 200).await;
    }

    /// The status and the body.
    pub async fn get(&self, path: &str) -> (u16, String) {
        let (mut stream, mut reply) = (TcpStream::connect(self.address).await.unwrap(), String::new());
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        stream.read_to_string(&mut reply).await.unwrap();
        (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.into())
    }

    /// The value of one series, named with its labels as `/metrics` prints it; 0 when it is absent.
    pub async fn metric(&self, series: &str) -> u64 {
        let (_, text) = self.get("/metrics").await;
        text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok()).unwrap_or(0)
    }
}
