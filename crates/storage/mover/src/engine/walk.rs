//! Going through the source, and turning what is there into tasks.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rustix::fs::FileType;

use super::Engine;
use super::entry::EntryPaths;
use super::publish::MOST_WAITING;
use super::schedule::{Entry, Submit, Task};
use crate::failure::{Action, During, Fault};
use crate::folder::{Folder, Pair, Place};
use crate::inode::{PathAt, Status};
use crate::listing::{Listed, Listing};
use crate::split;
use crate::view::Seen;

/// A file longer than this is a batch by itself.
const BATCHED_FILE_BYTES: u64 = 1 << 20;

impl Engine<'_> {
    pub fn start(&self, submit: Submit) -> Result<(), Fault> {
        let both_at = (self.source.end.at(), self.destination.at());
        if self.destination.name != "." && !self.options.is_share() {
            self.sweep(&self.destination.folder);
        }
        if self.source.status.is_folder() {
            let (folder, listing) = self.open_folder(None, both_at, None)?;
            submit(Task::List(folder, listing));
            return Ok(());
        }
        let (paths, is_own) = (self.paths(None, both_at), self.options.takes(|| 0));
        let entry = self.to_entry(&paths, &self.source.end.name, &self.source.status, is_own, true);
        entry.map_or(Ok(()), |entry| self.copy_entry(&paths, &entry, &|it| submit(Task::Help(it))))
    }

    pub fn enter(&self, parent: Arc<Folder>, name: &OsStr, place: Place, submit: Submit) {
        let opened = self.reopen(&parent).and_then(|above| {
            let opened = self.open_folder(Some(&parent), above.both_at(name), Some(place));
            let opened = self.check(opened, || parent.path().join(name));
            if opened.is_none() {
                self.pass_over(&parent, above.both_at(name).1);
            }
            opened
        });
        match opened {
            // The subfolder takes over this task's hold on its parent.
            Some((folder, listing)) => self.list(folder, listing, submit),
            None => self.release(&parent),
        }
    }

    /// Turns the next few names into tasks, after passing the rest of the listing on.
    pub fn list(&self, folder: Arc<Folder>, mut listing: Listing, submit: Submit) {
        let names = listing.next(self.tuning.batch_names).during(Action::Read);
        let names = self.check(names.inspect_err(|_| self.miss(&folder)), || folder.path());
        let may_slice = split::is_sliced(folder.depth, listing.width());
        if let Some(pair) = self.reopen(&folder) {
            if !listing.is_finished() {
                submit(Task::List(folder.hold(), listing));
            }
            self.classify(&folder, &pair, names.unwrap_or_default(), may_slice, submit);
        }
        self.release(&folder);
    }

    pub fn copy_batch(&self, folder: Arc<Folder>, entries: &[Entry], submit: Submit) {
        if let Some(pair) = self.reopen(&folder) {
            for entry in entries {
                if self.is_halted() {
                    self.miss(&folder);
                    break;
                }
                let paths = self.paths(Some(&folder), pair.both_at(&entry.name));
                let copied = self.copy_entry(&paths, entry, &|it| submit(Task::Help(it)));
                self.check(copied, || folder.path().join(&entry.name));
            }
        }
        self.release(&folder);
        self.check(self.durability.flush_if_due().during(Action::Sync), PathBuf::new);
        self.publish(MOST_WAITING);
    }

    /// Gives up one hold, and finishes each folder from here upwards that has none left.
    pub fn release(&self, folder: &Folder) {
        // Other nodes may still be writing in them.
        let mut next = Some(folder).filter(|_| !self.options.is_share());
        while let Some(folder) = next.filter(|folder| folder.release()) {
            if self.check(self.finish(folder), || folder.path()).is_some() {
                self.progress.finished(FileType::Directory);
            } else if folder.is_hidden {
                self.pending.is_tainted.store(true, Ordering::Relaxed);
            }
            if folder.draft.is_some() {
                self.queue_rename(folder.parent.as_ref(), &folder.name, true);
            }
            next = folder.parent.as_deref();
        }
    }

    /// Notes that some of `folder` goes unseen, where an earlier attempt may have left part of a file.
    pub fn miss(&self, folder: &Folder) {
        if folder.is_adopted {
            self.pending.is_tainted.store(true, Ordering::Relaxed);
        }
    }

    /// Removes what an earlier attempt may have left of one name that goes unseen.
    fn pass_over(&self, folder: &Folder, copy: PathAt) {
        if folder.is_adopted && !self.options.is_share() {
            self.discard(copy, true);
        }
    }

    fn reopen(&self, folder: &Folder) -> Option<Arc<Pair>> {
        self.check(self.folders.open(folder).inspect_err(|_| self.miss(folder)), || folder.path())
    }

    fn classify(
        &self,
        folder: &Arc<Folder>,
        pair: &Pair,
        names: Vec<Listed>,
        may_slice: bool,
        submit: Submit,
    ) {
        let mut batch = Vec::new();
        for Listed { name, kind, .. } in names {
            let is_own = self.options.takes(|| folder.digest_of(&name));
            let may_be_folder = matches!(kind, FileType::Directory | FileType::Unknown)
                || kind == FileType::Symlink && self.source.view.may_enter_links(folder);
            if !is_own && !may_slice && !may_be_folder {
                continue;
            }
            let both_at @ (source, destination) = pair.both_at(&name);
            let seen =
                self.check(self.source.view.see(folder, source), || folder.path().join(&name));
            let Some(Seen { status, is_followed, place }) = seen.flatten() else {
                self.pass_over(folder, destination);
                continue;
            };
            if let Some(place) = place {
                submit(Task::Enter(folder.hold(), name, place));
                continue;
            }
            let paths = self.paths(Some(folder), both_at);
            let entry = self.to_entry(&paths, &name, &status, is_own, may_slice);
            match entry.map(|entry| Entry { is_followed, ..entry }) {
                Some(large) if large.length > BATCHED_FILE_BYTES => {
                    submit(Task::Copy(folder.hold(), vec![large]));
                }
                entry => batch.extend(entry),
            }
        }
        if !batch.is_empty() {
            submit(Task::Copy(folder.hold(), batch));
        }
    }

    /// What is left for this node to do about something that is not a folder.
    fn to_entry(
        &self,
        paths: &EntryPaths,
        name: &OsStr,
        status: &Status,
        is_own: bool,
        may_slice: bool,
    ) -> Option<Entry> {
        let &Status { kind, length, names, .. } = status;
        let entry =
            |is_sliced| Entry { name: name.into(), kind, length, is_sliced, is_followed: false };
        if let Some(split) = self.options.split.filter(|_| self.options.is_share()) {
            // Links are left to the one node that sees all of the names.
            let is_plain = kind == FileType::RegularFile && names == 1;
            if is_plain && may_slice && !split.slices(length).is_empty() {
                return Some(entry(true));
            }
            if !is_plain || !is_own {
                return None;
            }
        }
        if self.skip_up_to_date(paths, status) {
            return None;
        }
        self.progress.found(length);
        (!self.skip_finished(paths, status)).then(|| entry(false))
    }
}
