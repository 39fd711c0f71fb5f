//! Logs that are files. They are opened again by name on a signal, as logrotate expects.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};

use rustix::stdio::dup2_stdout;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::lock;

/// This process's logs that are regular files. A pipe or a terminal is not rotated.
static ROTATED: Mutex<Vec<(PathBuf, Log)>> = Mutex::new(Vec::new());

enum Log {
    Stdout,
    File(LogFile),
}

#[derive(Clone)]
pub struct LogFile(Arc<RwLock<File>>);

/// SIGUSR1 and SIGHUP, which would otherwise end the process.
pub struct Rotations {
    user: Signal,
    hangup: Signal,
}

impl LogFile {
    pub fn append_to(path: &Path) -> io::Result<Self> {
        let log = Self(Arc::new(RwLock::new(open(path)?)));
        follow(path.into(), Log::File(log.clone()));
        Ok(log)
    }

    /// Writes where `stream` does now.
    pub fn behind(stream: impl AsFd) -> io::Result<Self> {
        let log = Self(Arc::new(RwLock::new(stream.as_fd().try_clone_to_owned()?.into())));
        follow(name(stream), Log::File(log.clone()));
        Ok(log)
    }

    pub fn descriptor(&self) -> io::Result<OwnedFd> {
        self.file().as_fd().try_clone_to_owned()
    }

    fn file(&self) -> RwLockReadGuard<'_, File> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Write for LogFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.file()).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Rotations {
    /// Call it once, before standard output's file can have been renamed.
    pub fn listen() -> io::Result<Self> {
        follow(name(io::stdout()), Log::Stdout);
        Ok(Self { user: signal(SignalKind::user_defined1())?, hangup: signal(SignalKind::hangup())? })
    }

    /// Waits for a signal, and has the logs reopened on another thread, as a disk may stall.
    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.user.recv() => {}
            _ = self.hangup.recv() => {}
        }
        std::thread::spawn(reopen_all);
    }
}

fn reopen_all() {
    for (path, log) in lock(&ROTATED).iter() {
        if let Err(error) = reopen(path, log) {
            let path = path.display();
            let _ = writeln!(io::stderr(), "error: cannot reopen {path}: {error}; the old file stays in use");
        }
    }
}

fn reopen(path: &Path, log: &Log) -> io::Result<()> {
    let file = open(path)?;
    match log {
        Log::Stdout => dup2_stdout(file)?,
        Log::File(log) => *log.0.write().unwrap_or_else(PoisonError::into_inner) = file,
    }
    Ok(())
}

fn follow(path: PathBuf, log: Log) {
    if path.is_file() {
        lock(&ROTATED).push((path, log));
    }
}

/// The path that an open stream has now. Only Linux tells; elsewhere it is empty.
fn name(stream: impl AsFd) -> PathBuf {
    fs::read_link(format!("/proc/self/fd/{}", stream.as_fd().as_raw_fd())).unwrap_or_default()
}

fn open(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}
