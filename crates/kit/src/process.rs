//! Other processes, held by a descriptor so that a signal cannot reach a successor to their id.

use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
pub use rustix::process::Signal;
use rustix::process::{Pid, PidfdFlags, pidfd_open, pidfd_send_signal};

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
}

/// Field `number` of `/proc/<id>/stat`, counted as in proc(5), from the third on.
pub fn stat_field(id: u32, number: usize) -> Option<u64> {
    let stat = std::fs::read(format!("/proc/{id}/stat")).ok()?;
    // The second field is the program's name, which may hold anything.
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(number.checked_sub(3)?)?.parse().ok()
}

/// This process's children. Each id stays theirs until they are waited for.
pub fn children() -> Vec<Pid> {
    const PARENT_FIELD: usize = 4;
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    let ours = ids.filter(|&id| stat_field(id, PARENT_FIELD) == Some(std::process::id().into()));
    ours.filter_map(|id| Pid::from_raw(id.cast_signed())).collect()
}
