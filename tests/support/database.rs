//! A private MariaDB, with the database `site`.

use std::net::SocketAddr;
use std::process::Command;

use rustix::process::Signal;
use sqlx::{AssertSqlSafe, Connection, MySqlConnection};
use tempfile::TempDir;

use super::process::{Process, eventually, free_address, tool};

pub struct Database {
    pub address: SocketAddr,
    pub process: Process,
    command: Command,
    _folder: TempDir,
}

impl Database {
    pub async fn start() -> Self {
        let (address, folder) = (free_address(), TempDir::new().unwrap());
        std::fs::create_dir(folder.path().join("site")).unwrap();
        let mut command = Command::new(tool("mariadbd", "NILGATE_MARIADB"));
        // With no grant tables it needs no installing.
        command.args([
            "--no-defaults",
            "--skip-grant-tables",
            "--bind-address=127.0.0.1",
            "--innodb-log-file-size=8M",
        ]);
        command
            .arg(format!("--port={}", address.port()))
            .arg("--socket=socket")
            .arg("--datadir")
            .arg(folder.path());
        command.args(rustix::process::geteuid().is_root().then_some("--user=root"));
        let database = Self { address, process: Process::spawn(&mut command), command, _folder: folder };
        database.ready().await;
        database
    }

    pub fn url(&self) -> String {
        format!("mysql://root@{}/site", self.address)
    }

    /// Not by a kill, from which a database that has never flushed does not recover.
    pub async fn stop(&mut self) {
        self.process.signal(Signal::TERM);
        eventually("MariaDB stops", async || self.process.exit_status().is_some()).await;
    }

    pub async fn resume(&mut self) {
        self.process = Process::spawn(&mut self.command);
        self.ready().await;
    }

    pub async fn run(&self, statements: &str) {
        let mut connection = MySqlConnection::connect(&self.url()).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(statements)).execute(&mut connection).await.unwrap();
    }

    /// The first column, which is text; nothing if the query fails.
    pub async fn column(&self, query: &str) -> Vec<String> {
        let mut connection = MySqlConnection::connect(&self.url()).await.unwrap();
        sqlx::query_scalar(AssertSqlSafe(query)).fetch_all(&mut connection).await.unwrap_or_default()
    }

    async fn ready(&self) {
        eventually("MariaDB answers", async || MySqlConnection::connect(&self.url()).await.is_ok()).await;
    }
}
