//! `--replace`: a new `run` takes the listening sockets of the old one, by Envoy's hot restart. Only Linux has it.
//!
//! The two meet on an abstract socket that is named after `--listen`. The old one says how to find its Envoy, the
//! new one answers once it serves, and the old one then hangs up and drains.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustix::process::geteuid;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::Command;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

/// Where Envoy keeps the memory that its generations share.
const SHARED_MEMORY: &str = "/dev/shm";
/// Envoy multiplies a base ID by this, and names its sockets and its memory by the result.
const IDS_IN_A_BASE: u32 = 10;
/// Envoy uses the names of its sockets again after so many generations.
const GENERATIONS: u32 = 3;
const PATIENCE: Duration = Duration::from_secs(60);

/// What the generations of one Envoy have in common. A later release reads this from an earlier one.
#[derive(Clone, Serialize, Deserialize)]
pub struct Lineage {
    /// A private folder for Envoy's sockets. Its default ones would let any user take the site's ports.
    folder: PathBuf,
    base_id: u32,
    pub epoch: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Inheritance {
    pub lineage: Lineage,
    /// The secrets that were made up, which both runs' limiters must know.
    pub secrets: BTreeMap<String, String>,
    /// The addresses that the old run listens on.
    pub addresses: Vec<SocketAddr>,
}

/// The run that is being replaced.
pub struct Predecessor {
    pub inheritance: Inheritance,
    stream: BufReader<UnixStream>,
}

/// Removes a lineage's files when its last generation ends.
pub struct Heirloom(Option<Lineage>);

/// The standing offer to be replaced.
#[derive(Default)]
pub struct Offer(JoinSet<()>);

impl Lineage {
    /// `None` on a system that has no hot restart.
    pub fn begin() -> Option<Self> {
        let base_id = getrandom::u32().ok()? % (i32::MAX.cast_unsigned() / IDS_IN_A_BASE);
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new()
            .prefix("nilgate-")
            .permissions(private)
            .tempdir_in(SHARED_MEMORY)
            .ok()?;
        Some(Self { folder: folder.keep(), base_id, epoch: 0 })
    }

    pub fn add_flags(&self, envoy: &mut Command) {
        envoy.args(["--base-id", &self.base_id.to_string(), "--restart-epoch", &self.epoch.to_string()]);
        envoy.arg("--socket-path").arg(self.folder.join("envoy")).args(["--socket-mode", "600"]);
        // Envoy aborts if it speaks to a predecessor that has gone, so it is given no cause to. `run` stops its own.
        envoy.args(["--skip-hot-restart-parent-stats", "--parent-shutdown-time-s", "1000000000"]);
    }

    /// An Envoy that is being replaced tells its own predecessor to stop. This takes that message, as that may be gone.
    fn stand_in_for_predecessor(&self) -> io::Result<Option<UnixDatagram>> {
        let Some(epoch) = self.epoch.checked_sub(1) else { return Ok(None) };
        let path =
            self.folder.join(format!("envoy_parent_{}", self.base_id * IDS_IN_A_BASE + epoch % GENERATIONS));
        let _ = fs::remove_file(&path);
        UnixDatagram::bind(path).map(Some)
    }
}

impl Predecessor {
    /// `None` if no run listens at `listen`.
    pub async fn find(listen: SocketAddr) -> anyhow::Result<Option<Self>> {
        let Ok(stream) = UnixStream::connect(meeting_place(listen)).await else { return Ok(None) };
        ensure!(
            is_own(&stream),
            "--replace: the run at {listen} is another user's; start this one as that user"
        );
        let mut stream = BufReader::new(stream);
        let mut line = String::new();
        let silent =
            || format!("--replace: the run at {listen} does not answer; another may be replacing it");
        timeout(PATIENCE, stream.read_line(&mut line)).await.with_context(silent)?.with_context(silent)?;
        let mut inheritance: Inheritance = serde_json::from_str(&line).with_context(silent)?;
        inheritance.lineage.epoch += 1;
        Ok(Some(Self { inheritance, stream }))
    }

    /// Tells it that this run serves, and waits until it has left the meeting place.
    pub async fn dismiss(mut self) {
        let _ = self.stream.write_u8(b'\n').await;
        let _ = timeout(PATIENCE, self.stream.read_u8()).await;
    }
}

impl Heirloom {
    pub fn of(lineage: Option<Lineage>) -> Self {
        Self(lineage)
    }

    pub fn pass_on(&mut self) {
        self.0 = None;
    }
}

impl Drop for Heirloom {
    fn drop(&mut self) {
        if let Some(lineage) = &self.0 {
            let _ = fs::remove_dir_all(&lineage.folder);
            let _ = fs::remove_file(format!(
                "{SHARED_MEMORY}/envoy_shared_memory_{}",
                lineage.base_id * IDS_IN_A_BASE
            ));
        }
    }
}

impl Offer {
    pub fn make(listen: SocketAddr, inheritance: Inheritance) -> anyhow::Result<Self> {
        let listener = UnixListener::bind(meeting_place(listen))?;
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut _stand_in = None;
            loop {
                let Ok((mut stream, _)) = listener.accept().await else {
                    sleep(Duration::from_secs(1)).await;
                    continue;
                };
                if !is_own(&stream) {
                    continue;
                }
                let Ok(stand_in) = inheritance.lineage.stand_in_for_predecessor() else { continue };
                _stand_in = stand_in;
                let line = serde_json::to_string(&inheritance).unwrap_or_default() + "\n";
                if stream.write_all(line.as_bytes()).await.is_ok() && stream.read_u8().await.is_ok() {
                    // In this order, so that the successor can listen here as soon as it hears the end.
                    drop(listener);
                    return drop(stream);
                }
            }
        });
        Ok(Self(task))
    }

    /// Returns once a successor serves.
    pub async fn taken(&mut self) {
        if !matches!(self.0.join_next().await, Some(Ok(()))) {
            std::future::pending::<()>().await;
        }
    }
}

fn meeting_place(listen: SocketAddr) -> String {
    format!("\0nilgate-run-{listen}")
}

fn is_own(stream: &UnixStream) -> bool {
    stream.peer_cred().is_ok_and(|peer| peer.uid() == geteuid().as_raw())
}
