//! One copy from start to finish, once both of its ends are known.

mod entry;
mod folder_copy;
mod hard_links;
mod publish;
mod reuse;
mod schedule;
mod walk;

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use parking_lot::{Mutex, RwLock};
use rustix::io::Errno;

use self::hard_links::HardLinks;
use self::publish::Pending;
use self::schedule::{Schedule, Submit, Task};
use crate::attributes::{Acls, AttributeRules, Handle, copy_attributes};
use crate::contents::Contents;
use crate::drafts::Drafts;
use crate::durability::{Durability, sync, sync_names};
use crate::ends::{End, Source};
use crate::error::Error;
use crate::failure::{Action, Cause, During, Failures, Fault};
use crate::file_system::{FileSystem, Tuning};
use crate::folder::{OpenFolders, Pair};
use crate::inheritance::Inheritance;
use crate::inode::{Identity, Status};
use crate::ledger::Ledger;
use crate::listing::Streams;
use crate::progress::Progress;
use crate::results::{ReplacePolicy, Replaceable, Results};
use crate::resume::Resume;
use crate::slices;
use crate::split::Split;
use crate::threads::{self, Queue};
use crate::writers::Writers;

/// Enough to outlast other copies that are making the same folders.
const MOST_PASSES: usize = 16;

/// How a staged copy differs from a plain one.
#[derive(Default)]
pub struct Options {
    /// What the copy knows its own drafts by, if it is to outlast its process.
    pub id: Option<u32>,
    /// A folder whose attributes stay as they are, even if it receives the source's contents.
    pub protected: Option<Identity>,
    pub top: Top,
    /// Whether it is a failure that the destination has no place for users' extended attributes.
    pub needs_xattrs: bool,
    /// Whether the copy takes its group and default ACL from the destination.
    pub inherits: bool,
    pub results: Option<Results>,
    pub resume: Option<Resume>,
    pub split: Option<Split>,
    /// Whether files that are up to date at the destination are left alone.
    pub is_update: bool,
    /// Set if the source is in use. A file that is being written, or that goes, is then left out.
    pub writers: Option<Writers>,
    /// Whether a file that changes as it is read gets no further try.
    pub tries_once: bool,
    /// An earlier copy of the source. Its files that are still current are linked, and not copied.
    pub previous: Option<End>,
    /// What the last copy of the source made, and the record of what this one makes.
    pub ledger: Option<Arc<Ledger>>,
    /// Where that last copy is, if it is elsewhere. Its current files are read in place of the source's.
    pub cached: Option<End>,
    /// Whether what is written is read back and compared.
    pub verifies: bool,
}

/// What the top folder of a copy is to the source's.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Top {
    /// The source folder's copy, with its name.
    #[default]
    Named,
    /// A folder that the user chose for its contents.
    Chosen,
    /// A folder that only holds what is copied, and takes no attributes.
    Plain,
}

impl Options {
    /// Whether other nodes are at work on the same copy, and one will finish it later.
    pub fn is_share(&self) -> bool {
        self.split.is_some_and(|split| split.own.is_some())
    }

    /// Whether the file with this number is this node's to copy.
    pub fn takes(&self, number: impl FnOnce() -> u64) -> bool {
        self.split.is_none_or(|split| split.own.is_none() || split.takes(number()))
    }
}

/// A finished copy's identity, and how it went with its attributes. Its data is whole anyway.
type Finalized = (Identity, Result<(), Fault>);

/// What the threads of one pass over a copy share. [`walk`], [`folder_copy`], [`entry`] and
/// [`publish`] do the work.
pub struct Engine<'a> {
    pub source: &'a Source,
    pub destination: &'a End,
    pub options: &'a Options,
    pub drafts: &'a Drafts,
    pub policy: Option<ReplacePolicy<'a>>,
    /// What the top of the copy inherits from the folder that it lies in.
    pub inherited: Option<Inheritance>,
    pub tuning: Tuning,
    pub progress: &'a Progress,
    pub contents: Contents<'a>,
    /// The top folder, which stays open throughout, and the identity of its copy.
    pub top: OnceLock<(Arc<Pair>, Identity)>,
    pub folders: OpenFolders,
    pub streams: Streams,
    pub hard_links: HardLinks,
    pub durability: Durability,
    pub pending: Pending,
    /// Whether old versions of files are taking up space.
    pub is_replacing: AtomicBool,
    /// Read-locked for each file, and write-locked for one that needs all the space there is.
    pub room: RwLock<()>,
    failures: Mutex<Failures>,
}

