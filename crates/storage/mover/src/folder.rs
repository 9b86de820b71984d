//! The folders that a copy is working in, and a bounded set of descriptors for them.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::iter;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::io::{Errno, fcntl_dupfd_cloexec};

use crate::failure::{Action, During, Fault};
use crate::heritage::Heritage;
use crate::inode::{Spot, Status};
use crate::split::digest;
use crate::view::Place;

const PAIRS_KEPT_OPEN: usize = 96;

/// A source folder, open for reading, and its copy, held by path.
pub struct Pair {
    pub source: OwnedFd,
    pub destination: OwnedFd,
}

impl Pair {
    /// The same name on both sides.
    pub fn spots<'a>(&'a self, name: &'a OsStr) -> (Spot<'a>, Spot<'a>) {
        (Spot::new(&self.source, name), Spot::new(&self.destination, name))
    }
}

/// A folder being copied. It owns no descriptors, so any number can be unfinished at once.
pub struct Folder {
    pub parent: Option<Arc<Folder>>,
    pub depth: usize,
    pub place: Place,
    /// What the copy is made to look like once it is full, or `None` to leave it as it is.
    pub wanted: Option<Status>,
    /// Whether only its owner can enter the copy until then.
    pub is_private: bool,
    /// The name that the copy has until it is published, if it is a draft.
    pub draft: Option<OsString>,
    /// Whether the copy is a draft, or lies in one.
    pub is_hidden: bool,
    /// Whether it is hidden, and an earlier attempt or another node began it.
    pub is_adopted: bool,
    /// Whether the copy is somebody else's, and cannot be read.
    pub is_drop_box: bool,
    pub heritage: Option<Heritage>,
    /// Stands for its path from the top of the copy.
    pub digest: u64,
    pub name: OsString,
    /// Tasks and subfolders that must end before this folder is finished.
    holds: AtomicUsize,
    pair: Mutex<Weak<Pair>>,
}

impl Folder {
    /// The folder starts with one hold. The top one can be opened only while `pair` is kept.
    pub fn new(parent: Option<Arc<Self>>, name: OsString, place: Place, pair: &Arc<Pair>) -> Self {
        Self {
            depth: parent.as_ref().map_or(0, |parent| parent.depth + 1),
            digest: parent.as_ref().map_or(0, |parent| parent.digest_of(&name)),
            parent,
            place,
            wanted: None,
            is_private: false,
            draft: None,
            is_hidden: false,
            is_adopted: false,
            is_drop_box: false,
            heritage: None,
            name,
            holds: AtomicUsize::new(1),
            pair: Mutex::new(Arc::downgrade(pair)),
        }
    }

    /// Stands for the path of a name in this folder.
    pub fn digest_of(&self, name: &OsStr) -> u64 {
        digest((self.digest, name))
    }

    /// A reference for a new task, which must [`release`](Self::release) it.
    pub fn hold(self: &Arc<Self>) -> Arc<Self> {
        self.holds.fetch_add(1, Ordering::Relaxed);
        Arc::clone(self)
    }

    /// Returns whether that was the last hold.
    pub fn release(&self) -> bool {
        self.holds.fetch_sub(1, Ordering::AcqRel) == 1
    }

    fn is_finished(&self) -> bool {
        self.holds.load(Ordering::Acquire) == 0
    }

    /// The path from the top of the copy, for messages only.
    pub fn path(&self) -> PathBuf {
        let names: Vec<_> = self.lineage().take(self.depth).map(|folder| &folder.name).collect();
        names.into_iter().rev().collect()
    }

    pub fn lineage(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |folder| folder.parent.as_deref())
    }
}

impl Drop for Folder {
    /// Unlinks the ancestors in a loop, because recursion would overflow the stack in a deep tree.
    fn drop(&mut self) {
        let mut next = self.parent.take();
        while let Some(mut folder) = next.and_then(Arc::into_inner) {
            next = folder.parent.take();
        }
    }
}

/// Keeps the most recently opened folders open.
pub struct OpenFolders {
    recent: Mutex<VecDeque<Arc<Pair>>>,
    /// If not, both sides of each pair are the source.
    has_copies: bool,
    capacity: usize,
}

