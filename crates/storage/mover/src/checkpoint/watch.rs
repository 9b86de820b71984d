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
use rustix::time::Timespec;
use serde::{Deserialize, Serialize};

use super::{Checkpoint, Fingerprint};
use crate::clock;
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

/// A job's processes, by their ids.
pub type Members = BTreeMap<u32, Member>;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// In hundredths of a second since the boot.
    pub started: u64,
    /// A figure that is 0 until one of its children has ended, and changes whenever another does.
    /// That shows a writer that began and died between two looks.
    pub ended_children: u64,
}

/// A state that no process had open, and the job's processes while it was being written.
struct Rest {
    state: Fingerprint,
    since: Instant,
    writers: Members,
    is_confirmed: bool,
}

impl Rest {
    /// A state that was last `written` between the looks that found the processes `earlier` and
    /// `later`. One that began only then is the job's next step, and no writer.
    fn new(
        state: Fingerprint,
        since: Instant,
        written: u64,
        [earlier, later]: [&Members; 2],
    ) -> Self {
        // The two times are cut off in different ways.
        let older = later.iter().filter(|(_, it)| it.started + 1 < written);
        let newcomers = older.map(|(id, it)| (*id, Member { ended_children: 0, ..*it }));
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
            let found = survey.ok().filter(|it| it.unrest(None).is_none());
            let mut is_hurried = false;
            match rest
                .as_mut()
                .filter(|rest| Some(rest.state) == found.as_ref().map(|it| it.fingerprint))
            {
                Some(rest) if !rest.is_confirmed && rest.is_outlived(&present, grace) => {
                    rest.is_confirmed = true;
                    at_rest(rest.state);
                }
                Some(_) => {}
                None => {
                    rest = found.map(|it| {
                        Rest::new(
                            it.fingerprint,
                            began,
                            since_boot(it.newest),
                            [&earlier, &present],
                        )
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

/// A file's time as a process's start is given.
fn since_boot(time: Timespec) -> u64 {
    ((clock::of_file(time) - clock::booted()) / 10_000_000).try_into().unwrap_or(0)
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
        let cases: [(&str, [Look; 3], u64, bool); 12] = [
            ("the writer lives", [both, both, both], 60, true),
            ("a new writer lives", [shell, both, both], 60, true),
            ("the script has begun its next step", [both, bereft, next], 60, true),
            ("only the shell is left", [both, both, bereft], 60, false),
            ("the writer was never seen", [shell, bereft, bereft], 60, false),
            ("nor was its parent, until it was dead", [shell, young, young], 60, false),
            ("a new process is older than the last write", [shell, next, next], 60, false),
            (
                "a loop has begun its next turn",
                [shell, &[(1, 9), (10, 0)], &[(1, 9), (10, 0)]],
                60,
                true,
            ),
            ("the earlier look failed", [&[], bereft, bereft], 60, false),
            ("the shell has outlasted any grace", [both, bereft, bereft], 0, true),
            ("nothing is left", [both, both, &[]], 60, false),
            ("nothing has been left for long", [both, both, &[]], 0, false),
        ];
        // A process's id is also its start, and the state was written at 10.
        let member =
            |&(id, ended_children): &(u32, _)| (id, Member { started: id.into(), ended_children });
        for (name, looks, grace, expected) in cases {
            let [earlier, later, present] = looks.map(|it| it.iter().map(member).collect());
            let rest = Rest::new(1, Instant::now(), 10, [&earlier, &later]);
            assert_eq!(rest.is_outlived(&present, Duration::from_secs(grace)), expected, "{name}");
        }
    }
}
