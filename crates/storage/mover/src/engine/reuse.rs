//! Finding that a file need not be copied, since an earlier copy of it will do.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::time::UNIX_EPOCH;

use rustix::fs::{AtFlags, FileType, utimensat};

use super::Engine;
use super::entry::EntryPaths;
use super::schedule::Entry;
use crate::inode::{Identity, PathAt, Status, path_to};
use crate::ledger::{Ledger, Origin};
use crate::resume::{Resume, is_up_to_date};

impl Engine<'_> {
    /// Counts a file as done if an earlier attempt finished it and there is nothing more to do.
    pub fn skip_finished(&self, paths: &EntryPaths, original: &Status) -> bool {
        let is_done = original.names == 1 && self.reuse(paths, original).is_some();
        if is_done {
            self.progress.copied(original.length);
            self.progress.finished(original.kind);
        }
        is_done
    }

    /// Counts a file as left alone if the destination has it: provably, or as far as an update asks.
    pub fn skip_up_to_date(&self, paths: &EntryPaths, original: &Status) -> bool {
        let is_current = self.keep_unchanged(paths, original).is_some()
            || self.options.is_update
                && paths.destination.status().is_ok_and(|copy| is_up_to_date(original, &copy));
        if is_current {
            self.progress.left_alone();
        }
        is_current
    }

    /// Succeeds if the last copy made the file that is at the destination, and neither has changed.
    fn keep_unchanged(&self, paths: &EntryPaths, original: &Status) -> Option<()> {
        let ledger = self.trusted_ledger().filter(|_| paths.draft.is_some())?;
        let (copy, PathAt { folder, name }) = (paths.destination.status().ok()?, paths.destination);
        ledger.has(original, &copy).then_some(())?;
        let original = paths.source.current_status(true).ok()?;
        let copy = paths.destination.current_status(false).ok()?;
        (ledger.has(&original, &copy) && ledger.is_untouched(&copy, folder)).then_some(())?;
        // A result has to count as arriving now, or a job submitted since the last copy would replace it.
        if self.policy.is_some() {
            utimensat(folder, name, &original.times, AtFlags::SYMLINK_NOFOLLOW).ok()?;
        }
        ledger.note(Origin::of(&original), copy.identity);
        Some(())
    }

    /// The file's copy in the cached tree, open and with its status, if the source is still as it was
    /// then. The source's status comes last.
    pub fn open_cached(
        &self,
        paths: &EntryPaths,
        entry: &Entry,
    ) -> Option<(OwnedFd, Status, Status)> {
        let top = self.options.cached.as_ref().filter(|_| entry.kind == FileType::RegularFile)?;
        let (ledger, held) = (self.trusted_ledger()?, top.at().hold_beneath(&paths.path()).ok()?);
        let original = paths.source.current_status(entry.is_followed).ok()?;
        let cached = Status::of(&held).ok().filter(|cached| ledger.has(&original, cached))?;
        Some((File::open(path_to(&held)).ok()?.into(), cached, original))
    }

    /// A copy that is to be verified takes nothing on trust.
    fn trusted_ledger(&self) -> Option<&Ledger> {
        self.options.ledger.as_deref().filter(|it| !it.is_empty() && !self.options.verifies)
    }

    /// Gives the file's copy, if it can be had without copying.
    pub fn reuse(&self, paths: &EntryPaths, original: &Status) -> Option<Identity> {
        self.reuse_finished(paths, original).or_else(|| self.link_previous(paths, original))
    }

    fn link_previous(&self, paths: &EntryPaths, original: &Status) -> Option<Identity> {
        let top =
            self.options.previous.as_ref().filter(|_| original.kind == FileType::RegularFile)?;
        let held = top.at().hold_beneath(&paths.path()).ok()?;
        let copy = Status::of(&held).ok()?;
        Resume::since(UNIX_EPOCH).has_finished(original, &copy, false).then_some(())?;
        self.link_to(paths, &held).ok().map(|()| copy.identity)
    }

    /// Gives the copy that an earlier attempt finished, and sees to it that it gets its name.
    fn reuse_finished(&self, paths: &EntryPaths, original: &Status) -> Option<Identity> {
        let resume = self.options.resume.filter(|_| original.kind == FileType::RegularFile)?;
        let finished = |at: PathAt<'_>| {
            let copy = at.status().ok()?;
            let is_synced_late = self.durability.is_deferred(copy.identity.device);
            resume.has_finished(original, &copy, is_synced_late).then_some(copy.identity)
        };
        if let Some(copy) = finished(paths.write_at()) {
            self.check_place(paths, original).ok()?;
            self.complete(paths);
            return Some(copy);
        }
        // Another job's result can have the same length and time.
        let may_be_own = self.policy.as_ref().is_none_or(|policy| policy.own_since.is_some());
        let copy = (paths.draft.is_some() && may_be_own).then(|| finished(paths.destination))??;
        // It has to count as arriving with the job's last copy, or a job submitted since a round
        // brought it would replace it.
        if self.options.writers.is_none() && self.policy.is_some() {
            let PathAt { folder, name } = paths.destination;
            utimensat(folder, name, &original.times, AtFlags::SYMLINK_NOFOLLOW).ok()?;
        }
        Some(copy)
    }
}
