//! Copying anything that is not a folder.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, ftruncate, linkat, mknodat, symlinkat, unlinkat,
};
use rustix::io::Errno;

use crate::attributes::{Handle, carry_over};
use crate::contents::Transfer;
use crate::durability::sync;
use crate::engine::Engine;
use crate::failure::{Action, Cause, During, Fault};
use crate::folder::Folder;
use crate::inode::{Spot, Status};
use crate::links::Verdict;
use crate::overwrite::Placement;
use crate::schedule::{Entry, Submit};
use crate::slices::Draft;

impl Engine<'_> {
    /// `folder` is `None` when the entry is the whole of the copy.
    pub fn copy_entry(
        &self,
        folder: Option<&Arc<Folder>>,
        (source, destination): (Spot<'_>, Spot<'_>),
        entry: &Entry,
        submit: Submit<'_>,
    ) -> Result<(), Fault> {
        let path = || folder.map_or_else(PathBuf::new, |at| at.path().join(&entry.name));
        let is_link = entry.is_followed || entry.kind == FileType::Symlink;
        let verdict =
            folder.filter(|_| is_link).map(|folder| self.source.view.judge(folder, source));
        let (target, text) = match verdict.transpose()? {
            Some(Verdict::Follow(target)) => (Some(target), None),
            Some(Verdict::Link(text, warning)) => {
                let is_whole =
                    || Spot { name: text.as_os_str(), ..destination }.target_status().is_ok();
                // The destination may have its own of what a relative link leads to.
                if let Some(warning) = warning.filter(|_| text.is_absolute() || !is_whole()) {
                    self.progress.warn(warning, || self.source.end.path.join(path()), Some(&text));
                }
                (None, Some(text))
            }
            None => (None, None),
        };
        let source = target.as_ref().map_or(source, |target| target.spot());
        let original = open_original(source, entry.kind).during(Action::Read)?;
        let mut status = Status::of(&original).during(Action::Read)?;
        if entry.is_followed {
            status.names = 1;
        }
        if status.kind != entry.kind
            || target.as_ref().is_some_and(|target| target.status.identity != status.identity)
        {
            return Err(Action::Read.because(Cause::Changed));
        }
        let placement = Placement { source, status: &status, destination, text: text.as_deref() };
        let draft = self.terms.split.and_then(|split| Draft::of(&original, placement, split));
        if entry.is_sliced {
            return draft.map_or(Ok(()), |draft| draft.contribute(self, submit));
        }
        self.progress.resized(entry.length, status.length);

        let seal = |original: &OwnedFd, copy: &OwnedFd| {
            let sealed = self.seal(original, Some(&status), copy, path);
            sealed.inspect_err(|fault| {
                if fault.action == Action::Sync {
                    discard(copy, destination);
                }
            })?;
            // Otherwise syncing the folder takes the attributes along.
            if folder.is_none() { sync(copy).during(Action::Sync) } else { Ok(()) }
        };
        let draft = draft.filter(|_| !self.terms.is_share());
        if let Some(copy) = draft.map_or(Ok(None), |draft| draft.complete(self, submit))? {
            seal(&original, &copy)?;
        } else if let Some(copy) = self.create_or_link(folder, &original, placement)? {
            if status.kind == FileType::RegularFile {
                let transfer = Transfer::new(original, &status, copy, 0..status.length);
                self.contents
                    .copy(&transfer, submit)
                    .inspect_err(|_| discard(&transfer.destination, destination))?;
                seal(&transfer.source, &transfer.destination)?;
            } else {
                dress_held(&original, &status, &copy, self.terms.needs_xattrs)?;
            }
        } else {
            self.progress.copied(status.length);
        }
        self.progress.finished(status.kind);
        Ok(())
    }

    /// Counts a file as done if an earlier attempt finished it and there is nothing more to do.
    pub fn skip_finished(&self, original: &Status, destination: Spot<'_>) -> bool {
        let is_done = original.names == 1 && self.was_finished(original, destination);
        if is_done {
            self.progress.copied(original.length);
            self.progress.finished(original.kind);
        }
        is_done
    }

    fn was_finished(&self, original: &Status, destination: Spot<'_>) -> bool {
        let resume = self.terms.resume.filter(|_| original.kind == FileType::RegularFile);
        resume.is_some_and(|resume| {
            destination.status().is_ok_and(|copy| {
                resume.has_finished(
                    original,
                    &copy,
                    self.durability.is_put_off(copy.identity.device),
                )
            })
        })
    }

    /// Returns the new file, or `None` if its data is at the destination already.
    fn create_or_link(
        &self,
        folder: Option<&Arc<Folder>>,
        original: &OwnedFd,
        placement: Placement<'_>,
    ) -> Result<Option<OwnedFd>, Fault> {
        let Some(folder) = folder.filter(|_| placement.status.names > 1) else {
            let is_hidden = folder.is_some_and(|folder| folder.is_private);
            return create(original, placement, is_hidden).map(Some);
        };
        let to = placement.destination;
        let first_name = self.hard_links.first_name(placement.status);
        let mut first_name = first_name.lock();
        let Some((first_folder, name)) = &*first_name else {
            let is_due = !self.was_finished(placement.status, to);
            // A further name may lie in a folder that others can enter.
            let copy = is_due.then(|| create(original, placement, false)).transpose()?;
            *first_name = Some((Arc::clone(folder), to.name.to_owned()));
            return Ok(copy);
        };
        let first = self.folders.open(first_folder).map_err(|fault| fault.cause);
        let first = first.during(Action::Link)?;
        let link = || linkat(&first.destination, name, to.folder, to.name, AtFlags::empty());
        placement.create(link).during(Action::Link)?;
        Ok(None)
    }
}

/// The attributes of a link or a special file.
fn dress_held(
    original: &OwnedFd,
    status: &Status,
    copy: &OwnedFd,
    needs_xattrs: bool,
) -> Result<(), Fault> {
    let current = Status::of(copy).during(Action::SetAttributes)?;
    // It was made and then looked up, and something else may have come in between.
    if current.kind != status.kind {
        return Err(Action::Create.because(Cause::Changed));
    }
    carry_over(&Handle::held(original), status, &Handle::held(copy), &current, needs_xattrs)
}

fn open_original(source: Spot<'_>, kind: FileType) -> Result<OwnedFd, Errno> {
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

/// Makes the copy: open for writing if it is a regular file, and otherwise held by path.
fn create(original: &OwnedFd, placement: Placement<'_>, is_hidden: bool) -> Result<OwnedFd, Fault> {
    let Placement { status, destination: to, .. } = placement;
    match status.kind {
        FileType::RegularFile => return placement.create_file(is_hidden).during(Action::Create),
        FileType::Symlink => {
            let own = Spot::new(original, "").read_link().during(Action::Read)?;
            placement.create(|| symlinkat(placement.text.unwrap_or(&own), to.folder, to.name))
        }
        kind => {
            placement.create(|| mknodat(to.folder, to.name, kind, Mode::RUSR, status.represents))
        }
    }
    .during(Action::Create)?;
    to.open(OFlags::PATH).during(Action::Create)
}

/// Takes away a file whose data did not all arrive, so that nobody mistakes it for a result.
fn discard(copy: &OwnedFd, at: Spot<'_>) {
    // The copy is failing already, and that first cause is the one to report. Emptying the file
    // covers its other names, and a name that cannot be removed.
    let _ = ftruncate(copy, 0);
    let _ = unlinkat(at.folder, at.name, AtFlags::empty());
}
