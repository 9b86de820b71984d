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

use crate::attributes::{Handle, carry_over};
use crate::confine::Target;
use crate::contents::{Transfer, await_stillness};
use crate::drafts;
use crate::durability::sync;
use crate::engine::Engine;
use crate::failure::{Action, Cause, During, Fault};
use crate::folder::Folder;
use crate::hard_links::FirstName;
use crate::heritage::Heritage;
use crate::inode::{Identity, Spot, Status, path_to};
use crate::links::Verdict;
use crate::overwrite::displaced;
use crate::schedule::{Entry, Submit};
use crate::slices::Sliced;
use crate::warnings::Warning;

/// Before each further try at a file that changed while it was being copied.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(50), Duration::from_millis(250), Duration::from_secs(1)];

/// One name on both sides of the copy.
pub struct Site<'a> {
    /// `None` when the entry is the whole of the copy.
    folder: Option<&'a Arc<Folder>>,
    source: Spot<'a>,
    destination: Spot<'a>,
    draft: Option<OsString>,
}

/// What is to be copied, open for reading if it is a regular file and otherwise held by path.
struct Original {
    file: OwnedFd,
    status: Status,
    /// For a link: what its copy is to say, and what the user is to hear of that.
    link: Option<(PathBuf, Option<Warning>)>,
}

impl Site<'_> {
    /// Where the copy is written.
    fn workplace(&self) -> Spot<'_> {
        Spot { name: self.draft.as_deref().unwrap_or(self.destination.name), ..self.destination }
    }

    fn path(&self) -> PathBuf {
        self.folder.map_or_else(PathBuf::new, |folder| folder.path().join(self.source.name))
    }

    /// Calls `make`, which must fail if the workplace is taken, after clearing what an earlier
    /// attempt left there.
    fn create<T>(&self, make: impl Fn(Spot<'_>) -> Result<T, Errno>) -> Result<T, Errno> {
        let may_be_left = self.draft.is_some() || self.folder.is_some_and(|it| it.is_adopted);
        match make(self.workplace()) {
            Err(Errno::EXIST) if may_be_left => {
                drafts::remove(self.workplace()).and_then(|()| make(self.workplace()))
            }
            made => made,
        }
    }
}

