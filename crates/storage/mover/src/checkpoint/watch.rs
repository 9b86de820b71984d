//! Noticing when a running job has finished writing its state.
//!
//! A killed process closes its files, so afterwards a half-written state looks like a whole one.
//! Only a state that was seen at rest while the job lived can be trusted then.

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

impl Checkpoint {
    /// Calls `at_rest` for each state that nothing was writing while the job `is_alive`.
    pub fn watch(
        &self,
        staging: &Staging,
        is_alive: impl Fn() -> bool,
        mut at_rest: impl FnMut(Fingerprint),
    ) -> Result<Infallible, Error> {
        let fail = |errno: Errno| Error::failed(Action::Read.because(errno), &staging.source.root);
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).map_err(fail)?;
        let mut last = None;
        loop {
            let began = Instant::now();
            while rustix::io::read(&events, &mut [0_u8; 4096]).is_ok() {}
            watch_folders(&events, staging);
            let found = self.survey_if_there(staging, None).ok().map(|it| it.fingerprint);
            let mut work = began.elapsed();
            if let Some(found) = found.filter(|_| found != last) {
                let is_closed = || {
                    let survey = self.survey_if_there(staging, Some(&Writers::now().ok()?)).ok()?;
                    (survey.fingerprint == found && survey.unrest(None).is_none()).then_some(())
                };
                if is_closed().is_some() {
                    sleep(OUTLIVED);
                    if is_alive() {
                        last = Some(found);
                        at_rest(found);
                    }
                    work = began.elapsed().saturating_sub(OUTLIVED);
                }
            }
            sleep((work * PAUSE_FACTOR).max(OUTLIVED));
            match poll(&mut [PollFd::new(&events, PollFlags::IN)], None) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(errno) => return Err(fail(errno)),
            }
        }
    }
}

/// Watches the folders of the state and those above it. One that is missed only leaves a state
/// unconfirmed.
fn watch_folders(events: &OwnedFd, staging: &Staging) {
    let changes = WatchFlags::CLOSE_WRITE | WatchFlags::CREATE | WatchFlags::DELETE;
    let changes = changes | WatchFlags::MOVE | WatchFlags::ATTRIB;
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
