//! Noticing when a running job has finished writing its state.
//!
//! A killed process closes its files, so afterwards a half-written state looks like a whole one.
//! Only a state that was seen at rest while the job lived can be trusted then.

use std::collections::BTreeMap;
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

/// The ids of a job's processes, each with a figure that is 0 until one of its children has ended,
/// and changes whenever another does. That shows a writer that began and died between two looks.
pub type Members = BTreeMap<u32, u64>;

/// A state that no process had open, and the job's processes while it was being written.
struct Rest {
    state: Fingerprint,
    since: Instant,
    writers: Members,
    is_confirmed: bool,
}

impl Rest {
    /// A state that was written between the looks that found the processes `earlier` and `later`.
    fn new(state: Fingerprint, since: Instant, earlier: &Members, later: &Members) -> Self {
        let newcomers = later.keys().map(|id| (*id, 0));
        let writers = newcomers.chain(earlier.clone()).collect();
        Self { state, since, writers, is_confirmed: false }
    }

    /// Whether the job has gone on since, now that it has the processes `present`. If it has lost
    /// some, the rest may only be waiting for SIGKILL, unless they start others or outlast `grace`.
    fn is_outlived(&self, present: &Members, grace: Duration) -> bool {
        let has_started_any = present.keys().any(|id| !self.writers.contains_key(id));
        !present.is_empty()
            && (*present == self.writers || has_started_any || self.since.elapsed() >= grace)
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
                    rest = found.map(|state| Rest::new(state, began, &earlier, &present));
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
        type Look = &'static [(u32, u64)];
        let (both, shell, bereft): (Look, Look, Look) = (&[(1, 5), (2, 0)], &[(1, 5)], &[(1, 9)]);
        let (next, young): (Look, Look) = (&[(1, 9), (3, 0)], &[(1, 5), (2, 4)]);
        let cases: [(&str, [Look; 3], u64, bool); 11] = [
            ("the writer lives", [both, both, both], 60, true),
            ("a new writer lives", [shell, both, both], 60, true),
            ("the script has begun its next step", [both, bereft, next], 60, true),
            ("only the shell is left", [both, both, bereft], 60, false),
            ("the writer was never seen", [shell, bereft, bereft], 60, false),
            ("nor was its parent, until it was dead", [shell, young, young], 60, false),
            ("a new process may be older than the kill", [shell, next, next], 60, false),
            ("the earlier look failed", [&[], bereft, bereft], 60, false),
            ("the shell has outlasted any grace", [both, bereft, bereft], 0, true),
            ("nothing is left", [both, both, &[]], 60, false),
            ("nothing has been left for long", [both, both, &[]], 0, false),
        ];
        for (name, looks, grace, expected) in cases {
            let [earlier, later, present] = looks.map(|it| Members::from_iter(it.iter().copied()));
            let rest = Rest::new(1, Instant::now(), &earlier, &later);
            assert_eq!(rest.is_outlived(&present, Duration::from_secs(grace)), expected, "{name}");
        }
    }
}
