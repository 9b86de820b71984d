//! Noticing when a running job has finished writing its state.
//!
//! A killed process closes its files, so afterwards a half-written state looks like a whole one.
//! Only a state that was seen at rest while the job lived can be trusted then.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::os::fd::OwnedFd;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;

use super::{Checkpoint, Fingerprint};
use crate::error::Error;
use crate::failure::Action;
use crate::inode::path_to;
use crate::progress::Progress;
use crate::scan::{Next, scan};
use crate::staging::Staging;
use crate::writers::Writers;

/// How long the job has to live on after its last write. The processes of a job that is killed do
/// not all end in the same instant.
const OUTLIVED: Duration = Duration::from_millis(100);
/// After each look the watch pauses for so many times as long, as it runs on the job's own cores.
const PAUSE_FACTOR: u32 = 20;

/// The ids of a job's processes.
pub type Members = BTreeSet<u32>;

/// A state that no process had open, and the job's processes while it was being written.
struct Rest {
    state: Fingerprint,
    since: Instant,
    writers: Members,
    is_confirmed: bool,
}

impl Rest {
    /// Whether the job has gone on since, now that it has the processes `present`. If it has lost
    /// some, the rest may only be waiting for SIGKILL, unless they start others or outlast `grace`.
    fn is_outlived(&self, present: &Members, grace: Duration) -> bool {
        let has_only_lost = present.is_subset(&self.writers) && present.len() < self.writers.len();
        !present.is_empty() && (!has_only_lost || self.since.elapsed() >= grace)
    }
}

impl Checkpoint {
    /// Calls `at_rest` for each state that the job has finished writing. A scheduler gives a job
    /// less than `grace` to end.
    pub fn watch(
        &self,
        staging: &Staging,
        members: impl Fn() -> Members,
        grace: Duration,
        mut at_rest: impl FnMut(Fingerprint),
    ) -> Result<Infallible, Error> {
        let fail = |errno: Errno| Error::failed(Action::Read.because(errno), &staging.source.root);
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).map_err(fail)?;
        let (mut rest, mut earlier, mut was_hurried) = (None::<Rest>, Members::new(), false);
        loop {
            let began = Instant::now();
            while rustix::io::read(&events, &mut [0_u8; 4096]).is_ok() {}
            watch_folders(&events, staging);
            // This comes first, so that it has whoever is then found writing.
            let present = members();
            let survey = Writers::now().and_then(|it| self.survey_if_there(staging, Some(&it)));
            let found = survey.ok().filter(|it| it.unrest(None).is_none()).map(|it| it.fingerprint);
            let mut is_hurried = false;
            match rest.as_mut().filter(|rest| Some(rest.state) == found) {
                Some(rest) if !rest.is_confirmed && rest.is_outlived(&present, grace) => {
                    rest.is_confirmed = true;
                    at_rest(rest.state);
                }
                Some(_) => {}
                None => {
                    rest = found.map(|state| Rest {
                        state,
                        since: began,
                        writers: earlier,
                        is_confirmed: false,
                    });
                    is_hurried = rest.is_some() && !was_hurried;
                }
            }
            (earlier, was_hurried) = (present, is_hurried);
            let pause = if is_hurried { Duration::ZERO } else { began.elapsed() * PAUSE_FACTOR };
            sleep(pause.max(OUTLIVED));
            if rest.as_ref().is_none_or(|rest| rest.is_confirmed) {
                match poll(&mut [PollFd::new(&events, PollFlags::IN)], None) {
                    Ok(_) | Err(Errno::INTR) => {}
                    Err(errno) => return Err(fail(errno)),
                }
            }
        }
    }
}

/// Watches the folders of the state and those above it. One that is missed only leaves a state
/// unconfirmed.
fn watch_folders(events: &OwnedFd, staging: &Staging) {
    let changes = WatchFlags::CLOSE_WRITE | WatchFlags::CREATE | WatchFlags::DELETE;
    let changes = changes | WatchFlags::MODIFY | WatchFlags::MOVE | WatchFlags::ATTRIB;
    let add = |folder: &OwnedFd| _ = inotify::add_watch(events, path_to(folder), changes);
    let (Ok(root), names) = (staging.source.open_root(Action::Read), staging.source.names()) else {
        return;
    };
    (0..=names.len()).map_while(|depth| root.find(&names[..depth]).ok()).for_each(|it| add(&it));
    if let Ok(source) = staging.find_source(&Progress::default()) {
        scan::<()>(&source.view, source.end.at(), None, |visit| {
            let folder = visit.seen.status.is_folder().then(|| visit.source.hold_folder());
            folder.into_iter().flatten().for_each(|it| add(&it));
            Next::Enter
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_has_only_lost_processes_may_be_dying() {
        let cases: [(&str, &[u32], u64, bool); 6] = [
            ("the writer lives", &[1, 2], 60, true),
            ("the script has begun its next step", &[1, 3], 60, true),
            ("only the shell is left", &[1], 60, false),
            ("the shell has outlasted any grace", &[1], 0, true),
            ("nothing is left", &[], 60, false),
            ("nothing has been left for long", &[], 0, false),
        ];
        let rest =
            Rest { state: 1, since: Instant::now(), writers: [1, 2].into(), is_confirmed: false };
        for (name, present, grace, expected) in cases {
            let present = present.iter().copied().collect();
            assert_eq!(rest.is_outlived(&present, Duration::from_secs(grace)), expected, "{name}");
        }
    }
}
