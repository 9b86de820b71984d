//! Copying anything that is not a folder.
//!
//! In a folder that is a draft, or lies in one, it is written under its own name. Anywhere else it
//! is a draft itself.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, linkat, mknodat, symlinkat};
use rustix::io::Errno;

use super::hard_links::FirstName;
use super::schedule::Entry;
use super::{Engine, Finalized};
use crate::attributes::{Handle, copy_attributes};
use crate::confine::Target;
use crate::contents::{AskHelp, Transfer, wait_until_stable};
use crate::drafts;
use crate::durability::sync;
use crate::failure::{Action, Cause, During, Fault};
use crate::folder::Folder;
use crate::inheritance::Inheritance;
use crate::inode::{Identity, PathAt, Status, path_to};
use crate::ledger::Origin;
use crate::overwrite::displaced;
use crate::slices::Sliced;
use crate::view::LinkAction;
use crate::warnings::Warning;

/// The pauses before each further try at a file that changed while it was being copied.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(50), Duration::from_millis(250), Duration::from_secs(1)];

/// One name on both sides of the copy.
pub struct EntryPaths<'a> {
    /// `None` when the entry is the whole of the copy.
    pub folder: Option<&'a Arc<Folder>>,
    pub source: PathAt<'a>,
    pub destination: PathAt<'a>,
    pub draft: Option<OsString>,
}

/// What is to be copied, open for reading if it is a regular file and otherwise held by path.
struct Original {
    file: OwnedFd,
    status: Status,
    /// For a link: what its copy is to say, and what the user is to hear of that.
    link: Option<(PathBuf, Option<Warning>)>,
    /// The version of the source that `file` holds.
    origin: Origin,
}

impl EntryPaths<'_> {
    /// Where the copy is written.
    pub fn write_at(&self) -> PathAt<'_> {
        PathAt { name: self.draft.as_deref().unwrap_or(self.destination.name), ..self.destination }
    }

    pub fn path(&self) -> PathBuf {
        self.folder.map_or_else(PathBuf::new, |folder| folder.path().join(self.source.name))
    }

    /// Calls `make`, which must fail if the name to write at is taken, after clearing what an earlier
    /// attempt left there.
    pub fn create<T>(&self, make: impl Fn(PathAt) -> Result<T, Errno>) -> Result<T, Errno> {
        let may_be_left = self.draft.is_some() || self.folder.is_some_and(|it| it.is_adopted);
        match make(self.write_at()) {
            Err(Errno::EXIST) if may_be_left => {
                drafts::remove(self.write_at()).and_then(|()| make(self.write_at()))
            }
            made => made,
        }
    }
}

