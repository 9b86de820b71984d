//! Other processes, held by a descriptor so that a signal cannot reach a successor to their id.
//!
//! Linux has no such descriptors before 5.3. There a process is known by its id and its start time,
//! which is checked just before each signal, and its end is found by looking again and again.

use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use procfs_core::FromRead;
use procfs_core::process::Stat;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
pub use rustix::process::Signal;
use rustix::process::{Pid, PidfdFlags, kill_process, pidfd_open, pidfd_send_signal};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub struct Process(Handle);

enum Handle {
    Descriptor(OwnedFd),
    Polled(Polled),
}

impl Process {
    /// The process that has this id now, if any.
    pub fn open(id: u32) -> io::Result<Option<Self>> {
        let Some(pid) = i32::try_from(id).ok().and_then(Pid::from_raw) else { return Ok(None) };
        match pidfd_open(pid, PidfdFlags::empty()) {
            Ok(descriptor) => Ok(Some(Self(Handle::Descriptor(descriptor)))),
            // The id of a thread that leads no process gives EINVAL or ENOENT.
            Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => Ok(None),
            // EPERM is what an old container runtime answers to any call that it does not know.
            Err(Errno::NOSYS | Errno::PERM) => Ok(Polled::open(pid).map(Handle::Polled).map(Self)),
            Err(error) => Err(error.into()),
        }
    }

    /// Does nothing to a process that has ended.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        let sent = match &self.0 {
            Handle::Descriptor(descriptor) => pidfd_send_signal(descriptor, signal),
            Handle::Polled(polled) if polled.has_ended() => Ok(()),
            Handle::Polled(polled) => kill_process(polled.pid, signal),
        };
        match sent {
            Ok(()) | Err(Errno::SRCH) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Blocks until the process has ended or `limit` has passed, and returns whether it has ended.
    pub fn ends_within(&self, limit: Duration) -> bool {
        let start = Instant::now();
        loop {
            let left = limit.saturating_sub(start.elapsed());
            match &self.0 {
                Handle::Descriptor(descriptor) => {
                    let left = Timespec::try_from(left).ok();
                    match poll(&mut [PollFd::new(descriptor, PollFlags::IN)], left.as_ref()) {
                        Err(Errno::INTR) => {}
                        ready => return ready.is_ok_and(|ready| ready > 0),
                    }
                }
                Handle::Polled(polled) if polled.has_ended() => return true,
                Handle::Polled(_) if left.is_zero() => return false,
                Handle::Polled(_) => std::thread::sleep(pause_since(start).min(left)),
            }
        }
    }

    /// Returns when the process has ended, with all of its threads.
    #[allow(unsafe_code, reason = "tokio has no safe way to watch a descriptor of this kind")]
    pub async fn ended(self) -> io::Result<()> {
        match self.0 {
            Handle::Descriptor(owned) => {
                // SAFETY: the descriptor is owned, and so stays open and the same until it is dropped.
                let watched = unsafe { AsyncFd::register_with_interest(owned, Interest::READABLE) };
                watched?.readable().await.map(drop)
            }
            Handle::Polled(polled) => {
                let start = Instant::now();
                while !polled.has_ended() {
                    tokio::time::sleep(pause_since(start)).await;
                }
                Ok(())
            }
        }
    }
}

/// A process as `/proc` shows it.
struct Polled {
    pid: Pid,
    started: u64,
}

impl Polled {
    fn open(pid: Pid) -> Option<Self> {
        let stat = stat(pid.as_raw_pid().cast_unsigned())?;
        // `/proc` also answers to the id of a thread, and only those have no exit signal.
        (stat.exit_signal != Some(-1)).then_some(Self { pid, started: stat.starttime })
    }

    fn has_ended(&self) -> bool {
        let stat = stat(self.pid.as_raw_pid().cast_unsigned());
        stat.is_none_or(|stat| stat.starttime != self.started || is_zombie(&stat))
    }
}

/// The pause grows with the wait, so that a short command is not held up and a long one costs little.
fn pause_since(start: Instant) -> Duration {
    (start.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

/// Whether every thread has ended. The state alone tells only of the first.
pub(crate) fn is_zombie(stat: &Stat) -> bool {
    matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1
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

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Child, Command, Stdio};

    use super::*;

    /// A child that ends with its input, and so with the test.
    fn child() -> (Child, Polled) {
        let child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let polled = Polled::open(Pid::from_child(&child)).unwrap();
        (child, polled)
    }

    #[tokio::test]
    async fn a_polled_process_is_signalled_and_has_ended_before_it_is_reaped() {
        let (mut child, polled) = child();
        let process = Process(Handle::Polled(polled));
        assert!(!process.ends_within(Duration::from_millis(5)));
        process.signal(Signal::TERM).unwrap();
        assert!(process.ends_within(Duration::MAX));
        process.ended().await.unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(Signal::TERM.as_raw()));
    }

    #[test]
    fn a_successor_to_a_polled_process_is_left_alone() {
        let (mut child, polled) = child();
        let earlier = Process(Handle::Polled(Polled { started: polled.started - 1, ..polled }));
        assert!(earlier.ends_within(Duration::ZERO));
        earlier.signal(Signal::KILL).unwrap();
        assert!(child.wait().unwrap().success());
    }

    #[test]
    fn a_thread_is_not_taken_for_a_process() {
        let own_thread = || Polled::open(rustix::thread::gettid());
        assert!(std::thread::spawn(own_thread).join().unwrap().is_none());
    }
}
