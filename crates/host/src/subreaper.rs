//! Ending a command and all that it has started.
//!
//! Killing a process group is not enough, since `mpirun` gives each rank its own and daemons leave
//! theirs. A subreaper inherits the orphans instead, and ends its children until it has none. Only
//! children are signalled: a child's id is ours until we reap it, so it cannot name a stranger.

use std::io;
use std::time::{Duration, Instant};

use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process, set_child_subreaper, wait,
};

use crate::process::{ids_in, stat};

/// Nothing announces that an orphan has been inherited.
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// This process, as the heir of its descendants' orphans.
pub struct Subreaper {
    /// The children from before it became one, which are left alone.
    earlier: Vec<Pid>,
}

impl Subreaper {
    pub fn start() -> io::Result<Self> {
        set_child_subreaper(Some(getpid()))?;
        Ok(Self { earlier: all_children() })
    }

    /// The children that were started or inherited since [`Self::start`], and are not yet reaped.
    pub fn children(&self) -> Vec<Pid> {
        all_children().into_iter().filter(|pid| !self.earlier.contains(pid)).collect()
    }

    /// Reaps every child that has ended, and returns how each did.
    pub fn reap(&mut self) -> Vec<(Pid, WaitStatus)> {
        let ended = Vec::from_iter(std::iter::from_fn(|| wait(WaitOptions::NOHANG).ok()?));
        self.earlier.retain(|pid| ended.iter().all(|(reaped, _)| reaped != pid));
        ended
    }

    /// Sends SIGTERM to each child and each orphan that it leaves, and SIGKILL once `grace` has passed.
    /// Blocks until none is left, or SIGKILL has had `kill_limit` to work.
    pub fn terminate(&mut self, grace: Duration, kill_limit: Duration) {
        let (began, mut asked) = (Instant::now(), Vec::new());
        loop {
            self.reap();
            let left = self.children();
            if left.is_empty() || began.elapsed().saturating_sub(grace) > kill_limit {
                return;
            }
            for &child in &left {
                if began.elapsed() > grace {
                    kill_process(child, Signal::KILL).ok();
                } else if !asked.contains(&child) {
                    kill_process(child, Signal::TERM).ok();
                }
            }
            asked = left;
            std::thread::sleep(LOOK_EVERY);
        }
    }
}

fn all_children() -> Vec<Pid> {
    let is_child = |&id: &u32| stat(id).is_some_and(|it| it.ppid == getpid().as_raw_pid());
    let ids = ids_in("/proc").into_iter().flatten().filter(is_child);
    ids.filter_map(|id| Pid::from_raw(id.cast_signed())).collect()
}
