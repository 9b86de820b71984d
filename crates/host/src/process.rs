//! Other processes, held by a descriptor so that a signal cannot reach a successor to their id.

use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use procfs_core::FromRead;
use procfs_core::process::Stat;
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
            // The id of a thread that leads no process gives EINVAL or ENOENT.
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

    /// Blocks until the process has ended or `limit` has passed, and returns whether it has ended.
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

/// `/proc/<id>/stat`, or nothing if there is no such process. A name that is not UTF-8 is read lossily.
pub fn stat(id: u32) -> Option<Stat> {
    Stat::from_read(&*std::fs::read(format!("/proc/{id}/stat")).ok()?).ok()
}

/// The ids that a folder of `/proc` lists: of processes in `/proc` itself, and of threads in `task`.
pub(crate) fn ids_in(folder: &str) -> io::Result<Vec<u32>> {
    let names = std::fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name()));
    let names = names.collect::<io::Result<Vec<_>>>()?;
    Ok(names.iter().filter_map(|name| name.to_str()?.parse().ok()).collect())
}
