//! The source as a copy sees it: only what its pattern selects, and some links as what they lead to.

mod links;

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::io::Errno;

pub use self::links::{Followed, LinkAction};
use crate::clock::{self, Nanoseconds};
use crate::confine::{Root, Target};
use crate::exclusions::Exclusions;
use crate::failure::{Action, Cause, During, Fault};
use crate::folder::{Folder, Place, Subtree};
use crate::inode::{PathAt, Status};
use crate::pattern::{Pattern, Step};

/// The default view shows everything as it is.
#[derive(Default)]
pub struct View {
    /// The root that no link is followed out of. Without it, links are not looked into.
    pub root: Option<Root>,
    pub followed: Followed,
    pub pattern: Option<Pattern>,
    pub excluded: Exclusions,
    /// The digests of the folders on the way to a match, once they have been searched for.
    pub ways: Option<HashSet<u64>>,
    /// The links to folders that the search could not follow, from the top of the copy.
    pub unfollowed: Mutex<Vec<PathBuf>>,
    /// Whether a file server is asked for each status, though this machine may have it cached.
    pub is_current: bool,
    /// If set, only folders and what has changed since then are shown.
    pub since: Option<Nanoseconds>,
}

pub struct Seen {
    pub status: Status,
    /// Whether `status` is that of what a link leads to.
    pub is_followed: bool,
    /// Set for a folder.
    pub place: Option<Place>,
}

impl View {
    pub fn top(&self, folder: &OwnedFd) -> Result<Place, Errno> {
        let subtree = self.root.as_ref().map(|_| Subtree::new(folder, PathBuf::new(), None));
        let position = self.pattern.as_ref().map(Pattern::start);
        Ok(Place { position, subtree: subtree.transpose()?, is_linked: false })
    }

    /// Whether a link in `folder` may turn out to be a folder.
    pub fn may_enter_links(&self, folder: &Folder) -> bool {
        self.followed == Followed::FilesAndFolders || folder.place.position.is_some()
    }

    /// Whether the copy has what lies at `path` from its top.
    pub fn selects(&self, path: &Path, is_folder: bool) -> bool {
        self.pattern.as_ref().is_none_or(|pattern| pattern.selects(path, is_folder))
            && !self.excluded.hide(path, is_folder)
    }

    /// What the name `at` is to the copy, or nothing if it is no part of it.
    pub fn see(&self, folder: &Folder, at: PathAt) -> Result<Option<Seen>, Fault> {
        let step = match (&self.pattern, folder.place.position) {
            (Some(pattern), Some(position)) => pattern.step(position, at.name),
            _ => Step::MATCH,
        };
        let leads_on = step.inside.is_some() && self.is_on_the_way(folder, at.name);
        let is_excluded =
            |is_folder| self.excluded.cover(at.name, || folder.path().join(at.name), is_folder);
        if !step.matches_folder && !leads_on || is_excluded(false) {
            return Ok(None);
        }
        let status = if self.is_current { at.current_status(false) } else { at.status() };
        let status = status.during(Action::Read)?;
        let is_older = self.since.is_some_and(|since| clock::of_file(status.changed) < since);
        if status.is_folder() && is_excluded(true) || !status.is_folder() && is_older {
            return Ok(None);
        }
        if status.is_folder() {
            let position = step.inside.filter(|_| !step.matches_folder);
            let place = Place { position, subtree: folder.place.subtree.clone(), is_linked: false };
            return Ok(Some(Seen { status, is_followed: false, place: Some(place) }));
        }
        let as_it_is = |status| Seen { status, is_followed: false, place: None };
        let Some(root) = self.root.as_ref().filter(|_| status.is_link()) else {
            return Ok(step.matches_file.then(|| as_it_is(status)));
        };

        let needs_folder =
            !step.matches_file && (step.matches_folder || step.through_link.is_some());
        let linked = if needs_folder { self.linked_folder(root, folder, at)? } else { None };
        let is_match = step.matches_file || step.matches_folder && linked.is_some();
        let (target, position) = if !is_match {
            let Some(target) = linked else { return Ok(None) };
            (target, step.through_link)
        } else if self.followed != Followed::Nothing
            && let LinkAction::Follow(target) = self.link_action(folder, at)?
        {
            (*target, None)
        } else {
            return Ok(Some(as_it_is(status)));
        };
        let place = target.status.is_folder().then(|| {
            let (path, outer) = (folder.path().join(at.name), folder.place.subtree.clone());
            let subtree = Subtree::new(&target.folder, path, outer).during(Action::Read)?;
            Ok(Place { position, subtree: Some(subtree), is_linked: true })
        });
        // The target's other names are no part of the copy.
        let status = Status { names: 1, ..target.status.clone() };
        Ok(Some(Seen { status, is_followed: true, place: place.transpose()? }))
    }

    /// The folder that a pattern may go on into through `link`.
    fn linked_folder(
        &self,
        root: &Root,
        folder: &Folder,
        link: PathAt,
    ) -> Result<Option<Target>, Fault> {
        let is_unfollowed = match root.trace(link) {
            Ok(target) if !target.status.is_folder() => false,
            Ok(target) if root.holds(&target) && target.is_trusted() => return Ok(Some(target)),
            Ok(_) | Err(Cause::System(Errno::ACCESS)) => true,
            Err(cause) if cause.is_broken_link() => false,
            Err(cause) => return Err(Action::Read.because(cause)),
        };
        if is_unfollowed && self.ways.is_none() {
            self.unfollowed.lock().push(folder.path().join(link.name));
        }
        Ok(None)
    }

    fn is_on_the_way(&self, folder: &Folder, name: &OsStr) -> bool {
        self.ways.as_ref().is_none_or(|ways| ways.contains(&folder.digest_of(name)))
    }
}
