//! Finding that a file need not be copied, since an earlier copy of it will do.

use std::time::UNIX_EPOCH;

use rustix::fs::{AtFlags, FileType, OFlags, utimensat};

use super::Engine;
use super::entry::EntryPaths;
use crate::inode::{Identity, PathAt, Status};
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

    /// Counts a file as left alone if this is an update, and the destination has it.
    pub fn skip_up_to_date(&self, paths: &EntryPaths, original: &Status) -> bool {
        let is_current = self.options.is_update
            && paths.destination.status().is_ok_and(|copy| is_up_to_date(original, &copy));
        if is_current {
            self.progress.left_alone();
        }
        is_current
    }

    /// Gives the file's copy, if it can be had without copying.
    pub fn reuse(&self, paths: &EntryPaths, original: &Status) -> Option<Identity> {
        self.reuse_finished(paths, original).or_else(|| self.link_previous(paths, original))
    }

    fn link_previous(&self, paths: &EntryPaths, original: &Status) -> Option<Identity> {
        let top =
            self.options.previous.as_ref().filter(|_| original.kind == FileType::RegularFile)?;
        let mut held = top.at().open(OFlags::PATH).ok()?;
        for name in &paths.path() {
            held = PathAt::new(&held, name).open(OFlags::PATH).ok()?;
        }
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
