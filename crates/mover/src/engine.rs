//! One copy from start to finish, once both of its ends are known.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::thread::available_parallelism;

use parking_lot::Mutex;

use crate::attributes::{Handle, carry_over};
use crate::contents::Contents;
use crate::durability::{Durability, sync, sync_names};
use crate::ends::{End, Source};
use crate::error::Error;
use crate::failure::{Action, During, Failures, Fault};
use crate::file_system::FileSystem;
use crate::folder::{OpenFolders, Pair};
use crate::hard_links::HardLinks;
use crate::inode::{Identity, Status};
use crate::listing::Streams;
use crate::pool::{self, Queue};
use crate::progress::Progress;
use crate::resume::Resume;
use crate::schedule::{Schedule, Submit, Task};
use crate::slices;
use crate::split::Split;

/// How a staged copy differs from a plain one.
#[derive(Default)]
pub struct Terms {
    /// A folder whose attributes stay as they are, even if it receives the source's contents.
    pub protected: Option<Identity>,
    /// Whether the top of the copy only holds what is copied, and takes nothing from the source's.
    pub has_plain_top: bool,
    /// Whether it is a failure that the destination has no place for users' extended attributes.
    pub needs_xattrs: bool,
    pub resume: Option<Resume>,
    pub split: Option<Split>,
}

impl Terms {
    /// Whether other nodes are at work on the same copy, and one will finish it later.
    pub fn is_share(&self) -> bool {
        self.split.is_some_and(|split| split.own.is_some())
    }

    /// Whether the file with this number is this node's to copy.
    pub fn takes(&self, number: impl FnOnce() -> u64) -> bool {
        self.split.is_none_or(|split| split.own.is_none() || split.takes(number()))
    }
}

/// How finely the work is cut, and for how many threads.
pub struct Pace {
    pub threads: usize,
    pub batch_names: usize,
}

impl Pace {
    /// With a server at either end, threads mostly wait, and even a modest folder has to occupy
    /// many. Between local file systems, more than a couple for each core only spin on locks.
    pub fn between(source: FileSystem, destination: FileSystem) -> Self {
        if source.is_local() && destination.is_local() {
            let threads = available_parallelism().map_or(4, |cores| (2 * cores.get()).clamp(4, 16));
            Self { threads, batch_names: 128 }
        } else {
            Self { threads: 48, batch_names: 4 }
        }
    }
}

/// What the threads of one copy share. [`crate::walk`] and [`crate::entry`] do the work.
pub struct Engine<'a> {
    pub source: &'a Source,
    pub destination: &'a End,
    pub terms: Terms,
    pub pace: Pace,
    pub progress: &'a Progress,
    pub contents: Contents<'a>,
    /// The top folder, which stays open throughout, and the identity of its copy.
    pub top: OnceLock<(Arc<Pair>, Identity)>,
    pub folders: OpenFolders,
    pub streams: Streams,
    pub hard_links: HardLinks,
    pub durability: Durability,
    failures: Mutex<Failures>,
}

/// Makes `destination` a copy of `source`, and syncs it.
pub fn run(
    source: &Source,
    destination: &End,
    terms: Terms,
    progress: &Progress,
) -> Result<(), Error> {
    source.check_destination(destination)?;
    let file_system = FileSystem::of(&destination.folder);
    let engine = Engine {
        source,
        destination,
        durability: Durability::new(&destination.folder, terms.resume.is_some()),
        terms,
        pace: Pace::between(source.file_system(), file_system),
        progress,
        contents: Contents::new(progress, file_system),
        top: OnceLock::new(),
        folders: OpenFolders::new(true),
        streams: Streams::default(),
        hard_links: HardLinks::default(),
        failures: Mutex::default(),
    };
    let mut schedule = Schedule::default();
    schedule.push(Task::Start);
    pool::run(engine.pace.threads, schedule, |task, submit| engine.perform(task, submit));
    engine.durability.finish(|errno, path| engine.fail(Action::Sync.because(errno), || path));
    engine.check(sync_names(&destination.folder).during(Action::Sync), PathBuf::new);

    let failures = engine.failures.into_inner();
    if failures.is_empty() { Ok(()) } else { Err(Error::incomplete(failures)) }
}

impl Engine<'_> {
    /// Records a fault at a path that is relative to the top of the copy.
    pub fn fail(&self, fault: Fault, relative: impl FnOnce() -> PathBuf) {
        let end = if fault.action == Action::Read { &self.source.end } else { self.destination };
        self.failures.lock().record(fault, || {
            let mut path = end.path.clone();
            path.extend(&relative());
            path
        });
    }

    pub fn check<T>(
        &self,
        outcome: Result<T, Fault>,
        relative: impl FnOnce() -> PathBuf,
    ) -> Option<T> {
        outcome.map_err(|fault| self.fail(fault, relative)).ok()
    }

    /// The last step for an open file or folder: its attributes, if wanted, and its sync.
    pub fn seal(
        &self,
        original: &OwnedFd,
        wanted: Option<&Status>,
        copy: &OwnedFd,
        relative: impl FnOnce() -> PathBuf,
    ) -> Result<(), Fault> {
        let current = Status::of(copy).during(Action::SetAttributes)?;
        let device = current.identity.device;
        let syncs_first = !current.is_folder() && !self.durability.is_put_off(device);
        if syncs_first {
            sync(copy).during(Action::Sync)?;
        }
        let dressed = wanted.map_or(Ok(()), |wanted| {
            carry_over(
                &Handle::open(original),
                wanted,
                &Handle::open(copy),
                &current,
                self.terms.needs_xattrs,
            )
        });
        if !syncs_first {
            self.durability.commit(copy, device, relative).during(Action::Sync)?;
        }
        dressed
    }

    fn copy_single(&self, submit: Submit<'_>) -> Result<(), Fault> {
        let (Source { end, status, .. }, to) = (self.source, self.destination.spot());
        let entry = self.admit(&end.name, status, to, self.terms.takes(|| 0), true);
        let copied =
            entry.map_or(Ok(()), |entry| self.copy_entry(None, (end.spot(), to), &entry, submit));
        if let Some(split) = self.terms.split.filter(|_| !self.terms.is_share()) {
            slices::sweep(&self.destination.folder, split);
        }
        copied
    }

    fn perform(&self, task: Task, submit: Submit<'_>) {
        match task {
            // A later attempt would not hear of the error, so it has to be reported soon.
            _ if self.durability.has_failed() => {}
            Task::Start if self.source.status.is_folder() => {
                self.check(self.enter_top(submit), PathBuf::new);
            }
            Task::Start => {
                self.check(self.copy_single(submit), PathBuf::new);
            }
            Task::Enter(parent, name, place) => self.enter(parent, &name, place, submit),
            Task::List(folder, listing) => self.list(folder, listing, submit),
            Task::Copy(folder, entries) => self.copy_batch(folder, &entries, submit),
            Task::Help(transfer) => {
                if let Some(transfer) = transfer.upgrade() {
                    self.contents.take_ranges(&transfer);
                }
            }
        }
    }
}
