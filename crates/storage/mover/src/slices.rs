//! One large file that several nodes write a slice of each.
//!
//! They write to one draft beside the file's place. A node that has synced its slice sets a mark
//! beyond the end of the data. Whoever finishes the copy writes the slices that have no mark, cuts
//! the marks off, and goes on with it as with any file that it has written.

use std::ffi::OsString;
use std::ops::Range;
use std::os::fd::OwnedFd;

use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, fchmod, ftruncate, futimens, renameat, unlinkat,
};
use rustix::io::{Errno, fcntl_dupfd_cloexec, pread, pwrite};
use rustix::process::geteuid;

use crate::contents::{AskHelp, Contents, Transfer, wait_until_stable};
use crate::durability::sync;
use crate::failure::{Action, During, Fault};
use crate::inode::{PathAt, Status};
use crate::listing::names_in;
use crate::split::{Split, digest};

/// More than a page, as clients of a file server write whole pages over each other.
const MARK_SPACING: u64 = 64 << 10;

pub struct Sliced<'a> {
    original: &'a OwnedFd,
    status: &'a Status,
    destination: PathAt<'a>,
    /// What the draft is born with.
    mode: Mode,
    split: Split,
    slices: Vec<Range<u64>>,
    /// Any change to the original gives another number, so slices of two versions never meet.
    number: u64,
    name: OsString,
}

impl<'a> Sliced<'a> {
    /// The slices of `original`, or nothing if it is not to be sliced.
    pub fn of(
        original: &'a OwnedFd,
        status: &'a Status,
        destination: PathAt<'a>,
        mode: Mode,
        split: Split,
    ) -> Option<Self> {
        let &Status { length, names, changed, ref times, .. } = status;
        let slices =
            Some(split.slices(length)).filter(|slices| !slices.is_empty() && names == 1)?;
        let version = [changed, times.last_modification].map(|time| (time.tv_sec, time.tv_nsec));
        let number = digest((destination.name, length, version, split.shares));
        let name = format!("{}{number:016x}.part", prefix(split)).into();
        Some(Self { original, status, destination, mode, split, slices, number, name })
    }

    /// Writes this node's slice, if it has one.
    pub fn contribute(&self, contents: &Contents, help: AskHelp) -> Result<(), Fault> {
        let is_own = |&index: &usize| self.split.takes(self.number + index as u64);
        let Some(index) = (0..self.slices.len()).find(is_own) else { return Ok(()) };
        contents.progress.found(self.slices[index].end - self.slices[index].start);
        let draft = self.open(OFlags::CREATE).during(Action::Create)?;
        self.fill(contents, &draft, index, help).inspect_err(|_| self.abandon())
    }

    /// Returns the file, whole and moved `to` there, or nothing if no node has begun it.
    pub fn complete(
        &self,
        contents: &Contents,
        to: PathAt,
        help: AskHelp,
    ) -> Result<Option<OwnedFd>, Fault> {
        let Ok(draft) = self.open(OFlags::empty()) else { return Ok(None) };
        let from = self.at();
        let complete = || {
            (0..self.slices.len())
                .try_for_each(|index| self.fill(contents, &draft, index, help))?;
            ftruncate(&draft, self.status.length).during(Action::Write)?;
            renameat(from.folder, from.name, to.folder, to.name).during(Action::Create)
        };
        complete().inspect_err(|_| self.abandon())?;
        Ok(Some(draft))
    }

    fn fill(
        &self,
        contents: &Contents,
        draft: &OwnedFd,
        index: usize,
        help: AskHelp,
    ) -> Result<(), Fault> {
        let (slice, status) = (self.slices[index].clone(), self.status);
        let mark_at = status.length.next_multiple_of(MARK_SPACING) + index as u64 * MARK_SPACING;
        let mut mark = [0];
        pread(draft, &mut mark, mark_at).during(Action::Write)?;
        if mark != [0] {
            contents.progress.copied(slice.end - slice.start);
            return Ok(());
        }
        let source = fcntl_dupfd_cloexec(self.original, 0).during(Action::Read)?;
        let destination = fcntl_dupfd_cloexec(draft, 0).during(Action::Write)?;
        wait_until_stable(&source, status);
        contents.copy(&Transfer::new(source, status, destination, slice), help)?;
        sync(draft).during(Action::Sync)?;
        pwrite(draft, &[1], mark_at).during(Action::Write)?;
        sync(draft).during(Action::Sync)?;
        // Unless it is told a time, a MooseFS client reports that of its last write seconds later,
        // over the one that the finishing node has set.
        futimens(draft, &status.times).during(Action::SetAttributes)
    }

    /// Frees the draft's space. It is not emptied, or a mark still to come would vouch for zeros.
    fn abandon(&self) {
        let _ = unlinkat(self.at().folder, &self.name, AtFlags::empty());
    }

    fn open(&self, flags: OFlags) -> Result<OwnedFd, Errno> {
        let draft = self.at().open_as(flags | OFlags::RDWR | OFlags::NONBLOCK, self.mode)?;
        let Status { kind, names, owner, mode, .. } = Status::of(&draft)?;
        // In a shared folder, anybody could have put something under this name.
        let is_ours = kind == FileType::RegularFile && names == 1 && owner == geteuid();
        if !is_ours {
            return Err(Errno::EXIST);
        }
        // A default access control list can make it read-only from birth.
        if !mode.contains(Mode::WUSR) {
            fchmod(&draft, mode | Mode::WUSR)?;
        }
        Ok(draft)
    }

    fn at(&self) -> PathAt<'_> {
        PathAt { name: &self.name, ..self.destination }
    }
}

/// The start of a sliced draft's name. It is not hidden, since if its nodes are lost
/// the copy's user should see what takes up the space.
fn prefix(split: Split) -> String {
    format!("warren-{:08x}-", split.copy)
}

/// Removes the drafts in a finished folder whose originals changed or went during the copy.
pub fn sweep(folder: &OwnedFd, split: Split) {
    let prefix = prefix(split);
    for name in names_in(folder).filter(|it| it.as_encoded_bytes().starts_with(prefix.as_bytes())) {
        let _ = unlinkat(folder, name, AtFlags::empty());
    }
}
