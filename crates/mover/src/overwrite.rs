//! Creating things at the destination when something may be there already.

use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, ftruncate, mkdirat, unlinkat};
use rustix::io::Errno;

use crate::failure::Cause;
use crate::inode::{Spot, Status};

/// Enough to outlast other copies that are writing the same name.
const ATTEMPTS: usize = 16;

/// A source, and the place for its copy.
#[derive(Clone, Copy)]
pub struct Placement<'a> {
    pub source: Spot<'a>,
    pub status: &'a Status,
    pub destination: Spot<'a>,
    /// For a link, what its copy is to say.
    pub text: Option<&'a std::path::Path>,
}

impl Placement<'_> {
    /// Calls `make`, which must fail if the name is taken, clearing the name as needed.
    ///
    /// Replacing the name instead of writing into what it names leaves the targets of symbolic
    /// and hard links alone, and works on read-only files.
    pub fn create<T>(self, make: impl Fn() -> Result<T, Errno>) -> Result<T, Cause> {
        for _ in 0..ATTEMPTS {
            match make() {
                Err(Errno::EXIST) => self.clear()?,
                made => return Ok(made?),
            }
        }
        Err(Errno::EXIST.into())
    }

    /// An empty regular file, open for writing. Where nobody else can reach it yet, it is born
    /// with its permissions, which saves a write to the file system's journal.
    pub fn create_file(self, is_hidden: bool) -> Result<OwnedFd, Cause> {
        let permissions = self.status.mode & (Mode::RWXU | Mode::RWXG | Mode::RWXO);
        let more = if is_hidden { permissions } else { Mode::empty() };
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        match self.create(|| self.destination.open_as(flags, more)) {
            Err(refusal @ Cause::System(Errno::ACCESS | Errno::PERM | Errno::BUSY)) => {
                self.empty_in_place().ok_or(refusal)
            }
            created => created,
        }
    }

    /// A folder, held by path: the one that is there, or else a new and private one.
    pub fn create_folder(self) -> Result<OwnedFd, Cause> {
        let Spot { folder, name } = self.destination;
        self.create(|| match mkdirat(folder, name, Mode::RWXU) {
            Ok(()) => self.destination.hold_folder(),
            Err(errno) => self.destination.hold_folder().map_err(|_| errno),
        })
    }

    /// Fails if the name is taken by something that must not be replaced.
    pub fn check_name(self) -> Result<(), Cause> {
        match self.destination.status() {
            Err(Errno::NOENT) => Ok(()),
            existing => self.check_replaceable(&existing?),
        }
    }

    fn clear(self) -> Result<(), Cause> {
        let existing = match self.destination.status() {
            Err(Errno::NOENT) => return Ok(()),
            existing => existing?,
        };
        if existing.is_folder() && self.status.is_folder() {
            return Ok(());
        }
        self.check_replaceable(&existing)?;
        match unlinkat(self.destination.folder, self.destination.name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    fn check_replaceable(self, existing: &Status) -> Result<(), Cause> {
        // Putting a link in the place of its own target would destroy the only copy of the data.
        let is_target = || {
            self.status.kind == FileType::Symlink
                && self.source.target_status().is_ok_and(|to| to.identity == existing.identity)
        };
        match existing.kind {
            _ if existing.identity == self.status.identity => Err(Cause::SameFile),
            FileType::Symlink => Ok(()),
            FileType::Directory => Err(Cause::FolderInTheWay),
            _ if self.status.is_folder() => Err(Cause::FileInTheWay),
            _ if is_target() => Err(Cause::SameFile),
            FileType::RegularFile => Ok(()),
            kind if kind == self.status.kind => Ok(()),
            _ => Err(Cause::SpecialInTheWay),
        }
    }

    /// For a file that may be written but not removed. One with other names is left alone.
    fn empty_in_place(self) -> Option<OwnedFd> {
        let file = self.destination.open(OFlags::WRONLY | OFlags::NONBLOCK).ok()?;
        let existing = Status::of(&file).ok()?;
        let is_safe = existing.kind == FileType::RegularFile
            && existing.names == 1
            && existing.identity != self.status.identity;
        (is_safe && ftruncate(&file, 0).is_ok()).then_some(file)
    }
}
