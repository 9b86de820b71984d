//! Where downloads gather: one hidden draft, whose files get their names at the end.
//!
//! A file is dated last, with its object's second and a fraction that is made from the object's tag.
//! Its length and time therefore say that it is whole, and which version it is.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, Timespec, Timestamps, futimens, mkdirat, renameat, unlinkat,
};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::bucket::Object;
use crate::clock;
use crate::drafts::{self, Drafts};
use crate::durability::{Durability, sync_names};
use crate::ends::End;
use crate::error::Error;
use crate::failure::{Action, Cause, During, Failures, Fault};
use crate::inode::{PathAt, Status, path_to};
use crate::listing::names_in;
use crate::overwrite::displaced;
use crate::scan::{Next, scan};
use crate::split::digest;
use crate::staging::Staging;
use crate::view::View;

/// The name in the draft of an object that is all of the copy.
const LONE: &str = "object";

pub struct Inbox {
    pub destination: End,
    is_folder: bool,
    draft_name: OsString,
    draft: OwnedFd,
    /// Shows other copies that the draft is in use.
    _drafts: Drafts,
    durability: Durability,
    cached: Option<End>,
    /// If an earlier attempt began the draft, the digests of the paths that this one has found whole.
    confirmed: Option<Mutex<HashSet<u64>>>,
    /// Whether something that is not whole may be left in the draft.
    is_tainted: AtomicBool,
}

/// A file that is being written. It is removed unless it is finished.
pub struct Arrival<'a> {
    inbox: &'a Inbox,
    path: &'a str,
    folder: OwnedFd,
    pub file: OwnedFd,
    is_whole: bool,
}

/// The time of the file that is a copy of `object`.
fn time_of(object: &Object) -> Timespec {
    let seconds = (clock::of_machine(object.modified) / 1_000_000_000) as i64;
    let tag = twox_hash::XxHash64::oneshot(0, object.tag.trim_matches('"').as_bytes());
    Timespec { tv_sec: seconds, tv_nsec: (tag % 1_000_000_000) as _ }
}

/// The file at `path` from `top`, if there is one.
pub fn file_at(top: PathAt, path: &str) -> Option<(OwnedFd, Status)> {
    let held = top.hold_beneath(Path::new(path)).ok()?;
    let status = Status::of(&held).ok().filter(|it| it.kind == FileType::RegularFile)?;
    Some((held, status))
}

pub fn is_copy_of(file: &Status, object: &Object) -> bool {
    let wanted = (object.length, time_of(object), geteuid());
    !object.tag.is_empty() && (file.length, file.times.last_modification, file.owner) == wanted
}

/// Removes the draft of a download that will not be resumed.
pub fn discard(staging: &Staging) {
    let (Some(id), Ok(root)) = (staging.id(), staging.destination.open_root(Action::Write)) else {
        return;
    };
    let (drafts, names) = (Drafts::new(id, false), staging.destination.names());
    let folders =
        (names.len().saturating_sub(1)..=names.len()).map(|depth| root.find(&names[..depth]));
    folders.flatten().for_each(|folder| drafts.clear(&folder));
}

impl Inbox {
    pub fn open(staging: &Staging, is_folder: bool) -> Result<Self, Error> {
        let root = staging.destination.open_root(Action::Write)?;
        let landing = staging.land_on(staging.found(&root), is_folder, None)?;
        // Each attempt has to look for the draft in the same place.
        let destination =
            Staging { resume: None, ..staging.clone() }.prepare(&root, &landing, None)?;
        let drafts = Drafts::new(staging.id().unwrap_or_else(|| fastrand::u32(..)), false);
        drafts.sweep(&destination.folder, |_| false);
        let draft_name = drafts.draft_of(&destination.name);
        let at = PathAt::new(&destination.folder, &draft_name);
        let durability = Durability::new(&destination.folder, staging.resume.is_some());
        let is_adopted = at.status().is_ok_and(|it| it.is_folder() && it.owner == geteuid());
        let made = if is_adopted { Ok(()) } else { mkdirat(at.folder, at.name, Mode::from(0o777)) };
        let draft = made.and_then(|()| at.open_folder());
        let draft =
            draft.map_err(|it| Error::refused(Action::Create.because(it), &destination.path))?;
        Ok(Self {
            cached: staging.cached_end(&destination, is_folder),
            confirmed: is_adopted.then(Mutex::default),
            destination,
            is_folder,
            draft_name,
            draft,
            _drafts: drafts,
            durability,
            is_tainted: AtomicBool::new(false),
        })
    }

    /// Whether an earlier attempt has brought `object`, since this machine last started.
    pub fn keep_earlier(&self, path: &str, object: &Object) -> bool {
        let path = self.in_draft(path);
        let earlier =
            self.confirmed.as_ref().and_then(|_| file_at(PathAt::new(&self.draft, "."), path));
        let is_whole =
            |it: &Status| is_copy_of(it, object) && clock::of_file(it.born) >= clock::booted();
        let file = earlier
            .filter(|(_, it)| is_whole(it))
            .and_then(|(held, _)| File::open(path_to(&held)).ok());
        file.is_some_and(|file| self.confirm(&file.into(), path).is_ok())
    }

    /// The copy of `object` that the cached tree has, open for reading.
    pub fn cached(&self, path: &str, object: &Object) -> Option<File> {
        let (held, status) = file_at(self.cached.as_ref()?.at(), path)?;
        is_copy_of(&status, object).then(|| File::open(path_to(&held)).ok())?
    }

