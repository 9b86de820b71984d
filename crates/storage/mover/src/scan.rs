//! Going through a tree with many threads to find something out, beside its copy or by itself.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::failure::{Action, Cause, During, Fault};
use crate::file_system::{FileSystem, Tuning};
use crate::folder::{Folder, OpenFolders, Place};
use crate::inode::PathAt;
use crate::listing::{Listing, Streams};
use crate::threads;
use crate::view::{Seen, View};

/// One name in the tree.
pub struct Visit<'a> {
    pub folder: &'a Folder,
    pub seen: &'a Seen,
    pub source: PathAt<'a>,
    /// The same as `source`, in a scan of one tree.
    pub destination: PathAt<'a>,
}

impl Visit<'_> {
    /// The path from the top of the scan.
    pub fn path(&self) -> PathBuf {
        self.folder.path().join(self.source.name)
    }
}

pub enum Next<T> {
    /// Go on, and into the name if it is a folder's.
    Enter,
    Skip,
    Stop(T),
}

pub struct Scanned<T> {
    pub found: Option<T>,
    /// The first thing that could not be looked at. The scan goes on after it. A link into the job's
    /// other storage displaces an earlier failure to read, since that storage has to be kept.
    pub fault: Option<(Fault, PathBuf)>,
}

enum Task {
    Enter(Arc<Folder>, OsString, Place),
    List(Arc<Folder>, Listing),
}

type Submit<'a> = &'a dyn Fn(Task);

struct Scan<'a, T, V> {
    view: &'a View,
    visit: V,
    tuning: Tuning,
    folders: OpenFolders,
    streams: Streams,
    found: OnceLock<T>,
    fault: Mutex<Option<(Fault, PathBuf)>>,
}

/// Calls `visit` for everything that `view` shows beneath the folder `top`, until it says to stop.
pub fn scan<T: Send + Sync>(
    view: &View,
    top: PathAt,
    copy: Option<PathAt<'_>>,
    visit: impl Fn(&Visit) -> Next<T> + Sync,
) -> Scanned<T> {
    scan_among(1, view, top, copy, visit)
}

/// [`scan`] for one of `scans` that run at once, and share the threads and descriptors of one.
pub fn scan_among<T: Send + Sync>(
    scans: usize,
    view: &View,
    top: PathAt,
    copy: Option<PathAt<'_>>,
    visit: impl Fn(&Visit) -> Next<T> + Sync,
) -> Scanned<T> {
    // An end may be a mount point, and so lie on another file system than the folder that holds it.
    let kind = |end: PathAt| end.hold_folder().map_or(FileSystem::of(end.folder), FileSystem::of);
    let [from, to] = [top, copy.unwrap_or(top)].map(kind);
    let scan = Scan {
        view,
        visit,
        tuning: if view.is_current { Tuning::to_ask(from) } else { Tuning::between(from, to) },
        folders: OpenFolders::new(copy.is_some(), scans),
        streams: Streams::default(),
        found: OnceLock::new(),
        fault: Mutex::default(),
    };
    let run = || {
        let pair = Arc::new(scan.folders.open_pair(&Place::default(), (top, copy.unwrap_or(top)))?);
        let place = view.top(&pair.source).during(Action::Read)?;
        let listing = scan.listing(&pair.source)?;
        let first = Task::List(Arc::new(Folder::new(None, OsString::new(), place, &pair)), listing);
        threads::run(scan.tuning.threads / scans, vec![first], |task, submit| {
            scan.perform(task, submit)
        });
        Ok(())
    };
    scan.note(run(), PathBuf::new);
    Scanned { found: scan.found.into_inner(), fault: scan.fault.into_inner() }
}

impl<T, V: Fn(&Visit) -> Next<T>> Scan<'_, T, V> {
    fn perform(&self, task: Task, submit: Submit) {
        match task {
            _ if self.found.get().is_some() => {}
            Task::Enter(parent, name, place) => {
                let entered = self.enter(&parent, name.clone(), place, submit);
                self.note(entered, || parent.path().join(name));
            }
            Task::List(folder, listing) => {
                self.note(self.list(&folder, listing, submit), || folder.path());
            }
        }
    }

    fn enter(
        &self,
        parent: &Arc<Folder>,
        name: OsString,
        place: Place,
        submit: Submit,
    ) -> Result<(), Fault> {
        let above = self.folders.open(parent)?;
        let pair = self.folders.keep(self.folders.open_pair(&place, above.both_at(&name))?);
        let folder = Arc::new(Folder::new(Some(Arc::clone(parent)), name, place, &pair));
        self.list(&folder, self.listing(&pair.source)?, submit)
    }

    fn list(
        &self,
        folder: &Arc<Folder>,
        mut listing: Listing,
        submit: Submit,
    ) -> Result<(), Fault> {
        let names = listing.next(self.tuning.batch_names).during(Action::Read)?;
        let pair = self.folders.open(folder)?;
        if !listing.is_finished() {
            submit(Task::List(Arc::clone(folder), listing));
        }
        for name in names.into_iter().map(|listed| listed.name) {
            let (source, destination) = pair.both_at(&name);
            let seen = self.note(self.view.see(folder, source), || folder.path().join(&name));
            let Some(seen) = seen.flatten() else { continue };
            match ((self.visit)(&Visit { folder, seen: &seen, source, destination }), seen.place) {
                (Next::Enter, Some(place)) => submit(Task::Enter(Arc::clone(folder), name, place)),
                (Next::Stop(found), _) => {
                    self.found.get_or_init(|| found);
                    break;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn listing(&self, folder: &OwnedFd) -> Result<Listing, Fault> {
        Listing::new(folder, &self.streams).during(Action::Read)
    }

    fn note<U>(&self, outcome: Result<U, Fault>, path: impl FnOnce() -> PathBuf) -> Option<U> {
        let note = |&fault: &Fault| {
            let mut first = self.fault.lock();
            let is_link = fault.cause == Cause::OtherStorage;
            if first.as_ref().is_none_or(|(first, _)| is_link && first.action == Action::Read) {
                *first = Some((fault, path()));
            }
        };
        outcome.inspect_err(note).ok()
    }
}
