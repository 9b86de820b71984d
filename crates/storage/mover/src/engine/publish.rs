//! Giving finished drafts their names, many after one sync.
//!
//! Most copies do this once, at their end. Results are then checked as a whole before any of them
//! is named, so a copy that has to go elsewhere after all leaves nothing behind.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{
    Access, AtFlags, OFlags, RenameFlags, linkat, renameat, renameat_with, unlinkat, utimensat,
};
use rustix::io::Errno;

use super::Engine;
use crate::durability::sync;
use crate::failure::{Action, Cause, During, Fault};
use crate::folder::Folder;
use crate::inode::{PathAt, Status};
use crate::lock::Lock;
use crate::results::Obstacle;
use crate::scan::{Next, Visit, scan_among};
use crate::view::View;
use crate::{drafts, threads};

/// The most drafts that wait, which bounds memory and the space that old versions still take.
pub const MOST_WAITING: usize = 1 << 14;
/// How long to wait for the lock. Its holder may be stuck, and renames are guarded without it too.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

struct Finished {
    /// `None` for the top of the copy. This has one of the folder's holds.
    folder: Option<Arc<Folder>>,
    name: OsString,
    is_folder: bool,
    /// What had the name when that was checked.
    displaced: OnceLock<Box<Status>>,
}

/// The drafts that are waiting for their names, and what has come of earlier ones.
#[derive(Default)]
pub struct Pending {
    waiting: Mutex<Vec<Finished>>,
    publishing: Mutex<()>,
    pub has_published: AtomicBool,
    /// A name was taken during the copy, so the drafts are kept for another pass.
    pub is_contested: AtomicBool,
    /// Something that is not whole may be left in a folder that is a draft.
    pub is_tainted: AtomicBool,
    pub obstacle: OnceLock<Obstacle>,
}

impl Finished {
    fn path(&self) -> PathBuf {
        self.folder.as_ref().map_or_else(PathBuf::new, |folder| folder.path().join(&self.name))
    }
}