/// Makes `destination` a copy of `source`, and syncs it.
///
/// If somebody takes a name that a draft was to get, another pass resumes the copy with that there.
pub fn run(
    source: &Source,
    destination: &End,
    mut options: Options,
    progress: &Progress,
) -> Result<(), Error> {
    source.check_destination(destination)?;
    let drafts =
        Drafts::new(options.id.unwrap_or_else(|| fastrand::u32(..)), options.split.is_some());
    let (began, warnings) = (SystemTime::now(), progress.warnings.lock().clone());
    let (mut passes, approved) = (1..MOST_PASSES, Replaceable::default());
    loop {
        let engine = Engine::new(source, destination, &options, &drafts, &approved, progress);
        engine.pass();
        if !engine.needs_another_pass() || passes.next().is_none() {
            return engine.conclude();
        }
        let has_published = engine.pending.has_published.load(Ordering::Relaxed);
        drop(engine);
        if let Some(results) = options.results.as_mut().filter(|_| has_published) {
            results.own_since.get_or_insert(began);
        }
        options.resume.get_or_insert_with(|| Resume::since(began));
        progress.rewind(&warnings);
    }
}

impl<'a> Engine<'a> {
    fn new(
        source: &'a Source,
        destination: &'a End,
        options: &'a Options,
        drafts: &'a Drafts,
        approved: &Replaceable,
        progress: &'a Progress,
    ) -> Self {
        let (folder, file_system) = (&destination.folder, FileSystem::of(&destination.folder));
        let shares = options.split.filter(|it| it.own.is_some()).map_or(1, |it| it.shares);
        let status = options.inherits.then(|| Status::of(folder).ok()).flatten();
        Self {
            source,
            destination,
            options,
            drafts,
            policy: options
                .results
                .as_ref()
                .map(|results| ReplacePolicy::new(results, approved.clone())),
            inherited: status.map(|status| Inheritance::of(folder, &status)),
            tuning: Tuning::between(source.file_system(), file_system).within_room(folder, shares),
            progress,
            contents: Contents::new(progress, file_system, options.verifies),
            top: OnceLock::new(),
            folders: OpenFolders::new(true, 1),
            streams: Streams::default(),
            hard_links: HardLinks::default(),
            durability: Durability::new(folder, options.resume.is_some()),
            pending: Pending::default(),
            is_replacing: AtomicBool::new(false),
            room: RwLock::new(()),
            failures: Mutex::default(),
        }
    }

    fn pass(&self) {
        let mut schedule = Schedule::default();
        schedule.push(Task::Start);
        threads::run(self.tuning.threads, schedule, |task, submit| {
            self.perform_counted(task, submit)
        });
        self.publish(1);
        self.sync();
        self.check(sync_names(&self.destination.folder).during(Action::Sync), PathBuf::new);
    }

    fn conclude(self) -> Result<(), Error> {
        if self.needs_another_pass() {
            self.fail(Action::Create.because(Errno::EXIST), PathBuf::new);
        }
        if self.pending.is_tainted.load(Ordering::Relaxed) && self.failures.lock().is_empty() {
            self.fail(Action::Write.because(Errno::IO), PathBuf::new);
        }
        let (is_stopped, obstacle) = (self.progress.is_stopped(), self.pending.obstacle.get());
        let has_failed = is_stopped || obstacle.is_some() || !self.failures.lock().is_empty();
        // A share that has merely failed leaves its work to the last pass.
        let is_last = is_stopped || !self.options.is_share();
        let Options { resume, split, .. } = *self.options;
        let is_contested = self.pending.is_contested.load(Ordering::Relaxed);
        if is_last && (resume.is_some() || split.is_some() || is_contested) {
            if has_failed {
                self.drafts.clear_everywhere(self.source, self.destination.at(), split);
            } else {
                self.drafts.clear(&self.destination.folder);
                split.inspect(|&split| slices::sweep(&self.destination.folder, split));
            }
        }
        match obstacle {
            _ if is_stopped => Err(Error::stopped()),
            Some(obstacle) => Err(Error::obstructed(obstacle.clone())),
            None if has_failed => Err(Error::incomplete(self.failures.into_inner())),
            None => Ok(()),
        }
    }