impl OpenFolders {
    pub fn new(has_copies: bool) -> Self {
        Self { recent: Mutex::default(), has_copies, capacity: PAIRS_KEPT_OPEN }
    }

    /// For one of `walks` that run at once.
    pub fn among(self, walks: usize) -> Self {
        Self { capacity: self.capacity.div_ceil(walks), ..self }
    }

    pub fn open_pair(
        &self,
        place: &Place,
        (from, to): (Spot<'_>, Spot<'_>),
    ) -> Result<Pair, Fault> {
        let source = place.open(from).during(Action::Read)?;
        let copy = if self.has_copies { to.hold_folder() } else { fcntl_dupfd_cloexec(&source, 0) };
        Ok(Pair { source, destination: copy.during(Action::Write)? })
    }

    pub fn keep(&self, pair: Pair) -> Arc<Pair> {
        let pair = Arc::new(pair);
        let mut recent = self.recent.lock();
        recent.push_back(Arc::clone(&pair));
        let oldest = if recent.len() > self.capacity { recent.pop_front() } else { None };
        // Closing can take a round trip to a server, so it happens outside the lock.
        drop(recent);
        drop(oldest);
        pair
    }

    /// Opens `folder` again if need be, name by name from its nearest open ancestor.
    pub fn open(&self, folder: &Folder) -> Result<Arc<Pair>, Fault> {
        let mut closed = Vec::new();
        let nearest = folder.lineage().find_map(|folder| {
            let pair = folder.pair.lock().upgrade();
            if pair.is_none() {
                closed.push(folder);
            }
            pair
        });
        let mut pair = nearest.ok_or(Errno::BADF).during(Action::Read)?;
        for folder in closed.into_iter().rev() {
            let (source, named) = pair.spots(&folder.name);
            let open = |copy| self.open_pair(&folder.place, (source, copy));
            // In this order, as a draft may be given its name at any moment.
            let opened = match folder.draft.as_deref().map(|name| open(Spot { name, ..named })) {
                Some(Err(fault)) if fault.cause.is_absence() && folder.is_finished() => open(named),
                opened => opened.unwrap_or_else(|| open(named)),
            };
            pair = self.keep(opened?);
            *folder.pair.lock() = Arc::downgrade(&pair);
        }
        Ok(pair)
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::os::unix::fs::symlink;
    use std::path::Path;

    use super::*;

    fn pair(source: &Path, destination: &Path) -> Arc<Pair> {
        let open = |path| File::open(path).unwrap().into();
        Arc::new(Pair { source: open(source), destination: open(destination) })
    }

    #[test]
    fn a_closed_folder_is_not_reopened_through_a_link_that_took_its_place() {
        for (swapped, action) in [("from/sub", Action::Read), ("to/sub", Action::Write)] {
            let scratch = tempfile::tempdir().unwrap();
            let at = |path| scratch.path().join(path);
            fs::create_dir_all(at("from/sub")).unwrap();
            fs::create_dir_all(at("to/sub")).unwrap();
            let kept = pair(&at("from"), &at("to"));
            let top = Arc::new(Folder::new(None, OsString::new(), Place::default(), &kept));
            let sub = Folder::new(
                Some(top),
                "sub".into(),
                Place::default(),
                &pair(&at("from"), &at("to")),
            );
            assert!(OpenFolders::new(true).open(&sub).is_ok());

            fs::rename(at(swapped), at("moved")).unwrap();
            symlink(at("moved"), at(swapped)).unwrap();
            let refused = OpenFolders::new(true).open(&sub).err();
            assert_eq!(refused, Some(action.because(Errno::NOTDIR)));
        }
    }

    #[test]
    fn a_very_long_lineage_is_freed_without_recursion() {
        let scratch = tempfile::tempdir().unwrap();
        let pair = pair(scratch.path(), scratch.path());
        let child = |parent| Arc::new(Folder::new(parent, "d".into(), Place::default(), &pair));
        let top = child(None);
        let watched = Arc::downgrade(&top);
        drop((0..200_000).fold(top, |parent, _| child(Some(parent))));
        assert!(watched.upgrade().is_none());
    }
}