impl Engine<'_> {
    /// Has the draft of `name` wait for that name. A share leaves its drafts to the last pass.
    pub fn queue_rename(&self, folder: Option<&Arc<Folder>>, name: &OsStr, is_folder: bool) {
        if !self.options.is_share() {
            let (folder, name) = (folder.map(Folder::hold), name.to_owned());
            let finished = Finished { folder, name, is_folder, displaced: OnceLock::new() };
            self.pending.waiting.lock().push(finished);
        }
    }

    /// Names the drafts that are waiting, if there are `at_least` so many.
    pub fn publish(&self, at_least: usize) {
        let pending = &self.pending;
        let is_due = || pending.waiting.lock().len() >= at_least;
        let Some(_publishing) = is_due().then(|| pending.publishing.lock()).filter(|_| is_due())
        else {
            return;
        };
        let mut batch = std::mem::take(&mut *pending.waiting.lock());
        batch.sort_by_key(|finished| finished.folder.as_ref().map(Arc::as_ptr));
        self.sync();
        if self.options.inherits && self.may_publish() {
            self.touch_arrivals(&batch);
        }
        let lock = self.policy.as_ref().and_then(|_| self.lock_results());
        self.for_each(&batch, |finished, draft, place| self.inspect(finished, draft, place));
        self.for_each(&batch, |finished, draft, place| {
            self.rename_or_remove(finished, draft, place)
        });
        drop(lock);
        let chunks = Vec::from_iter(batch.chunks(self.tuning.batch_names));
        threads::run(self.tuning.threads, chunks, |chunk, _| {
            chunk.iter().flat_map(|finished| &finished.folder).for_each(|it| self.release(it));
        });
    }

    pub fn may_publish(&self) -> bool {
        !self.durability.has_failed()
            && self.pending.obstacle.get().is_none()
            && !self.pending.is_contested.load(Ordering::Relaxed)
    }

    /// Calls `work` with each draft and its place.
    fn for_each(
        &self,
        batch: &[Finished],
        work: impl Fn(&Finished, PathAt, PathAt) -> Result<(), Fault> + Sync,
    ) {
        let folder_of = |finished: &Finished| finished.folder.as_ref().map(Arc::as_ptr);
        let by_folder = batch.chunk_by(|one, next| folder_of(one) == folder_of(next));
        let chunks: Vec<_> =
            by_folder.flat_map(|all| all.chunks(self.tuning.batch_names)).collect();
        threads::run(self.tuning.threads, chunks, |chunk, _| {
            let opened = self.in_folder_of(&chunk[0], |folder| {
                for finished in chunk {
                    let draft = self.drafts.draft_of(&finished.name);
                    let (from, to) =
                        (PathAt::new(folder, &draft), PathAt::new(folder, &finished.name));
                    self.check(work(finished, from, to), || finished.path());
                }
            });
            self.check(opened, || chunk[0].path());
        });
    }

    fn in_folder_of(&self, finished: &Finished, work: impl FnOnce(&OwnedFd)) -> Result<(), Fault> {
        let pair = finished.folder.as_ref().map(|folder| self.folders.open(folder)).transpose()?;
        work(pair.as_ref().map_or(&self.destination.folder, |pair| &pair.destination));
        Ok(())
    }

    /// Sets the change time of the files in drafted folders, which a rename leaves alone. They would
    /// seem to have arrived when they were written, and a job submitted since would replace them.
    fn touch_arrivals(&self, batch: &[Finished]) {
        let folders: Vec<_> = batch.iter().filter(|finished| finished.is_folder).collect();
        let at_once = folders.len().min(self.tuning.threads);
        let touch = |visit: &Visit| {
            let (PathAt { folder, name }, status) = (visit.source, &visit.seen.status);
            if !status.is_folder() {
                let _ = utimensat(folder, name, &status.times, AtFlags::SYMLINK_NOFOLLOW);
            }
            Next::Enter
        };
        threads::run(at_once, folders, |finished, _| {
            let draft = self.drafts.draft_of(&finished.name);
            let _ = self.in_folder_of(finished, |folder| {
                scan_among::<()>(
                    at_once,
                    &View::default(),
                    PathAt::new(folder, &draft),
                    None,
                    touch,
                );
            });
        });
    }

    /// Copies of results on one machine check and name their drafts one at a time.
    fn lock_results(&self) -> Option<Lock> {
        let device = Status::of(&self.destination.folder).ok()?.identity.device;
        Lock::take(&format!("results-{device:x}"), LOCK_TIMEOUT)
    }

    fn is_guarded(&self, finished: &Finished) -> bool {
        finished.is_folder || self.policy.is_some()
    }

    /// Looks at what has the draft's name.
    fn inspect(&self, finished: &Finished, draft: PathAt, place: PathAt) -> Result<(), Fault> {
        if !self.is_guarded(finished) || !self.may_publish() {
            return Ok(());
        }
        let existing = match place.status() {
            Err(Errno::NOENT) => return Ok(()),
            existing => existing.during(Action::Create)?,
        };
        if let Some(policy) = &self.policy {
            let mut path = self.destination.path.clone();
            path.extend(&finished.path());
            let own = draft.status().during(Action::Create)?;
            if let Some(kind) = policy.conflict(Some(&own), &existing, place, &path) {
                self.pending.obstacle.get_or_init(|| kind.at(&path));
            }
        }
        if finished.is_folder && existing.is_folder() {
            self.pending.is_contested.store(true, Ordering::Relaxed);
        }
        finished.displaced.get_or_init(|| existing.into());
        Ok(())
    }

    /// Names the draft, keeps it for another pass, or removes it.
    fn rename_or_remove(
        &self,
        finished: &Finished,
        draft: PathAt,
        place: PathAt,
    ) -> Result<(), Fault> {
        let pending = &self.pending;
        let is_tainted = finished.is_folder
            && (pending.is_tainted.load(Ordering::Relaxed) || self.progress.is_stopped());
        let named = match self.may_publish() && !is_tainted {
            true => self.rename(finished, draft, place),
            false if self.needs_another_pass() => return Ok(()),
            false => {
                let _ = drafts::remove(draft);
                return Ok(());
            }
        };
        match named {
            Ok(()) => pending.has_published.store(true, Ordering::Relaxed),
            Err(Cause::System(Errno::EXIST | Errno::NOTEMPTY)) => {
                pending.is_contested.store(true, Ordering::Relaxed);
                return Ok(());
            }
            Err(cause) => {
                let _ = drafts::remove(draft);
                return Err(Action::Create.because(cause));
            }
        }
        // A drop box cannot be opened to be synced. Syncing what is in it commits the name as well.
        if is_in_drop_box(finished, place)
            && let Ok(file) = place.open(OFlags::RDONLY | OFlags::NONBLOCK)
        {
            sync(&file).during(Action::Sync)?;
        }
        Ok(())
    }

    /// Fails with `EEXIST` if the name has been taken by something that was not inspected.
    fn rename(&self, finished: &Finished, draft: PathAt, place: PathAt) -> Result<(), Cause> {
        if self.is_guarded(finished) {
            let Some(displaced) = finished.displaced.get() else {
                return Ok(rename_to_free_name(draft, place, finished.is_folder)?);
            };
            // The file's change time is no guide, as replacing another of its names moves that.
            let version = |it: &Status| (it.identity, it.length, it.times.last_modification);
            if place.status().map(|now| version(&now)) != Ok(version(displaced)) {
                return Err(Errno::EXIST.into());
            }
            if finished.is_folder {
                if !displaced.is_link() {
                    return Err(Cause::FileInTheWay);
                }
                unlinkat(place.folder, place.name, AtFlags::empty())?;
                return Ok(rename_to_free_name(draft, place, true)?);
            }
        }
        Ok(renameat(draft.folder, draft.name, place.folder, place.name)?)
    }
}

fn is_in_drop_box(finished: &Finished, place: PathAt) -> bool {
    match &finished.folder {
        Some(folder) => folder.is_drop_box,
        None => PathAt::new(&place.folder, ".").allows(Access::READ_OK).is_err(),
    }
}

fn rename_to_free_name(from: PathAt, to: PathAt, is_folder: bool) -> Result<(), Errno> {
    match renameat_with(from.folder, from.name, to.folder, to.name, RenameFlags::NOREPLACE) {
        // NFS and Lustre take no flags.
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {}
        renamed => return renamed,
    }
    // A link is never made over a name, and a folder replaces only an empty one.
    let link = || linkat(from.folder, from.name, to.folder, to.name, AtFlags::empty());
    match (!is_folder).then(link) {
        Some(Ok(())) => unlinkat(from.folder, from.name, AtFlags::empty()),
        Some(Err(Errno::EXIST)) => Err(Errno::EXIST),
        _ => renameat(from.folder, from.name, to.folder, to.name),
    }
}
