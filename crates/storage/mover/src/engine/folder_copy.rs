//! Making the copy of a folder on the way down, and finishing it on the way up.
//!
//! A folder that exists at the destination is merged into. One that does not is built as a draft,
//! with everything in it, and gets its name by one rename.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::fs::{Access, Mode, Timespec, Timestamps, UTIME_NOW, mkdirat};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::{Engine, Top};
use crate::attributes::{Acls, AttributeRules, Handle, make_writable};
use crate::failure::{Action, Cause, During, Fault};
use crate::folder::{Folder, Pair, Place};
use crate::inheritance::Inheritance;
use crate::inode::{PathAt, Status, is_within};
use crate::listing::{Listing, names_in};
use crate::overwrite::displaced;
use crate::split::{self, digest};
use crate::{drafts, slices};

/// The times of a folder that results are merged into. With older ones it would seem to have been
/// moved there, and all that it holds to have just arrived.
const NOW: Timestamps = {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    Timestamps { last_access: now, last_modification: now }
};

/// The copy of a folder, newly opened.
struct Made {
    held: OwnedFd,
    status: Status,
    draft: Option<OsString>,
    is_hidden: bool,
    is_adopted: bool,
}

impl Engine<'_> {
    /// Opens a folder of the source, and makes its copy. Without a `parent`, it is the top.
    pub fn open_folder(
        &self,
        parent: Option<&Arc<Folder>>,
        (source, destination): (PathAt, PathAt),
        place: Option<Place>,
    ) -> Result<(Arc<Folder>, Listing), Fault> {
        let opened = place.clone().unwrap_or_default().open(source).during(Action::Read)?;
        let original = Status::of(&opened).during(Action::Read)?;
        // Bind mounts and renames can bring the copy into the source after the first check.
        if self.top.get().is_some_and(|(_, top_copy)| *top_copy == original.identity) {
            return Err(Action::Read.because(Cause::IntoItself));
        }
        let place = place.map_or_else(|| self.source.view.top(&opened), Ok).during(Action::Read)?;
        let listing = Listing::new(&opened, &self.streams).during(Action::Read)?;
        let made =
            self.make_folder(parent, (source, destination), &original).during(Action::Create)?;
        let Made { held, status: copy, draft, is_hidden, is_adopted } = made;
        if copy.identity == self.source.status.identity {
            return Err(Action::Create.because(Cause::IntoItself));
        }

        let is_top = parent.is_none();
        let is_left_alone = is_top && self.options.top == Top::Plain
            || !is_hidden && is_top && self.options.protected == Some(copy.identity)
            || !is_hidden && (is_top || self.options.inherits) && is_foreign(&held, &copy);
        // A folder that a copy would not have left read-only has been protected on purpose.
        let is_read_only = !copy.mode.contains(Mode::RWXU) && original.mode.contains(Mode::RWXU);
        let inherited =
            (self.options.inherits || is_read_only).then(|| Inheritance::of(&held, &copy));
        let is_protected = is_read_only && inherited.is_some_and(|it| !it.has_default_acl);
        if is_hidden || !is_left_alone && !is_protected {
            make_writable(&held, &copy).during(Action::SetAttributes)?;
        }
        let is_merged = !is_hidden && !self.options.is_share();
        if is_merged {
            self.sweep(&held);
        }
        if is_merged && self.options.resume.is_some() && destination.name != "." {
            let earlier = self.drafts.draft_of(destination.name);
            self.drafts.merge_into(PathAt { name: &earlier, ..destination }, &held);
        }
        let is_drop_box = is_left_alone && PathAt::new(&held, ".").allows(Access::READ_OK).is_err();
        let inherited = inherited.filter(|_| self.options.inherits);

        let pair = Pair { source: opened, destination: held };
        let pair = match is_top {
            true => Arc::clone(&self.top.get_or_init(|| (Arc::new(pair), copy.identity)).0),
            false => self.folders.keep(pair),
        };
        let mut folder = Folder::new(parent.cloned(), destination.name.to_owned(), place, &pair);
        (folder.draft, folder.is_hidden, folder.is_adopted) = (draft, is_hidden, is_adopted);
        (folder.is_private, folder.is_drop_box) = (is_private(&copy), is_drop_box);
        let is_restricted = !is_hidden && (!is_top || self.options.top == Top::Named);
        folder.inherited = inherited
            .map(|it| if is_restricted { it.restricted_like(&original, &copy) } else { it });
        // Release 4d24e0d kept each folder private, under its final name, until it was full.
        let is_unfinished =
            folder.is_private && self.options.resume.is_some() && self.options.results.is_none();
        let stays = self.options.inherits && !is_hidden && !is_unfinished;
        folder.wanted = (!is_left_alone).then_some(match stays {
            true => Status { times: NOW, ..copy },
            false => original,
        });
        Ok((Arc::new(folder), listing))
    }

    /// Clears what dead copies left in a folder, unless that is what is being copied.
    pub fn sweep(&self, folder: &OwnedFd) {
        self.drafts.sweep(folder, |draft| {
            draft.identity == self.source.status.identity
                || is_within(&self.source.end.folder, draft.identity) == Ok(true)
        });
    }

    fn make_folder(
        &self,
        parent: Option<&Arc<Folder>>,
        (source, destination): (PathAt, PathAt),
        original: &Status,
    ) -> Result<Made, Cause> {
        let is_in_draft = parent.is_some_and(|parent| parent.is_hidden);
        let hold = |at: PathAt<'_>| {
            let held = at.hold_folder()?;
            Ok::<_, Errno>((Status::of(&held)?, held))
        };
        if !is_in_draft
            && displaced((source, destination), original)?.is_some_and(|it| it.is_folder())
        {
            let (status, held) = hold(destination)?;
            return Ok(Made { held, status, draft: None, is_hidden: false, is_adopted: false });
        }
        let draft = (!is_in_draft).then(|| self.drafts.draft_of(destination.name));
        let at = PathAt { name: draft.as_deref().unwrap_or(destination.name), ..destination };
        let mode = match parent.map_or(self.inherited, |parent| parent.inherited) {
            _ if parent.is_none() && self.options.top == Top::Plain => Mode::from(0o777),
            Some(inherited) => {
                Mode::RWXU | inherited.creation_mode(original) | original.mode & Mode::SVTX
            }
            None => Mode::RWXU,
        };
        let is_adopted = match mkdirat(at.folder, at.name, mode) {
            Err(Errno::EXIST) if self.options.resume.is_some() || self.options.is_share() => {
                // In a shared folder, anybody could have put something under a draft's name.
                let user = geteuid();
                let is_ours = |it: Status| {
                    it.is_folder()
                        && (it.owner == user || user.is_root() && it.owner == original.owner)
                };
                let is_ours = at.status().is_ok_and(is_ours);
                if !is_ours && self.options.is_share() {
                    return Err(Errno::EXIST.into());
                } else if !is_ours {
                    drafts::remove(at).and_then(|()| mkdirat(at.folder, at.name, mode))?;
                }
                is_ours
            }
            made => made.map(|()| false)?,
        };
        let (status, held) = hold(at)?;
        Ok(Made { held, status, draft, is_hidden: true, is_adopted })
    }

    /// Gives the folder its attributes, and has it synced. A failure of the former is recorded.
    pub fn finish(&self, folder: &Folder) -> Result<(), Fault> {
        let pair = self.folders.open(folder)?;
        if !self.needs_another_pass() {
            if let Some(split) = self.options.split.filter(|_| split::may_hold_drafts(folder.depth))
            {
                slices::sweep(&pair.destination, split);
            }
            if folder.is_adopted {
                self.prune(&pair)?;
            } else if !folder.is_hidden && self.options.resume.is_some() {
                self.drafts.clear(&pair.destination);
            }
        }
        if folder.is_drop_box {
            return Ok(());
        }
        let copy =
            PathAt::new(&pair.destination, ".").open_folder().during(Action::SetAttributes)?;
        let rules = match folder.parent.as_ref().map_or(self.inherited, |parent| parent.inherited) {
            Some(_) if !folder.is_hidden => {
                AttributeRules { acls: Acls::Left, ..self.attribute_rules(None) }
            }
            inherited => self.attribute_rules(inherited),
        };
        let wanted = folder.wanted.as_ref().map(|wanted| (wanted, rules));
        let (_, attributes) = self.finalize(&pair.source, wanted, &copy, || folder.path())?;
        self.check(attributes, || folder.path());
        Ok(())
    }

    /// Removes what an earlier attempt began and the source no longer has, as it may be partial.
    fn prune(&self, pair: &Pair) -> Result<(), Fault> {
        let originals: HashSet<_> = names_in(&pair.source).map(digest).collect();
        let strays: Vec<_> =
            names_in(&pair.destination).filter(|it| !originals.contains(&digest(it))).collect();
        for name in strays {
            let (source, destination) = pair.both_at(&name);
            if source.status().is_err_and(|errno| errno == Errno::NOENT) {
                drafts::remove(destination).during(Action::Write)?;
            }
        }
        Ok(())
    }
}

/// Whether the folder's attributes are somebody else's to change, though it may still take data.
fn is_foreign(held: &OwnedFd, copy: &Status) -> bool {
    // Privilege and servers that map ids both make the owner a poor guide, so this asks.
    copy.owner != geteuid() && Handle::held(held).set_mode(copy.mode).is_err()
}

fn is_private(copy: &Status) -> bool {
    copy.owner == geteuid() && !copy.mode.intersects(Mode::RWXG | Mode::RWXO)
}
