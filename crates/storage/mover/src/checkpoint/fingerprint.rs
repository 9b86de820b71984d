//! Telling whether a job's state has changed, without reading its files.

use std::path::PathBuf;
use std::time::SystemTime;

use parking_lot::Mutex;
use rustix::fs::Timespec;

use crate::clock;
use crate::ends::Source;
use crate::error::Error;
use crate::failure::shorten;
use crate::inode::Status;
use crate::scan::{Next, scan};
use crate::split::digest;
use crate::writers::Writers;

/// A hash of the names, lengths and times of one rank's files. It is 0 if there is no file, and
/// the ranks' wrapping sum stands for them all.
pub type Fingerprint = u64;

/// One look at a rank's state.
#[derive(Default)]
pub struct Survey {
    pub fingerprint: Fingerprint,
    /// All but the folders.
    pub files: u64,
    /// When anything in it last changed.
    pub newest: Timespec,
    /// A file that is open for writing.
    open: Option<PathBuf>,
    has_lost_names: bool,
}

impl Survey {
    pub fn of(source: &Source, rank: u32, writers: Option<&Writers>) -> Result<Self, Error> {
        let survey = Mutex::new(Self::default());
        let note = |name: u64, status: &Status, path: &dyn Fn() -> PathBuf| {
            let (length, modified, changed) = status.version();
            // A folder's own times also move for the names that the copy leaves out.
            let version = (!status.is_folder())
                .then(|| (length, clock::of_file(modified), clock::of_file(changed)));
            let mut survey = survey.lock();
            survey.fingerprint = survey.fingerprint.wrapping_add(digest((rank, name, version)));
            survey.files += u64::from(!status.is_folder());
            survey.newest = survey.newest.max(changed);
            if writers.is_some_and(|it| it.had_open(status)) {
                survey.open = Some(path());
            }
        };
        note(0, &source.status, &|| source.end.name.clone().into());
        let fault = source.status.is_folder().then(|| {
            let scanned = scan::<()>(&source.view, source.end.at(), None, |visit| {
                let name = visit.folder.digest_of(visit.source.name);
                note(name, &visit.seen.status, &|| visit.path());
                Next::Enter
            });
            scanned.fault
        });
        let mut survey = survey.into_inner();
        match fault.flatten() {
            Some((fault, _)) if fault.cause.is_absence() => survey.has_lost_names = true,
            Some((fault, at)) => return Err(Error::failed(fault, &source.end.path.join(at))),
            None => {}
        }
        Ok(if survey.files == 0 { Self { fingerprint: 0, ..survey } } else { survey })
    }

    /// What shows that the state is being written, or has been since the time `quiet_since`.
    pub fn unrest(&self, quiet_since: Option<SystemTime>) -> Option<String> {
        let is_late = |time| clock::of_file(self.newest) + clock::lag() > clock::of_machine(time);
        match &self.open {
            Some(file) => Some(format!("{} was open for writing", shorten(file))),
            None if self.has_lost_names || quiet_since.is_some_and(is_late) => {
                Some("it was changing".into())
            }
            None => None,
        }
    }
}
