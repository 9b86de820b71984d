//! Other processes, held by a descriptor so that a signal cannot reach a successor to their id.

use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
pub use rustix::process::Signal;
use rustix::process::{Pid, PidfdFlags, pidfd_open, pidfd_send_signal};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub struct Process(OwnedFd);

impl Process {
    /// The process that has this id now, if any.
    pub fn open(id: u32) -> io::Result<Option<Self>> {
        let Some(pid) = i32::try_from(id).ok().and_then(Pid::from_raw) else { return Ok(None) };
        match pidfd_open(pid, PidfdFlags::empty()) {
            Ok(descriptor) => Ok(Some(Self(descriptor))),
            // The last two are what the id of a mere thread gives.
            Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Does nothing to a process that has ended.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        match pidfd_send_signal(&self.0, signal) {
            Ok(()) | Err(Errno::SRCH) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Blocks until the process has ended or `limit` has passed, and tells which.
    pub fn ends_within(&self, limit: Duration) -> bool {
        let start = Instant::now();
        loop {
            let left = Timespec::try_from(limit.saturating_sub(start.elapsed())).ok();
            match poll(&mut [PollFd::new(&self.0, PollFlags::IN)], left.as_ref()) {
                Err(Errno::INTR) => {}
                ready => return ready.is_ok_and(|ready| ready > 0),
            }
        }
    }

    /// Returns when the process has ended, with all of its threads.
    #[allow(unsafe_code, reason = "tokio has no safe way to watch a descriptor of this kind")]
    pub async fn ended(self) -> io::Result<()> {
        // SAFETY: the descriptor is owned, and so stays open and the same until it is dropped.
        let watched = unsafe { AsyncFd::register_with_interest(self.0, Interest::READABLE) }?;
        watched.readable().await.map(drop)
    }
}

/// One reading of `/proc/<id>/stat`.
pub struct Stat {
    /// The program's name, which the process may have set to anything.
    pub name: String,
    after_name: String,
}

impl Stat {
    /// Nothing if there is no such process.
    pub fn read(id: u32) -> Option<Self> {
        let line = std::fs::read(format!("/proc/{id}/stat")).ok()?;
        let line = String::from_utf8_lossy(&line);
        let (name, after_name) = line.split_once('(')?.1.rsplit_once(')')?;
        Some(Self { name: name.into(), after_name: after_name.into() })
    }

    /// Field `number`, counted as in proc(5), from the third on.
    pub fn field<T: std::str::FromStr>(&self, number: usize) -> Option<T> {
        self.after_name.split_ascii_whitespace().nth(number.checked_sub(3)?)?.parse().ok()
    }
}

/// [`Stat::field`] of the process `id`.
pub fn stat_field(id: u32, number: usize) -> Option<u64> {
    Stat::read(id)?.field(number)
}

/// The ids that a folder of `/proc` lists: of processes in `/proc` itself, and of threads in `task`.
pub fn ids_in(folder: &str) -> io::Result<Vec<u32>> {
    let names = std::fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name()));
    let names = names.collect::<io::Result<Vec<_>>>()?;
    Ok(names.iter().filter_map(|name| name.to_str()?.parse().ok()).collect())
}

/// This process's children. Each id stays theirs until they are waited for.
pub fn children() -> Vec<Pid> {
    const PARENT_FIELD: usize = 4;
    let ids = ids_in("/proc").into_iter().flatten();
    let ours = ids.filter(|&id| stat_field(id, PARENT_FIELD) == Some(std::process::id().into()));
    ours.filter_map(|id| Pid::from_raw(id.cast_signed())).collect()
}
