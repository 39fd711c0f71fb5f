//! A private MariaDB or PostgreSQL.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Signal, geteuid};
use sqlx::{AssertSqlSafe, Connection, MySqlConnection, PgConnection};
use tempfile::TempDir;

use super::envoy::output;
use super::process::{Process, eventually, free_address, tool};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    MariaDb,
    Postgres,
}

pub struct Database {
    pub address: SocketAddr,
    pub process: Process,
    pub kind: Kind,
    command: Command,
    _folder: TempDir,
}

/// One connection, for a transaction that stays open.
pub enum Session {
    MariaDb(MySqlConnection),
    Postgres(PgConnection),
}

impl Database {
    pub async fn start() -> Self {
        Self::of(Kind::MariaDb).await
    }

    pub async fn of(kind: Kind) -> Self {
        let (address, folder) = (free_address(), TempDir::new().unwrap());
        let mut command = match kind {
            Kind::MariaDb => mariadb(&folder, address),
            Kind::Postgres => postgres(&folder, address),
        };
        let database =
            Self { address, process: Process::spawn(&mut command), kind, command, _folder: folder };
        database.ready().await;
        database
    }

    pub fn url(&self) -> String {
        match self.kind {
            Kind::MariaDb => format!("mysql://root@{}/site", self.address),
            Kind::Postgres => format!("postgres://root@{}/postgres", self.address),
        }
    }

    /// Not by a kill, from which a database that has never flushed does not recover.
    pub async fn stop(&mut self) {
        self.process.signal(if self.kind == Kind::Postgres { Signal::INT } else { Signal::TERM });
        eventually("the database stops", async || self.process.exit_status().is_some()).await;
    }

    pub async fn resume(&mut self) {
        self.process = Process::spawn(&mut self.command);
        self.ready().await;
    }

    pub async fn run(&self, statements: &str) {
        self.session().await.unwrap().run(statements).await;
    }

    /// The first column, which is text; nothing if the query fails.
    pub async fn column(&self, query: &str) -> Vec<String> {
        let rows = match self.session().await.unwrap() {
            Session::MariaDb(mut it) => sqlx::query_scalar(AssertSqlSafe(query)).fetch_all(&mut it).await,
            Session::Postgres(mut it) => sqlx::query_scalar(AssertSqlSafe(query)).fetch_all(&mut it).await,
        };
        rows.unwrap_or_default()
    }

    pub async fn session(&self) -> sqlx::Result<Session> {
        Ok(match self.kind {
            Kind::MariaDb => Session::MariaDb(MySqlConnection::connect(&self.url()).await?),
            Kind::Postgres => Session::Postgres(PgConnection::connect(&self.url()).await?),
        })
    }

    async fn ready(&self) {
        eventually("the database answers", async || self.session().await.is_ok()).await;
    }
}

impl Drop for Database {
    /// Killed, PostgreSQL would leave its shared memory behind.
    fn drop(&mut self) {
        if self.kind == Kind::Postgres && self.process.exit_status().is_none() {
            self.process.signal(Signal::QUIT);
            self.process.wait();
        }
    }
}

impl Session {
    pub async fn run(&mut self, statements: &str) {
        let statements = sqlx::raw_sql(AssertSqlSafe(statements));
        match self {
            Self::MariaDb(connection) => drop(statements.execute(connection).await.unwrap()),
            Self::Postgres(connection) => drop(statements.execute(connection).await.unwrap()),
        }
    }
}

fn mariadb(folder: &TempDir, address: SocketAddr) -> Command {
    fs::create_dir(folder.path().join("site")).unwrap();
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
    command.args(geteuid().is_root().then_some("--user=root"));
    command
}

fn postgres(folder: &TempDir, address: SocketAddr) -> Command {
    let program = |name: &str| {
        let path = tool(name, &format!("NILGATE_{}", name.to_uppercase()));
        let mut command = Command::new(path.canonicalize().unwrap_or(path));
        command.current_dir(folder.path()).args(["-D", "data"]);
        if geteuid().is_root() {
            std::os::unix::fs::chown(folder.path(), Some(NOBODY), None).unwrap();
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    };
    output(program("initdb").args([
        "--username=root",
        "--auth=trust",
        "--encoding=UTF8",
        "--no-locale",
        "--no-sync",
    ]));
    let mut command = program("postgres");
    command
        .args(["-h", "127.0.0.1", "-k", "", "-F", "-c", "dynamic_shared_memory_type=mmap", "-p"])
        .arg(address.port().to_string());
    command
}