impl Engine<'_> {
    pub fn site<'a>(
        &self,
        folder: Option<&'a Arc<Folder>>,
        (source, destination): (Spot<'a>, Spot<'a>),
    ) -> Site<'a> {
        let is_hidden = folder.is_some_and(|folder| folder.is_hidden);
        let draft = (!is_hidden).then(|| self.author.draft_of(destination.name));
        Site { folder, source, destination, draft }
    }

    pub fn copy_entry(
        &self,
        site: &Site<'_>,
        entry: &Entry,
        submit: Submit<'_>,
    ) -> Result<(), Fault> {
        let (mut pauses, mut counted, mut alone) = (PAUSES.into_iter(), entry.length, None);
        loop {
            let among_others = alone.is_none().then(|| self.room.read());
            let Err(fault) = self.try_entry(site, entry, &mut counted, submit) else {
                return Ok(());
            };
            drop(among_others);
            if !entry.is_sliced {
                self.discard(site.workplace(), site.draft.is_none());
            }
            if fault.cause == Cause::Changed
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
    pub fn discard(&self, spot: Spot<'_>, is_in_draft: bool) {
        let is_gone = || {
            drafts::remove(spot).is_ok() || spot.status().is_err_and(|it| it == Errno::NAMETOOLONG)
        };
        if !is_gone() && is_in_draft {
            self.outbox.is_tainted.store(true, Ordering::Relaxed);
        }
    }

    /// Counts a file as done if an earlier attempt finished it and there is nothing more to do.
    pub fn skip_finished(&self, site: &Site<'_>, original: &Status) -> bool {
        let is_done = original.names == 1 && self.take_up(site, original).is_some();
        if is_done {
            self.progress.copied(original.length);
            self.progress.finished(original.kind);
        }
        is_done
    }

    /// Gives the copy that an earlier attempt finished, and sees to it that it gets its name.
    fn take_up(&self, site: &Site<'_>, original: &Status) -> Option<Identity> {
        let resume = self.terms.resume.filter(|_| original.kind == FileType::RegularFile)?;
        let finished = |spot: Spot<'_>| {
            let copy = spot.status().ok()?;
            let is_synced_late = self.durability.is_put_off(copy.identity.device);
            resume.has_finished(original, &copy, is_synced_late).then_some(copy.identity)
        };
        if let Some(copy) = finished(site.workplace()) {
            self.check_place(site, original).ok()?;
            self.complete(site);
            return Some(copy);
        }
        // Another job's result can have the same length and time.
        let may_be_own = self.rights.as_ref().is_none_or(|rights| rights.own_since.is_some());
        (site.draft.is_some() && may_be_own).then(|| finished(site.destination)).flatten()
    }

    /// `counted` is the length that the progress knows the file by.
    fn try_entry(
        &self,
        site: &Site<'_>,
        entry: &Entry,
        counted: &mut u64,
        submit: Submit<'_>,
    ) -> Result<(), Fault> {
        let original = self.open_original(site, entry)?;
        let status = original.status.clone();
        if entry.is_sliced {
            let sliced = self.sliced(site, &original);
            return sliced.map_or(Ok(()), |sliced| sliced.contribute(self, submit));
        }
        self.progress.resized(std::mem::replace(counted, status.length), status.length);
        let existing = self.check_place(site, &status)?;

        match site.folder.filter(|_| status.names > 1) {
            None => drop(self.write(site, original, submit)?),
            Some(folder) => {
                let first_name = self.hard_links.first_name(&status);
                let mut first_name = first_name.lock();
                if let Some(first) = &*first_name {
                    // Renaming one name of a file over another would leave both.
                    if existing.is_none_or(|existing| existing.identity != first.copy) {
                        self.link(site, first).during(Action::Link)?;
                    }
                    self.progress.copied(status.length);
                } else {
                    let spared = self.take_up(site, &status);
                    let spared = spared.inspect(|_| self.progress.copied(status.length));
                    let copy = spared.map_or_else(|| self.write(site, original, submit), Ok)?;
                    let (folder, name) = (Arc::clone(folder), entry.name.clone());
                    *first_name = Some(FirstName { folder, name, copy });
                }
                self.hard_links.count(&status);
            }
        }
        self.progress.finished(status.kind);
        Ok(())
    }

    fn open_original(&self, site: &Site<'_>, entry: &Entry) -> Result<Original, Fault> {
        let is_link = entry.is_followed || entry.kind == FileType::Symlink;
        let verdict =
            site.folder.filter(|_| is_link).map(|at| self.source.view.judge(at, site.source));
        let (target, link) = match verdict.transpose()? {
            Some(Verdict::Follow(target)) => (Some(target), None),
            Some(Verdict::Link(text, warning)) => (None, Some((text, warning))),
            None if is_link => (None, Some((site.source.read_link().during(Action::Read)?, None))),
            None => (None, None),
        };
        let source = target.as_deref().map_or(site.source, Target::spot);
        let file = open(source, entry.kind).during(Action::Read)?;
        let mut status = Status::of(&file).during(Action::Read)?;
        if status.kind != entry.kind
            || target.is_some_and(|it| it.status.identity != status.identity)
        {
            return Err(Action::Read.because(Cause::Changed));
        }
        // A followed file's other names are no part of the copy, and each name of a staged link may
        // need a text of its own.
        if entry.is_followed || status.is_link() && self.source.view.root.is_some() {
            status.names = 1;
        }
        Ok(Original { file, status, link })
    }

    /// Gives what the copy is going to replace.
    fn check_place(&self, site: &Site<'_>, original: &Status) -> Result<Option<Status>, Fault> {
        let look = |_| displaced((site.source, site.destination), original);
        let existing = site.draft.as_ref().map_or(Ok(None), look).during(Action::Create)?;
        if existing.is_some() && !self.terms.is_share() {
            self.is_replacing.store(true, Ordering::Relaxed);
        }
        Ok(existing)
    }

    fn complete(&self, site: &Site<'_>) {
        if site.draft.is_some() {
            self.hand_in(site.folder, site.destination.name, false);
        }
    }

    /// Makes the copy, with its attributes. If only those fail, it is kept all the same.
    fn write(
        &self,
        site: &Site<'_>,
        original: Original,
        submit: Submit<'_>,
    ) -> Result<Identity, Fault> {
        let (copy, dressed) = match original.status.kind {
            FileType::RegularFile => self.write_file(site, original, submit)?,
            _ => self.write_special(site, &original)?,
        };
        self.check(dressed, || site.path());
        self.complete(site);
        Ok(copy)
    }

    fn write_file(
        &self,
        site: &Site<'_>,
        original: Original,
        submit: Submit<'_>,
    ) -> Result<(Identity, Result<(), Fault>), Fault> {
        let seal = |file: &OwnedFd, status, copy: &OwnedFd| {
            let dressing = self.dressing(self.heritage_at(site));
            let sealed = self.seal(file, Some((status, dressing)), copy, || site.path())?;
            // Otherwise syncing the folder takes the attributes along.
            if site.folder.is_none() && !self.durability.is_put_off(sealed.0.device) {
                sync(copy).during(Action::Sync)?;
            }
            Ok(sealed)
        };
        let sliced = self.sliced(site, &original).filter(|_| !self.terms.is_share());
        let whole = sliced.map_or(Ok(None), |it| it.complete(self, site.workplace(), submit))?;
        let Original { file, status, .. } = original;
        if let Some(copy) = whole {
            return seal(&file, &status, &copy);
        }
        let (flags, mode) =
            (OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, self.at_birth(site, &status));
        let copy = site.create(|at| at.open_as(flags, mode)).during(Action::Create)?;
        await_stillness(&file, &status);
        let transfer = Transfer::new(file, &status, copy, 0..status.length);
        self.contents.copy(&transfer, submit)?;
        seal(&transfer.source, &status, &transfer.destination)
            .inspect_err(|_| self.progress.lost(status.length))
    }

    /// A link, a FIFO, a socket or a device.
    fn write_special(
        &self,
        site: &Site<'_>,
        original: &Original,
    ) -> Result<(Identity, Result<(), Fault>), Fault> {
        let Original { file, status, link } = original;
        let mode = self.at_birth(site, status);
        let copy = site.create(|at| {
            match link {
                Some((text, _)) => symlinkat(text, at.folder, at.name),
                None => mknodat(at.folder, at.name, status.kind, mode, status.represents),
            }?;
            at.open(OFlags::PATH)
        });
        let copy = copy.during(Action::Create)?;
        let current = Status::of(&copy).during(Action::SetAttributes)?;
        // It was made and then looked up, and something else may have come in between.
        if current.kind != status.kind {
            return Err(Action::Create.because(Cause::Changed));
        }
        if let Some((text, Some(warning))) = link {
            self.warn_of(site, text, *warning);
        }
        let (from, to) = (Handle::held(file), Handle::held(&copy));
        let dressing = self.dressing(self.heritage_at(site));
        Ok((current.identity, carry_over(&from, status, &to, &current, dressing)))
    }

    fn warn_of(&self, site: &Site<'_>, text: &Path, warning: Warning) {
        // The destination may have its own of what a relative link leads to.
        if text.is_absolute() || site.workplace().target_status().is_err() {
            self.progress.warn(warning, || self.source.end.path.join(site.path()), Some(text));
        }
    }

    /// Gives a file that has been copied a further name.
    fn link(&self, site: &Site<'_>, first: &FirstName) -> Result<(), Cause> {
        let folder = self.folders.open(&first.folder).map_err(|fault| fault.cause)?;
        // In this order, as it may be given its name at any moment.
        let draft = (!first.folder.is_hidden).then(|| self.author.draft_of(&first.name));
        let held = draft.iter().chain([&first.name]).find_map(|name| {
            let held = Spot::new(&folder.destination, name).open(OFlags::PATH).ok()?;
            (Status::of(&held).ok()?.identity == first.copy).then_some(held)
        });
        let held = held.ok_or(Errno::NOENT)?;
        site.create(|at| linkat(CWD, path_to(&held), at.folder, at.name, AtFlags::SYMLINK_FOLLOW))?;
        self.complete(site);
        Ok(())
    }

    fn sliced<'a>(&self, site: &'a Site<'_>, original: &'a Original) -> Option<Sliced<'a>> {
        let split = self.terms.split?;
        let mode = self.at_birth(site, &original.status);
        Sliced::of(&original.file, &original.status, site.destination, mode, split)
    }

    fn heritage_at(&self, site: &Site<'_>) -> Option<Heritage> {
        site.folder.map_or(self.heritage, |folder| folder.heritage)
    }

    /// Where nobody else can reach a file yet, it is born with its permissions, which saves a write
    /// to the file system's journal. A further name may lie in a folder that others can enter.
    fn at_birth(&self, site: &Site<'_>, original: &Status) -> Mode {
        let is_unreachable = site.folder.is_some_and(|it| it.is_private) && original.names == 1;
        match self.heritage_at(site) {
            Some(heritage) => heritage.at_birth(original),
            None if is_unreachable => original.permissions(),
            None => Mode::RUSR,
        }
    }
}

fn open(source: Spot<'_>, kind: FileType) -> Result<OwnedFd, Errno> {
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