impl Engine<'_> {
    pub fn paths<'a>(
        &self,
        folder: Option<&'a Arc<Folder>>,
        (source, destination): (PathAt<'a>, PathAt<'a>),
    ) -> EntryPaths<'a> {
        let is_hidden = folder.is_some_and(|folder| folder.is_hidden);
        let draft = (!is_hidden).then(|| self.drafts.draft_of(destination.name));
        EntryPaths { folder, source, destination, draft }
    }

    pub fn copy_entry(
        &self,
        paths: &EntryPaths,
        entry: &Entry,
        help: AskHelp,
    ) -> Result<(), Fault> {
        let (mut pauses, mut counted, mut alone) = (PAUSES.into_iter(), entry.length, None);
        loop {
            let among_others = alone.is_none().then(|| self.room.read());
            let Err(fault) = self.try_entry(paths, entry, &mut counted, help) else {
                return Ok(());
            };
            drop(among_others);
            if !entry.is_sliced {
                self.discard(paths.write_at(), paths.draft.is_none());
            }
            if fault.cause == Cause::Changed
                && !self.options.tries_once
                && let Some(pause) = pauses.next()
            {
                std::thread::sleep(pause);
            } else if fault.cause.is_lack_of_space()
                && alone.is_none()
                && self.is_replacing.load(Ordering::Relaxed)
            {
                // Old versions give their space back once the new ones have their names.
                alone = Some(self.room.write());
                self.publish(1);
            } else {
                return Err(fault);
            }
        }
    }

    /// Takes away what did not all arrive, so that it never gets a name.
    pub fn discard(&self, at: PathAt, is_in_draft: bool) {
        let is_gone =
            || drafts::remove(at).is_ok() || at.status().is_err_and(|it| it == Errno::NAMETOOLONG);
        if !is_gone() && is_in_draft {
            self.pending.is_tainted.store(true, Ordering::Relaxed);
        }
    }

    /// `counted` is the length that the progress knows the file by.
    fn try_entry(
        &self,
        paths: &EntryPaths,
        entry: &Entry,
        counted: &mut u64,
        help: AskHelp,
    ) -> Result<(), Fault> {
        let original = match self.open_cached(paths, entry) {
            Some((file, status, source)) => {
                Original { file, status, link: None, origin: Origin::of(&source) }
            }
            None => self.open_original(paths, entry)?,
        };
        let status = original.status.clone();
        if entry.is_sliced {
            let sliced = self.sliced(paths, &original);
            return sliced.map_or(Ok(()), |sliced| sliced.contribute(&self.contents, help));
        }
        // The file's length may have changed since the walk saw it.
        self.progress.found(status.length.wrapping_sub(std::mem::replace(counted, status.length)));
        let existing = self.check_place(paths, &status)?;

        match paths.folder.filter(|_| status.names > 1) {
            None => drop(self.write(paths, original, help)?),
            Some(folder) => {
                let first_name = self.hard_links.first_name(&status);
                let mut first_name = first_name.lock();
                if let Some(first) = &*first_name {
                    // Renaming one name of a file over another would leave both.
                    if existing.is_none_or(|existing| existing.identity != first.copy) {
                        self.link(paths, first).during(Action::Link)?;
                    }
                    self.progress.copied(status.length);
                } else {
                    let spared = self.reuse(paths, &status);
                    let spared = spared.inspect(|_| self.progress.copied(status.length));
                    let copy = spared.map_or_else(|| self.write(paths, original, help), Ok)?;
                    let drafted = folder.lineage().find(|it| it.draft.is_some() || !it.is_hidden);
                    let draft_depth = drafted.map_or(0, |it| it.depth + usize::from(!it.is_hidden));
                    *first_name = Some(FirstName { path: paths.path(), draft_depth, copy });
                }
                self.hard_links.count(&status);
            }
        }
        self.progress.finished(status.kind);
        Ok(())
    }

    fn open_original(&self, paths: &EntryPaths, entry: &Entry) -> Result<Original, Fault> {
        let is_link = entry.is_followed || entry.kind == FileType::Symlink;
        let action = paths
            .folder
            .filter(|_| is_link)
            .map(|at| self.source.view.link_action(at, paths.source));
        let (target, link) = match action.transpose()? {
            Some(LinkAction::Follow(target)) => (Some(target), None),
            Some(LinkAction::Link(text, warning)) => (None, Some((text, warning))),
            None if is_link => (None, Some((paths.source.read_link().during(Action::Read)?, None))),
            None => (None, None),
        };
        let source = target.as_deref().map_or(paths.source, Target::at);
        let file = open(source, entry.kind).during(Action::Read)?;
        let mut status = Status::of(&file).during(Action::Read)?;
        if status.kind != entry.kind
            || self.options.writers.as_ref().is_some_and(|it| it.may_have_open(&status))
            || target.is_some_and(|it| it.status.identity != status.identity)
        {
            return Err(Action::Read.because(Cause::Changed));
        }
        // A followed file's other names are no part of the copy, and each name of a staged link may
        // need a text of its own.
        if entry.is_followed || status.is_link() && self.source.view.root.is_some() {
            status.names = 1;
        }
        Ok(Original { origin: Origin::of(&status), file, status, link })
    }

    /// Checks that the copy may go to its place, and gives what it would replace.
    pub fn check_place(
        &self,
        paths: &EntryPaths,
        original: &Status,
    ) -> Result<Option<Status>, Fault> {
        let look = |_| displaced((paths.source, paths.destination), original);
        let existing = paths.draft.as_ref().map_or(Ok(None), look).during(Action::Create)?;
        if existing.is_some() && !self.options.is_share() {
            self.is_replacing.store(true, Ordering::Relaxed);
        }
        Ok(existing)
    }

    pub fn complete(&self, paths: &EntryPaths) {
        if paths.draft.is_some() {
            self.queue_rename(paths.folder, paths.destination.name, false);
        }
    }

    /// Makes the copy, with its attributes. If only those fail, it is kept all the same.
    fn write(
        &self,
        paths: &EntryPaths,
        original: Original,
        help: AskHelp,
    ) -> Result<Identity, Fault> {
        let ledger = self.options.ledger.as_ref().filter(|it| it.may_vouch_for(&original.status));
        let origin = original.origin;
        let (copy, attributes) = match original.status.kind {
            FileType::RegularFile => self.write_file(paths, original, help)?,
            _ => self.write_special(paths, &original)?,
        };
        self.check(attributes, || paths.path());
        ledger.iter().for_each(|ledger| ledger.note(origin, copy));
        self.complete(paths);
        Ok(copy)
    }

    fn write_file(
        &self,
        paths: &EntryPaths,
        original: Original,
        help: AskHelp,
    ) -> Result<Finalized, Fault> {
        let finalize = |file: &OwnedFd, status, copy: &OwnedFd| {
            let rules = self.attribute_rules(self.inherited_at(paths));
            let finalized = self.finalize(file, Some((status, rules)), copy, || paths.path())?;
            // A lone file has no folder whose sync would take its attributes along.
            if paths.folder.is_none() && !self.durability.is_deferred(finalized.0.device) {
                sync(copy).during(Action::Sync)?;
            }
            Ok(finalized)
        };
        let sliced = self.sliced(paths, &original).filter(|_| !self.options.is_share());
        let whole =
            sliced.map_or(Ok(None), |it| it.complete(&self.contents, paths.write_at(), help))?;
        let Original { file, status, .. } = original;
        if let Some(copy) = whole {
            return finalize(&file, &status, &copy);
        }
        let (flags, mode) =
            (OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, self.creation_mode(paths, &status));
        let copy = paths.create(|at| at.open_as(flags, mode)).during(Action::Create)?;
        wait_until_stable(&file, &status);
        let transfer = Transfer::new(file, &status, copy, 0..status.length);
        self.contents.copy(&transfer, help)?;
        finalize(&transfer.source, &status, &transfer.destination)
            .inspect_err(|_| self.progress.lost(status.length))
    }

    /// Copies a link, a FIFO, a socket or a device.
    fn write_special(&self, paths: &EntryPaths, original: &Original) -> Result<Finalized, Fault> {
        let Original { file, status, link, .. } = original;
        let mode = self.creation_mode(paths, status);
        let copy = paths.create(|at| {
            match link {
                Some((text, _)) => symlinkat(text, at.folder, at.name),
                None => mknodat(at.folder, at.name, status.kind, mode, status.represents),
            }?;
            at.open(OFlags::PATH)
        });
        let copy = copy.during(Action::Create)?;
        let current = Status::of(&copy).during(Action::SetAttributes)?;
        // The copy was made and then looked up, and something else may have come in between.
        if current.kind != status.kind {
            return Err(Action::Create.because(Cause::Changed));
        }
        if let Some((text, Some(warning))) = link {
            self.warn_of(paths, text, *warning);
        }
        let (from, to) = (Handle::held(file), Handle::held(&copy));
        let rules = self.attribute_rules(self.inherited_at(paths));
        Ok((current.identity, copy_attributes(&from, status, &to, &current, rules)))
    }

    fn warn_of(&self, paths: &EntryPaths, text: &Path, warning: Warning) {
        // The destination may have its own of what a relative link leads to.
        if text.is_absolute() || paths.write_at().target_status().is_err() {
            let path = || self.source.end.path.join(paths.path());
            self.progress.warnings.lock().record(warning, path, Some(text));
        }
    }

    /// Gives a file that has been copied a further name.
    fn link(&self, paths: &EntryPaths, first: &FirstName) -> Result<(), Cause> {
        let (top, _) = self.top.get().ok_or(Errno::NOENT)?;
        let find = |is_draft: bool| {
            let names = first.path.iter().zip(1..).map(|(name, depth)| {
                let is_draft = is_draft && depth == first.draft_depth;
                if is_draft { self.drafts.draft_of(name) } else { name.into() }
            });
            let held = PathAt::new(&top.destination, ".").hold_beneath(names).ok()?;
            (Status::of(&held).ok()?.identity == first.copy).then_some(held)
        };
        // The draft is tried first, as it may be given its name at any moment.
        let held = find(true).or_else(|| find(false));
        self.link_to(paths, &held.ok_or(Errno::NOENT)?)
    }

    /// Makes the copy a further name of the file that is `held`.
    pub fn link_to(&self, paths: &EntryPaths, held: &OwnedFd) -> Result<(), Cause> {
        paths
            .create(|at| linkat(CWD, path_to(held), at.folder, at.name, AtFlags::SYMLINK_FOLLOW))?;
        self.complete(paths);
        Ok(())
    }

    fn sliced<'a>(&self, paths: &'a EntryPaths, original: &'a Original) -> Option<Sliced<'a>> {
        let split = self.options.split?;
        let mode = self.creation_mode(paths, &original.status);
        Sliced::of(&original.file, &original.status, paths.destination, mode, split)
    }

    fn inherited_at(&self, paths: &EntryPaths) -> Option<Inheritance> {
        paths.folder.map_or(self.inherited, |folder| folder.inherited)
    }

    /// Where nobody else can reach a file yet, it is born with its permissions, which saves a write
    /// to the file system's journal. A further name may lie in a folder that others can enter.
    fn creation_mode(&self, paths: &EntryPaths, original: &Status) -> Mode {
        let is_unreachable = paths.folder.is_some_and(|it| it.is_private) && original.names == 1;
        match self.inherited_at(paths) {
            Some(inherited) => inherited.creation_mode(original),
            None if is_unreachable => original.permissions(),
            None => Mode::RUSR,
        }
    }
}

fn open(source: PathAt, kind: FileType) -> Result<OwnedFd, Errno> {
    if kind != FileType::RegularFile {
        return source.open(OFlags::PATH);
    }
    // Without NONBLOCK, a FIFO put in the file's place would hang the copy.
    match source.open(OFlags::RDONLY | OFlags::NONBLOCK) {
        // A file server holds a lease on the file, and gives it up if asked to.
        Err(Errno::AGAIN) => source.open(OFlags::RDONLY),
        opened => opened,
    }
}
