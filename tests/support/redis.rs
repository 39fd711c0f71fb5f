//! A private Redis server that keeps nothing on disk.

use std::net::SocketAddr;
use std::process::Command;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, FromRedisValue, RedisResult, ToRedisArgs};
use tempfile::TempDir;

use super::process::{PATIENCE, Process, free_address, tool};

pub struct Redis {
    pub address: SocketAddr,
    pub process: Process,
    command: Command,
    password: Option<String>,
    _folder: TempDir,
}

impl Redis {
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    /// `arguments` are `redis-server`'s. A `--requirepass` among them shows in [`Self::url`].
    pub async fn start_with(arguments: &[&str]) -> Self {
        Self::start_configured("", arguments).await
    }

    /// With a configuration file of its own, which a Sentinel needs.
    pub async fn start_configured(configuration: &str, arguments: &[&str]) -> Self {
        let (address, folder) = (free_address(), TempDir::new().unwrap());
        let file = folder.path().join("redis.conf");
        let port = address.port();
        std::fs::write(&file, format!("bind 127.0.0.1\nport {port}\nsave \"\"\n{configuration}")).unwrap();
        let mut command = Command::new(tool("redis-server", "NILGATE_REDIS_SERVER"));
        command.arg(file).args(arguments).current_dir(folder.path());
        let mut process = Process::spawn(&mut command);
        process.listening(address).await;
        let password =
            arguments.iter().skip_while(|it| **it != "--requirepass").nth(1).map(|it| it.to_string());
        Self { address, process, command, password, _folder: folder }
    }

    pub fn url(&self) -> String {
        let login = self.password.as_ref().map(|password| format!(":{password}@")).unwrap_or_default();
        format!("redis://{login}{}", self.address)
    }

    /// Kills it if it runs, and starts it empty on the same port.
    pub async fn restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn(&mut self.command);
        self.process.listening(self.address).await;
    }

    pub async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE))
            .set_response_timeout(Some(PATIENCE));
        Client::open(self.url())?.get_multiplexed_async_connection_with_config(&config).await
    }

    /// Runs one command, as in `redis.run::<u64>(&["DBSIZE"]).await`.
    pub async fn run<T: FromRedisValue>(&self, words: &[impl ToRedisArgs]) -> T {
        self.try_run(words).await.unwrap()
    }

    pub async fn try_run<T: FromRedisValue>(&self, words: &[impl ToRedisArgs]) -> RedisResult<T> {
        redis::Cmd::new().arg(words).query_async(&mut self.connect().await?).await
    }
}