    /// Makes the folders of `path`, and gives the last.
    pub fn make_folder(&self, path: &str) -> Result<OwnedFd, Fault> {
        let mut held = rustix::io::fcntl_dupfd_cloexec(&self.draft, 0).during(Action::Create)?;
        for name in Path::new(path) {
            let at = PathAt::new(&held, name);
            let next =
                at.hold_folder().or_else(|_| match mkdirat(&held, name, Mode::from(0o777)) {
                    Ok(()) => at.open_folder().and_then(|made| self.commit(&made).map(|()| made)),
                    Err(Errno::EXIST) => at.hold_folder(),
                    Err(errno) => Err(errno),
                });
            held = next.map_err(clash).during(Action::Create)?;
        }
        Ok(held)
    }

    pub fn create<'a>(&'a self, path: &'a str) -> Result<Arrival<'a>, Fault> {
        let path = self.in_draft(path);
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
        let folder = self.make_folder(parent)?;
        if self.confirmed.is_some() {
            unlinkat(&folder, name, AtFlags::empty()).ok();
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let file = PathAt::new(&folder, name).open_as(flags, Mode::from(0o666));
        let file = file.map_err(clash).during(Action::Create)?;
        Ok(Arrival { inbox: self, path, folder, file, is_whole: false })
    }

    /// Syncs what is whole and gives it its names, if it `is_wanted`. The draft goes either way.
    pub fn close(&self, is_wanted: bool, failures: &Mutex<Failures>) {
        let fail = |fault, at: &Path| {
            failures.lock().record(fault, || self.destination.path.iter().chain(at).collect());
        };
        let sync = || {
            self.durability.sync_deferred(|errno, _| fail(Action::Sync.because(errno), "".as_ref()))
        };
        let draft = PathAt::new(&self.destination.folder, &self.draft_name);
        if is_wanted {
            self.prune(draft);
            self.commit(&self.draft)
                .unwrap_or_else(|errno| fail(Action::Sync.because(errno), "".as_ref()));
            sync();
        }
        let lone = PathAt::new(&self.draft, LONE);
        if self.is_tainted.load(Ordering::Relaxed) {
            fail(Action::Write.because(Errno::IO), "".as_ref());
        } else if is_wanted
            && !self.durability.has_failed()
            && (self.is_folder || lone.status().is_ok())
        {
            self.merge(
                if self.is_folder { draft } else { lone },
                self.destination.at(),
                "".as_ref(),
                &fail,
            );
            sync();
            sync_names(&self.destination.folder)
                .unwrap_or_else(|errno| fail(Action::Sync.because(errno), "".as_ref()));
        }
        drafts::remove(draft).ok();
    }

    /// Removes what an earlier attempt began and this one has not finished, as it may be partial.
    fn prune(&self, draft: PathAt) {
        let Some(confirmed) = &self.confirmed else { return };
        let scanned = scan(&View::default(), draft, None, |visit| {
            let is_sound =
                visit.seen.status.is_folder() || confirmed.lock().contains(&digest(visit.path()));
            if is_sound || drafts::remove(visit.source).is_ok() {
                Next::Enter
            } else {
                Next::Stop(())
            }
        });
        self.is_tainted
            .fetch_or(scanned.found.is_some() || scanned.fault.is_some(), Ordering::Relaxed);
    }

    /// Moves `from` to `to`, or its contents if both are folders. A link at `to` is replaced.
    fn merge(&self, from: PathAt, to: PathAt, path: &Path, fail: &dyn Fn(Fault, &Path)) {
        let step = || {
            let own = from.status()?;
            match displaced((from, to), &own)? {
                Some(existing) if existing.is_folder() => {
                    let (inner, outer) = (from.hold_folder()?, to.open_folder()?);
                    for name in Vec::from_iter(names_in(&inner)) {
                        let (from, to) = (PathAt::new(&inner, &name), PathAt::new(&outer, &name));
                        self.merge(from, to, &path.join(&name), fail);
                    }
                    self.commit(&outer)?;
                    // This fails if the listing has missed anything.
                    return Ok(unlinkat(from.folder, from.name, AtFlags::REMOVEDIR)?);
                }
                Some(_) if own.is_folder() => unlinkat(to.folder, to.name, AtFlags::empty())?,
                _ => {}
            }
            Ok::<_, Cause>(renameat(from.folder, from.name, to.folder, to.name)?)
        };
        if let Err(cause) = step() {
            fail(Action::Create.because(cause), path);
            drafts::remove(from).ok();
        }
    }

    fn in_draft<'a>(&self, path: &'a str) -> &'a str {
        if self.is_folder { path } else { LONE }
    }

    fn commit(&self, file: &OwnedFd) -> Result<(), Errno> {
        self.durability.commit(file, Status::of(file)?.identity.device, PathBuf::new)
    }

    fn confirm(&self, file: &OwnedFd, path: &str) -> Result<(), Errno> {
        self.commit(file)?;
        self.confirmed.iter().for_each(|all| _ = all.lock().insert(digest(Path::new(path))));
        self.durability.flush_if_due()
    }
}

/// In a draft, only another key can be in the way.
fn clash(errno: Errno) -> Cause {
    if matches!(errno, Errno::EXIST | Errno::NOTDIR) { Cause::FileAndFolder } else { errno.into() }
}

impl Arrival<'_> {
    pub fn finish(mut self, object: &Object) -> Result<(), Fault> {
        let times = Timestamps { last_access: time_of(object), last_modification: time_of(object) };
        futimens(&self.file, &times).during(Action::SetAttributes)?;
        self.inbox.confirm(&self.file, self.path).during(Action::Sync)?;
        self.is_whole = true;
        Ok(())
    }
}

impl Drop for Arrival<'_> {
    fn drop(&mut self) {
        let name = Path::new(self.path).file_name().unwrap_or(OsStr::new(""));
        if !self.is_whole && unlinkat(&self.folder, name, AtFlags::empty()).is_err() {
            self.inbox.is_tainted.store(true, Ordering::Relaxed);
        }
    }
}
