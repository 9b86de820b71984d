//! Going through the source, and turning what is there into tasks.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rustix::fs::FileType;

use crate::engine::Engine;
use crate::entry::Site;
use crate::failure::{Action, During, Fault};
use crate::folder::{Folder, Pair};
use crate::inode::{Spot, Status};
use crate::listing::{Listed, Listing};
use crate::publish::MOST_WAITING;
use crate::schedule::{Entry, Submit, Task};
use crate::split;
use crate::view::{Place, Seen};

/// A file longer than this is a batch by itself.
const BATCHED_FILE_BYTES: u64 = 1 << 20;

impl Engine<'_> {
    pub fn start(&self, submit: Submit<'_>) -> Result<(), Fault> {
        let spots = (self.source.end.spot(), self.destination.spot());
        if self.destination.name != "." && !self.terms.is_share() {
            self.sweep(&self.destination.folder);
        }
        if self.source.status.is_folder() {
            let (folder, listing) = self.open_folder(None, spots, None)?;
            self.list(folder, listing, submit);
            return Ok(());
        }
        let (site, is_own) = (self.site(None, spots), self.terms.takes(|| 0));
        let entry = self.admit(&site, &self.source.end.name, &self.source.status, is_own, true);
        entry.map_or(Ok(()), |entry| self.copy_entry(&site, &entry, submit))
    }

    pub fn enter(&self, parent: Arc<Folder>, name: &OsStr, place: Place, submit: Submit<'_>) {
        let opened = self.reopen(&parent).and_then(|above| {
            let opened = self.open_folder(Some(&parent), above.spots(name), Some(place));
            let opened = self.check(opened, || parent.path().join(name));
            if opened.is_none() {
                self.pass_over(&parent, above.spots(name).1);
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
    pub fn list(&self, folder: Arc<Folder>, mut listing: Listing, submit: Submit<'_>) {
        let names = listing.next(self.pace.batch_names).during(Action::Read);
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

    pub fn copy_batch(&self, folder: Arc<Folder>, entries: &[Entry], submit: Submit<'_>) {
        if let Some(pair) = self.reopen(&folder) {
            for entry in entries {
                if self.is_halted() {
                    self.miss(&folder);
                    break;
                }
                let site = self.site(Some(&folder), pair.spots(&entry.name));
                self.check(self.copy_entry(&site, entry, submit), || {
                    folder.path().join(&entry.name)
                });
            }
        }
        self.release(&folder);
        self.check(self.durability.keep_up().during(Action::Sync), PathBuf::new);
        self.publish(MOST_WAITING);
    }

    /// Gives up one hold, and finishes each folder from here upwards that has none left.
    pub fn release(&self, folder: &Folder) {
        // Other nodes may still be writing in them.
        let mut next = Some(folder).filter(|_| !self.terms.is_share());
        while let Some(folder) = next.filter(|folder| folder.release()) {
            if self.check(self.finish(folder), || folder.path()).is_some() {
                self.progress.finished(FileType::Directory);
            } else if folder.is_hidden {
                self.outbox.is_tainted.store(true, Ordering::Relaxed);
            }
            if folder.draft.is_some() {
                self.hand_in(folder.parent.as_ref(), &folder.name, true);
            }
            next = folder.parent.as_deref();
        }
    }

    /// Notes that some of `folder` goes unseen, where an earlier attempt may have left part of a file.
    pub fn miss(&self, folder: &Folder) {
        if folder.is_adopted {
            self.outbox.is_tainted.store(true, Ordering::Relaxed);
        }
    }

    /// The same for one name, which can simply go.
    fn pass_over(&self, folder: &Folder, copy: Spot<'_>) {
        if folder.is_adopted && !self.terms.is_share() {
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
        submit: Submit<'_>,
    ) {
        let mut batch = Vec::new();
        for Listed { name, kind, .. } in names {
            let is_own = self.terms.takes(|| folder.digest_of(&name));
            let may_be_folder = matches!(kind, FileType::Directory | FileType::Unknown)
                || kind == FileType::Symlink && self.source.view.may_enter_links(folder);
            if !is_own && !may_slice && !may_be_folder {
                continue;
            }
            let spots @ (source, destination) = pair.spots(&name);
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
            let site = self.site(Some(folder), spots);
            let entry = self.admit(&site, &name, &status, is_own, may_slice);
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
    fn admit(
        &self,
        site: &Site<'_>,
        name: &OsStr,
        status: &Status,
        is_own: bool,
        may_slice: bool,
    ) -> Option<Entry> {
        let &Status { kind, length, names, .. } = status;
        let entry = |is_sliced| Entry {
            name: name.to_owned(),
            kind,
            length,
            is_sliced,
            is_followed: false,
        };
        if let Some(split) = self.terms.split.filter(|_| self.terms.is_share()) {
            // Links are left to the one node that sees all of the names.
            let is_plain = kind == FileType::RegularFile && names == 1;
            if is_plain && may_slice && !split.slices(length).is_empty() {
                return Some(entry(true));
            }
            if !is_plain || !is_own {
                return None;
            }
        }
        self.progress.found(length);
        (!self.skip_finished(site, status)).then(|| entry(false))
    }
}
