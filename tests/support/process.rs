//! Child processes that end with the test, free ports, and polling.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

pub const TOKEN: &str = "a-token-for-tests-0123456789abcdef";
pub const PUBLISH_TOKEN: &str = "a-publish-token-for-tests-0123456789";
pub const ADMIN_TOKEN: &str = "an-admin-token-for-tests-0123456789";
/// Generous, for a busy machine: a test that passes never waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// For [`logging_to`]: a full pipe that nothing reads.
pub const STALLED_READER: &str = "mkfifo log; exec 9<>log; dd if=/dev/zero of=log oflag=nonblock";

pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output = File::options().append(true).open(log.path()).unwrap();
        let spawned = command.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output).spawn();
        let child =
            spawned.unwrap_or_else(|error| panic!("{:?}: {error}; run `make setup`", command.get_program()));
        Self { child, log }
    }

    /// User and system time so far, of the threads that still run. Linux only.
    pub fn cpu_us(&self) -> f64 {
        cpu_us(self.id())
    }

    pub fn resident_mib(&self) -> f64 {
        memory_mib(self.id(), "VmRSS:").unwrap()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Standard output and standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into_owned()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        self.wait();
    }

    pub fn wait(&mut self) {
        let _ = self.child.wait();
    }

    pub async fn listening(&mut self, address: SocketAddr) {
        eventually("the server listens", async || {
            assert!(self.exit_status().is_none(), "the server exited");
            TcpStream::connect(address).is_ok()
        })
        .await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- process {}\n{}", self.id(), lines[lines.len().saturating_sub(30)..].join("\n"));
        }
    }
}

pub fn nilgate() -> Command {
    Command::new(env!("CARGO_BIN_EXE_nilgate"))
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The program that `variable` names, else the one that `make setup` installed, else the one on PATH.
pub fn tool(name: &str, variable: &str) -> PathBuf {
    let installed = Some(repository().join(".tools/bin").join(name)).filter(|path| path.exists());
    std::env::var_os(variable).map(PathBuf::from).or(installed).unwrap_or_else(|| name.into())
}

/// A port below the kernel's own range, locked against every other test process until this one ends.
pub fn free_address() -> SocketAddr {
    static LOCKS: Mutex<Vec<File>> = Mutex::new(Vec::new());
    let folder = std::env::temp_dir().join(format!("nilgate-ports-{}", rustix::process::getuid().as_raw()));
    fs::create_dir_all(&folder).unwrap();
    loop {
        let address = SocketAddr::from(([127, 0, 0, 1], 12_000 + (getrandom::u32().unwrap() % 8000) as u16));
        let lock = File::create(folder.join(address.port().to_string())).unwrap();
        if lock.try_lock().is_ok() && TcpListener::bind(address).is_ok() {
            LOCKS.lock().unwrap().push(lock);
            return address;
        }
    }
}

/// Polls until `condition` holds, and returns how long that took.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) -> Duration {
    let start = Instant::now();
    while !condition().await {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    start.elapsed()
}

/// The most that a process has held so far; `None` once it has exited.
pub fn peak_mib(process: u32) -> Option<f64> {
    memory_mib(process, "VmHWM:")
}

pub fn memory_mib(process: u32, label: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix(label)?.strip_suffix("kB"))?;
    Some(kib.trim().parse::<f64>().ok()? / 1024.0)
}

/// `script` opens descriptor 9, which takes all the output.
pub fn logging_to(script: &str, command: &Command) -> Command {
    let mut wrapper = Command::new("sh");
    wrapper.args(["-c", &format!(r#"{script}; exec "$0" "$@" >&9 2>&1"#)]).arg(command.get_program());
    wrapper.args(command.get_args()).current_dir(command.get_current_dir().unwrap());
    wrapper.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    wrapper
}

/// As [`Process::cpu_us`], for any process.
pub fn cpu_us(process: u32) -> f64 {
    let threads = fs::read_dir(format!("/proc/{process}/task")).unwrap();
    let texts = threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("schedstat")).ok());
    texts.map(|text| text.split(' ').next().unwrap().parse::<f64>().unwrap() / 1000.0).sum()
}
