//! Going through a tree: making folders on the way down and finishing them on the way up.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::{FileType, Mode};
use rustix::io::Errno;
use rustix::process::geteuid;

use crate::attributes::Handle;
use crate::engine::Engine;
use crate::failure::{Action, Cause, During, Fault};
use crate::folder::{Folder, Pair};
use crate::inode::{Spot, Status};
use crate::listing::{Listed, Listing};
use crate::overwrite::Placement;
use crate::schedule::{Entry, Submit, Task};
use crate::slices;
use crate::split;
use crate::view::{Place, Seen};

/// A file longer than this is a batch by itself.
const BATCHED_FILE_BYTES: u64 = 1 << 20;

/// A source folder and its copy, newly opened.
struct Entered {
    pair: Pair,
    original: Status,
    copy: Status,
}

impl Engine<'_> {
    pub fn enter_top(&self, submit: Submit<'_>) -> Result<(), Fault> {
        let Entered { pair, original, copy } =
            self.open_folders(&Place::default(), self.source.end.spot(), self.destination.spot())?;
        let is_left_alone = self.terms.has_plain_top
            || self.terms.protected == Some(copy.identity)
            || is_foreign(&pair, &copy);
        if !is_left_alone {
            make_writable(&pair, &copy)?;
        }
        let (pair, _) = self.top.get_or_init(|| (Arc::new(pair), copy.identity));
        let listing = Listing::new(&pair.source, &self.streams).during(Action::Read)?;
        let place = self.source.view.top(&pair.source).during(Action::Read)?;
        let mut folder = Folder::new(None, OsString::new(), place, pair);
        (folder.wanted, folder.is_private) =
            ((!is_left_alone).then_some(original), is_private(&copy));
        self.list(Arc::new(folder), listing, submit);
        Ok(())
    }

    pub fn enter(&self, parent: Arc<Folder>, name: &OsStr, place: Place, submit: Submit<'_>) {
        match self.check(self.open_subfolder(&parent, name, place), || parent.path().join(name)) {
            // The subfolder takes over this task's hold on its parent.
            Some((folder, listing)) => self.list(folder, listing, submit),
            None => self.release(&parent),
        }
    }

    /// Turns the next few names into tasks, after passing the rest of the listing on.
    pub fn list(&self, folder: Arc<Folder>, mut listing: Listing, submit: Submit<'_>) {
        let names = listing.next(self.pace.batch_names).during(Action::Read);
        let names = self.check(names, || folder.path());
        let may_slice = split::is_sliced(folder.depth, listing.width());
        if let Some(pair) = self.check(self.folders.open(&folder), || folder.path()) {
            if !listing.is_finished() {
                submit(Task::List(folder.hold(), listing));
            }
            self.classify(&folder, &pair, names.unwrap_or_default(), may_slice, submit);
        }
        self.release(&folder);
    }

    pub fn copy_batch(&self, folder: Arc<Folder>, entries: &[Entry], submit: Submit<'_>) {
        if let Some(pair) = self.check(self.folders.open(&folder), || folder.path()) {
            for entry in entries {
                let copied = self.copy_entry(Some(&folder), pair.spots(&entry.name), entry, submit);
                self.check(copied, || folder.path().join(&entry.name));
            }
        }
        self.release(&folder);
        self.check(self.durability.keep_up().during(Action::Sync), PathBuf::new);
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
            let (source, destination) = pair.spots(&name);
            let seen =
                self.check(self.source.view.see(folder, source), || folder.path().join(&name));
            let Some(Seen { status, is_followed, place }) = seen.flatten() else { continue };
            if let Some(place) = place {
                submit(Task::Enter(folder.hold(), name, place));
                continue;
            }
            let entry = self.admit(&name, &status, destination, is_own, may_slice);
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
    pub fn admit(
        &self,
        name: &OsStr,
        status: &Status,
        destination: Spot<'_>,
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
        (!self.skip_finished(status, destination)).then(|| entry(false))
    }

    fn open_subfolder(
        &self,
        parent: &Arc<Folder>,
        name: &OsStr,
        place: Place,
    ) -> Result<(Arc<Folder>, Listing), Fault> {
        let above = self.folders.open(parent)?;
        let (source, destination) = above.spots(name);
        let Entered { pair, original, copy } = self.open_folders(&place, source, destination)?;
        if copy.identity == self.source.status.identity {
            return Err(Action::Create.because(Cause::IntoItself));
        }
        make_writable(&pair, &copy)?;
        let listing = Listing::new(&pair.source, &self.streams).during(Action::Read)?;
        let pair = self.folders.keep(pair);
        let mut folder = Folder::new(Some(Arc::clone(parent)), name.to_owned(), place, &pair);
        (folder.wanted, folder.is_private) = (Some(original), is_private(&copy));
        Ok((Arc::new(folder), listing))
    }

    fn open_folders(
        &self,
        place: &Place,
        source: Spot<'_>,
        destination: Spot<'_>,
    ) -> Result<Entered, Fault> {
        let opened = place.open(source).during(Action::Read)?;
        let original = Status::of(&opened).during(Action::Read)?;
        // Bind mounts and renames can bring the copy into the source after the first check.
        if self.top.get().is_some_and(|(_, top_copy)| *top_copy == original.identity) {
            return Err(Action::Read.because(Cause::IntoItself));
        }
        let placement = Placement { source, status: &original, destination, text: None };
        let created = placement.create_folder().during(Action::Create)?;
        let copy = Status::of(&created).during(Action::Create)?;
        if copy.identity == original.identity {
            return Err(Action::Create.because(Cause::SameFile));
        }
        Ok(Entered { pair: Pair { source: opened, destination: created }, original, copy })
    }

    /// Gives up one hold, and finishes each folder from here upwards that has none left.
    fn release(&self, folder: &Folder) {
        // Other nodes may still be writing in them.
        let mut next = Some(folder).filter(|_| !self.terms.is_share());
        while let Some(folder) = next.filter(|folder| folder.release()) {
            if self.check(self.finish(folder), || folder.path()).is_some() {
                self.progress.finished(FileType::Directory);
            }
            next = folder.parent.as_deref();
        }
    }

    fn finish(&self, folder: &Folder) -> Result<(), Fault> {
        let pair = self.folders.open(folder)?;
        if let Some(split) = self.terms.split.filter(|_| split::may_hold_drafts(folder.depth)) {
            slices::sweep(&pair.destination, split);
        }
        match Spot::new(&pair.destination, ".").open_folder() {
            // Somebody else's drop box.
            Err(Errno::ACCESS) if folder.wanted.is_none() => Ok(()),
            copy => {
                let copy = copy.during(Action::SetAttributes)?;
                self.seal(&pair.source, folder.wanted.as_ref(), &copy, || folder.path())
            }
        }
    }
}

/// Whether the folder's attributes are somebody else's to change, though it may still take data.
fn is_foreign(pair: &Pair, copy: &Status) -> bool {
    // Privilege and servers that map ids both make the owner a poor guide, so this asks.
    copy.owner != geteuid() && Handle::held(&pair.destination).set_mode(copy.mode).is_err()
}

fn is_private(copy: &Status) -> bool {
    copy.owner == geteuid() && !copy.mode.intersects(Mode::RWXG | Mode::RWXO)
}

/// Opens up the user's own read-only folder, such as an earlier copy, until it is finished.
fn make_writable(pair: &Pair, copy: &Status) -> Result<(), Fault> {
    if copy.mode.contains(Mode::RWXU) || copy.owner != geteuid() {
        return Ok(());
    }
    Handle::held(&pair.destination).set_mode(copy.mode | Mode::RWXU).during(Action::SetAttributes)
}
