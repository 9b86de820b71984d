//! Copying anything that is not a folder.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, ftruncate, linkat, mknodat, readlinkat, symlinkat, unlinkat,
};
use rustix::io::Errno;

use crate::attributes::{Handle, carry_over};
use crate::contents::Transfer;
use crate::engine::Engine;
use crate::failure::{Action, Cause, During, Fault};
use crate::folder::Folder;
use crate::inode::{Spot, Status};
use crate::overwrite::Placement;
use crate::schedule::{Entry, Submit};

impl Engine<'_> {
    /// `folder` is `None` when the entry is the whole of the copy.
    pub fn copy_entry(
        &self,
        folder: Option<&Arc<Folder>>,
        (source, destination): (Spot<'_>, Spot<'_>),
        entry: &Entry,
        submit: Submit<'_>,
    ) -> Result<(), Fault> {
        let original = open_original(source, entry.kind).during(Action::Read)?;
        let status = Status::of(&original).during(Action::Read)?;
        if status.kind != entry.kind {
            return Err(Action::Read.because(Cause::Changed));
        }
        self.progress.resized(entry.length, status.length);

        let placement = Placement { source, status: &status, destination };
        match self.create_or_link(folder, &original, placement)? {
            None => self.progress.copied(status.length),
            Some(copy) if status.kind == FileType::RegularFile => {
                let transfer = Transfer::new(original, &status, copy);
                self.contents
                    .copy(&transfer, submit)
                    .inspect_err(|_| discard(&transfer.destination, destination))?;
                let path = || folder.map_or_else(PathBuf::new, |at| at.path().join(&entry.name));
                self.seal(&transfer.source, Some(&status), &transfer.destination, path)?;
            }
            Some(copy) => {
                let current = Status::of(&copy).during(Action::SetAttributes)?;
                // It was made and then looked up, and something else may have come in between.
                if current.kind != status.kind {
                    return Err(Action::Create.because(Cause::Changed));
                }
                carry_over(&Handle::held(&original), &status, &Handle::held(&copy), &current)?;
            }
        }
        self.progress.finished(status.kind);
        Ok(())
    }

    /// Returns the new file, or `None` if this was a further name for one made before.
    fn create_or_link(
        &self,
        folder: Option<&Arc<Folder>>,
        original: &OwnedFd,
        placement: Placement<'_>,
    ) -> Result<Option<OwnedFd>, Fault> {
        let Some(folder) = folder.filter(|_| placement.status.names > 1) else {
            return create(original, placement).map(Some);
        };
        let to = placement.destination;
        let first_name = self.hard_links.first_name(placement.status);
        let mut first_name = first_name.lock();
        let Some((first_folder, name)) = &*first_name else {
            let copy = create(original, placement)?;
            *first_name = Some((Arc::clone(folder), to.name.to_owned()));
            return Ok(Some(copy));
        };
        let first = self.folders.open(first_folder).map_err(|fault| fault.cause);
        let first = first.during(Action::Link)?;
        let link = || linkat(&first.destination, name, to.folder, to.name, AtFlags::empty());
        placement.create(link).during(Action::Link)?;
        Ok(None)
    }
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
fn create(original: &OwnedFd, placement: Placement<'_>) -> Result<OwnedFd, Fault> {
    let Placement { status, destination: to, .. } = placement;
    match status.kind {
        FileType::RegularFile => return placement.create_file().during(Action::Create),
        FileType::Symlink => {
            let target = readlinkat(original, "", Vec::new()).during(Action::Read)?;
            placement.create(|| symlinkat(&target, to.folder, to.name))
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
