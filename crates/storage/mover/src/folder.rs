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

use crate::failure::{Action, Cause, During, Fault};
use crate::inheritance::Inheritance;
use crate::inode::{Identity, PathAt, Status, real_path};
use crate::pattern::Position;
use crate::split::digest;

const PAIRS_KEPT_OPEN: usize = 96;

/// A source folder, open for reading, and its copy, held by path.
pub struct Pair {
    pub source: OwnedFd,
    pub destination: OwnedFd,
}

impl Pair {
    /// The same name on both sides.
    pub fn both_at<'a>(&'a self, name: &'a OsStr) -> (PathAt<'a>, PathAt<'a>) {
        (PathAt::new(&self.source, name), PathAt::new(&self.destination, name))
    }
}

/// How a folder of the source was reached: by which part of the pattern, and through which links.
#[derive(Clone, Default)]
pub struct Place {
    /// Set if the folder is only on the way to what the pattern matches.
    pub position: Option<Position>,
    pub subtree: Option<Arc<Subtree>>,
    /// Whether the folder was reached through a link, and so is the top of `subtree`.
    pub is_linked: bool,
}

/// The top of the source, or a folder that a link brought into it.
pub struct Subtree {
    /// Where the folder is on this machine.
    pub real: PathBuf,
    pub identity: Identity,
    /// Where the folder is from the top of the copy.
    pub path: PathBuf,
    pub outer: Option<Arc<Subtree>>,
}

impl Place {
    /// Opens the folder that was seen at `at`.
    pub fn open(&self, at: PathAt) -> Result<OwnedFd, Cause> {
        let Some(subtree) = self.subtree.as_ref().filter(|_| self.is_linked) else {
            return Ok(at.open_folder()?);
        };
        let held = PathAt::new(&rustix::fs::CWD, &subtree.real).hold_folder()?;
        if Status::of(&held)?.identity != subtree.identity {
            return Err(Cause::Changed);
        }
        Ok(PathAt::new(&held, ".").open_folder()?)
    }
}

impl Subtree {
    pub fn new(
        folder: &OwnedFd,
        path: PathBuf,
        outer: Option<Arc<Self>>,
    ) -> Result<Arc<Self>, Errno> {
        let (real, identity) = (real_path(folder)?, Status::of(folder)?.identity);
        Ok(Arc::new(Self { real, identity, path, outer }))
    }
}

/// A folder being copied. It owns no descriptors, so any number can be unfinished at once.
pub struct Folder {
    pub parent: Option<Arc<Folder>>,
    pub depth: usize,
    pub place: Place,
    /// What the copy is made to look like once it is full, or `None` to leave it as it is.
    pub wanted: Option<Status>,
    /// Whether only its owner can enter the copy until it is full.
    pub is_private: bool,
    /// The name that the copy has until it is published, if it is a draft.
    pub draft: Option<OsString>,
    /// Whether the copy is a draft, or lies in one.
    pub is_hidden: bool,
    /// Whether the copy is hidden, and an earlier attempt or another node began it.
    pub is_adopted: bool,
    /// Whether the copy is somebody else's, and cannot be read.
    pub is_drop_box: bool,
    pub inherited: Option<Inheritance>,
    /// A hash of the path from the top of the copy.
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
            inherited: None,
            name,
            holds: AtomicUsize::new(1),
            pair: Mutex::new(Arc::downgrade(pair)),
        }
    }

    /// The hash of the path of a name in this folder.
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
    /// Without copies, both sides of each pair are the source.
    has_copies: bool,
    capacity: usize,
}

impl OpenFolders {
    /// The descriptors are divided among so many `walks` that run at once.
    pub fn new(has_copies: bool, walks: usize) -> Self {
        Self { recent: Mutex::default(), has_copies, capacity: PAIRS_KEPT_OPEN.div_ceil(walks) }
    }

    pub fn open_pair(&self, place: &Place, (from, to): (PathAt, PathAt)) -> Result<Pair, Fault> {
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
            let (source, named) = pair.both_at(&folder.name);
            let open = |copy| self.open_pair(&folder.place, (source, copy));
            // The draft is tried first, as it may be given its name at any moment.
            let opened = match folder.draft.as_deref().map(|name| open(PathAt { name, ..named })) {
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
            assert!(OpenFolders::new(true, 1).open(&sub).is_ok());

            fs::rename(at(swapped), at("moved")).unwrap();
            symlink(at("moved"), at(swapped)).unwrap();
            let refused = OpenFolders::new(true, 1).open(&sub).err();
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
