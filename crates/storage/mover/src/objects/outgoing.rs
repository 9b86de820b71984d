//! The files of a source that become objects, and the keys that they get.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{FileType, OFlags};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::run::Run;
use crate::ends::Source;
use crate::error::Error;
use crate::failure::{Action, Cause, During, Fault};
use crate::inode::{PathAt, Status};
use crate::listing::names_in;
use crate::s3::{LONGEST_KEY, is_plain_name};
use crate::scan::{Next, scan};
use crate::staging::Found;
use crate::warnings::Warning;
use crate::writers::Writers;

/// Each of them is open.
const FILES_AHEAD: usize = 64;

/// A regular file, open for reading.
pub struct Outgoing {
    pub key: String,
    pub file: OwnedFd,
    pub status: Status,
    /// What messages call it.
    pub path: PathBuf,
}

/// The key of the source's file, or the start of its files' keys without the slash.
pub async fn top_key(run: &Run, source: &Source, diversion: u32) -> Result<String, Error> {
    let (staging, is_folder) = (&run.staging, source.status.is_folder());
    let key = staging.destination.names().join("/");
    let look = async {
        Ok(if key.is_empty() {
            Found::Folder
        } else if is_folder || staging.destination.path.ends_with('/') {
            // What is wrong with the bucket or the keys, the listing that follows says better.
            run.bucket.head(&key).await.ok().flatten().map_or(Found::Nothing, |_| Found::File)
        } else {
            let beneath = run.bucket.list_first(&format!("{key}/"), 1).await?.objects;
            if beneath.is_empty() { Found::Nothing } else { Found::Folder }
        })
    };
    let place = run.bucket.address(&key);
    let found = run.unless_halted(look).await.map_err(|it| it.refusing(Action::Write, &place))?;
    let diversion = staging.results.as_ref().and_then(|results| results.folder_of(diversion));
    // A store has no folders that could be missing.
    let staging = crate::Staging { create_destination: true, ..staging.clone() };
    let landing = staging.land_on(found, is_folder, diversion.as_deref())?;
    let name = landing.name.map(|name| name.to_str().ok_or(Action::Write.because(Cause::NotAKey)));
    let name = name.transpose().map_err(|fault| Error::refused(fault, &source.end.path))?;
    Ok(Vec::from_iter(landing.folder.into_iter().chain(name)).join("/"))
}

/// Runs `work` for each file of `source`, many at a time. What cannot be one is a failure of the
/// run's, or a warning.
pub async fn for_each<F: Future<Output = ()> + Send + 'static>(
    run: &Arc<Run>,
    source: &Arc<Source>,
    top: &str,
    work: impl Fn(Outgoing) -> F,
) -> Result<(), Error> {
    let writers = run.staging.leaves_busy_files.then(Writers::now).transpose()?;
    let (sender, mut files) = mpsc::channel(FILES_AHEAD);
    let walk =
        Walk { run: Arc::clone(run), source: Arc::clone(source), top: top.into(), writers, sender };
    let mut tasks = JoinSet::new();
    tasks.spawn_blocking(move || walk.run());
    while let Some(file) = files.recv().await {
        run.spawn(&mut tasks, work(file)).await;
    }
    run.await_all_but(0, &mut tasks).await;
    Ok(())
}

struct Walk {
    run: Arc<Run>,
    source: Arc<Source>,
    top: String,
    writers: Option<Writers>,
    sender: mpsc::Sender<Outgoing>,
}

impl Walk {
    fn run(self) {
        let (source, top) = (&*self.source, self.source.end.at());
        self.run.progress.listing_due();
        self.visit(top, &source.status, "".as_ref());
        if source.status.is_folder() {
            let scanned = scan(&source.view, top, None, |visit| {
                if !visit.seen.is_followed || !visit.seen.status.is_folder() {
                    self.visit(visit.source, &visit.seen.status, &visit.path());
                }
                if self.run.is_halted() { Next::Stop(()) } else { Next::Enter }
            });
            scanned.fault.into_iter().for_each(|(fault, at)| self.fail(fault, &at));
        }
        self.run.progress.listing_ended();
    }

    /// `seen` is the status of what is `at`, or of what a link there is followed to.
    fn visit(&self, at: PathAt, seen: &Status, path: &Path) {
        let is_left_out = if seen.is_folder() {
            self.run.progress.finished(FileType::Directory);
            at.hold_folder().is_ok_and(|folder| names_in(&folder).next().is_none())
        } else {
            self.offer(at, path).map_err(|fault| self.fail(fault, path)) == Ok(false)
        };
        if is_left_out {
            self.run.progress.warnings.lock().record(
                Warning::NotAnObject,
                || self.full(path),
                None,
            );
        }
    }

    /// Gives whether what is `at` is a file, or a link that may be followed to one.
    fn offer(&self, at: PathAt, path: &Path) -> Result<bool, Fault> {
        let view = &self.source.view;
        let target = match view.root.as_ref().filter(|_| at.status().is_ok_and(|it| it.is_link())) {
            Some(_) if view.followed == crate::Followed::Nothing => return Ok(false),
            Some(root) => match root.trace(at) {
                Ok(target) if root.holds(&target) && target.is_trusted() => Some(target),
                Err(cause) if !cause.is_broken_link() => return Err(Action::Read.because(cause)),
                _ => return Ok(false),
            },
            None => None,
        };
        let at = target.as_ref().map_or(at, |target| target.at());
        if at.status().during(Action::Read)?.kind != FileType::RegularFile {
            return Ok(false);
        }
        // Without NONBLOCK, a FIFO put in the file's place would hang the copy.
        let file = at.open(OFlags::RDONLY | OFlags::NONBLOCK).during(Action::Read)?;
        let status = Status::of(&file).during(Action::Read)?;
        if status.kind != FileType::RegularFile
            || target.is_some_and(|it| it.status.identity != status.identity)
            || self.writers.as_ref().is_some_and(|it| it.may_have_open(&status))
        {
            return Err(Action::Read.because(Cause::Changed));
        }
        let key =
            path.to_str().map(|path| [&*self.top, path].join("/").trim_matches('/').to_owned());
        let key = key.filter(|key| key.len() <= LONGEST_KEY && key.split('/').all(is_plain_name));
        let key = key.ok_or(Action::Read.because(Cause::NotAKey))?;
        self.run.progress.found(status.length);
        self.sender.blocking_send(Outgoing { key, file, status, path: self.full(path) }).ok();
        Ok(true)
    }

    fn fail(&self, fault: Fault, path: &Path) {
        // A running job's file that is being written, or that goes, is left to a later copy.
        let is_change = fault.cause == Cause::Changed || fault.cause.is_absence();
        if !(is_change && self.writers.is_some()) {
            self.run.fail(&fault.into(), Action::Read, &self.full(path));
        }
    }

    fn full(&self, path: &Path) -> PathBuf {
        let mut full = self.source.end.path.clone();
        full.extend(path);
        full
    }
}
