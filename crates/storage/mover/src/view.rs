//! The source as a copy sees it: only what its pattern selects, and some links as what they lead to.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::io::Errno;

use crate::confine::{Root, Target};
use crate::failure::{Action, Cause, During, Fault};
use crate::folder::Folder;
use crate::inode::{Identity, Spot, Status, real_path};
use crate::links::{Followed, Verdict};
use crate::pattern::{Pattern, Position, Step};

/// The default shows everything as it is.
#[derive(Default)]
pub struct View {
    /// What no link is followed out of. Without it, links are not looked into.
    pub root: Option<Root>,
    pub followed: Followed,
    pub pattern: Option<Pattern>,
    /// The digests of the folders on the way to a match, once they have been searched for.
    pub ways: Option<HashSet<u64>>,
    /// The links to folders that the search could not follow, from the top of the copy.
    pub barred: Mutex<Vec<PathBuf>>,
}

/// Where a folder stands in the view.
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
    /// Where it is on this machine.
    pub real: PathBuf,
    pub identity: Identity,
    /// Where it is from the top of the copy.
    pub path: PathBuf,
    pub outer: Option<Arc<Subtree>>,
}

pub struct Seen {
    pub status: Status,
    /// Whether `status` is that of what a link leads to.
    pub is_followed: bool,
    /// Set for a folder.
    pub place: Option<Place>,
}

impl Place {
    /// Opens the folder that was seen at `spot`.
    pub fn open(&self, spot: Spot<'_>) -> Result<OwnedFd, Cause> {
        let Some(subtree) = self.subtree.as_ref().filter(|_| self.is_linked) else {
            return Ok(spot.open_folder()?);
        };
        let held = Spot::new(&rustix::fs::CWD, &subtree.real).hold_folder()?;
        if Status::of(&held)?.identity != subtree.identity {
            return Err(Cause::Changed);
        }
        Ok(Spot::new(&held, ".").open_folder()?)
    }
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
    }

    /// Gives nothing for a name that is no part of the copy.
    pub fn see(&self, folder: &Folder, spot: Spot<'_>) -> Result<Option<Seen>, Fault> {
        let step = match (&self.pattern, folder.place.position) {
            (Some(pattern), Some(position)) => pattern.step(position, spot.name),
            _ => Step::MATCH,
        };
        let leads_on = step.inside.is_some() && self.is_on_the_way(folder, spot.name);
        if !step.matches_folder && !leads_on {
            return Ok(None);
        }
        let status = spot.status().during(Action::Read)?;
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
        let linked = if needs_folder { self.linked_folder(root, folder, spot)? } else { None };
        let is_match = step.matches_file || step.matches_folder && linked.is_some();
        let (target, position) = if !is_match {
            let Some(target) = linked else { return Ok(None) };
            (target, step.through_link)
        } else if self.followed != Followed::Nothing
            && let Verdict::Follow(target) = self.judge(folder, spot)?
        {
            (*target, None)
        } else {
            return Ok(Some(as_it_is(status)));
        };
        let place = target.status.is_folder().then(|| {
            let (path, outer) = (folder.path().join(spot.name), folder.place.subtree.clone());
            let subtree = Subtree::new(&target.folder, path, outer).during(Action::Read)?;
            Ok(Place { position, subtree: Some(subtree), is_linked: true })
        });
        // Its other names are no part of the copy.
        let status = Status { names: 1, ..target.status.clone() };
        Ok(Some(Seen { status, is_followed: true, place: place.transpose()? }))
    }

    /// The folder that a pattern may go on into through `link`.
    fn linked_folder(
        &self,
        root: &Root,
        folder: &Folder,
        link: Spot<'_>,
    ) -> Result<Option<Target>, Fault> {
        let is_barred = match root.trace(link) {
            Ok(target) if !target.status.is_folder() => false,
            Ok(target) if root.holds(&target) && target.is_trusted() => return Ok(Some(target)),
            Ok(_) | Err(Cause::System(Errno::ACCESS)) => true,
            Err(Cause::System(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG)) => {
                false
            }
            Err(cause) => return Err(Action::Read.because(cause)),
        };
        if is_barred && self.ways.is_none() {
            self.barred.lock().push(folder.path().join(link.name));
        }
        Ok(None)
    }

    fn is_on_the_way(&self, folder: &Folder, name: &OsStr) -> bool {
        self.ways.as_ref().is_none_or(|ways| ways.contains(&folder.digest_of(name)))
    }
}

impl Subtree {
    fn new(folder: &OwnedFd, path: PathBuf, outer: Option<Arc<Self>>) -> Result<Arc<Self>, Errno> {
        let (real, identity) = (real_path(folder)?, Status::of(folder)?.identity);
        Ok(Arc::new(Self { real, identity, path, outer }))
    }
}