    /// Whether no more is to be copied in this pass. A failed sync is among the reasons, since a
    /// later attempt would not hear of it.
    pub fn is_halted(&self) -> bool {
        self.progress.is_stopped() || !self.may_publish()
    }

    pub fn needs_another_pass(&self) -> bool {
        self.pending.is_contested.load(Ordering::Relaxed)
            && self.pending.obstacle.get().is_none()
            && !self.durability.has_failed()
            && !self.progress.is_stopped()
    }

    /// Syncs all that has been finished so far.
    pub fn sync(&self) {
        self.durability
            .sync_deferred(|errno, path| self.fail(Action::Sync.because(errno), || path));
    }

    /// Records a fault at a path that is relative to the top of the copy.
    pub fn fail(&self, fault: Fault, relative: impl FnOnce() -> PathBuf) {
        let is_change = matches!(fault.cause, Cause::Changed | Cause::System(Errno::NOENT));
        if is_change && fault.action == Action::Read && self.options.writers.is_some() {
            return;
        }
        let end = if fault.action == Action::Read { &self.source.end } else { self.destination };
        self.failures.lock().record(fault, || {
            let mut path = end.path.clone();
            path.extend(&relative());
            path
        });
    }

    pub fn check<T>(&self, outcome: Result<T, Fault>, path: impl FnOnce() -> PathBuf) -> Option<T> {
        outcome.map_err(|fault| self.fail(fault, path)).ok()
    }

    pub fn attribute_rules(&self, inherited: Option<Inheritance>) -> AttributeRules {
        let has_default_acl = inherited.is_some_and(|inherited| inherited.has_default_acl);
        let acls = if has_default_acl { Acls::Merged } else { Acls::Copied };
        AttributeRules { needs_xattrs: self.options.needs_xattrs, inherited, acls }
    }

    /// The last step for an open file or folder: its attributes, if wanted,  and its sync.
    pub fn finalize(
        &self,
        original: &OwnedFd,
        wanted: Option<(&Status, AttributeRules)>,
        copy: &OwnedFd,
        relative: impl FnOnce() -> PathBuf,
    ) -> Result<Finalized, Fault> {
        let current = Status::of(copy).during(Action::SetAttributes)?;
        let device = current.identity.device;
        let syncs_first = !current.is_folder() && !self.durability.is_deferred(device);
        if syncs_first {
            sync(copy).during(Action::Sync)?;
        }
        let attributes = wanted.map_or(Ok(()), |(wanted, rules)| {
            copy_attributes(&Handle::open(original), wanted, &Handle::open(copy), &current, rules)
        });
        if !syncs_first {
            self.durability.commit(copy, device, relative).during(Action::Sync)?;
        }
        Ok((current.identity, attributes))
    }

    /// Keeps count of the walk's tasks, so that progress knows when the whole size is known.
    fn perform_counted(&self, task: Task, submit: Submit) {
        let is_listing = task.is_listing();
        self.perform(task, &|next| {
            if next.is_listing() {
                self.progress.listing_due();
            }
            submit(next);
        });
        if is_listing {
            self.progress.listing_ended();
        }
    }

    fn perform(&self, task: Task, submit: Submit) {
        match task {
            Task::Enter(folder, ..) | Task::List(folder, _) | Task::Copy(folder, _)
                if self.is_halted() =>
            {
                self.miss(&folder);
                self.release(&folder);
            }
            Task::Start => drop(self.check(self.start(submit), PathBuf::new)),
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
