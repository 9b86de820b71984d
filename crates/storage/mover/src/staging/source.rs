//! Finding a staged copy's source, and what to say if there is none.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use parking_lot::Mutex;
use rustix::fs::{Access, CWD, FileType};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::landing::UserPath;
use super::{Confined, Staging};
use crate::clock::{self, Clocks};
use crate::confine::Root;
use crate::ends::{End, Source};
use crate::error::Error;
use crate::exclusions::Exclusions;
use crate::failure::{Action, Cause};
use crate::file_system::FileSystem;
use crate::inode::PathAt;
use crate::listing::names_in;
use crate::pattern::Pattern;
use crate::progress::Progress;
use crate::scan::{Next, scan};
use crate::view::View;
use crate::warnings::Warning;

const NAMES_SUGGESTED: usize = 3;
const NAMES_CONSIDERED: usize = 1 << 16;

impl Staging {
    pub(crate) fn find_source(&self, progress: &Progress) -> Result<Source, Error> {
        let root = self.source.open_root(Action::Read)?;
        let root = root.known_to_job_as(self.mounted_at.clone(), self.other_storage.clone());
        let parsed = self.source_path();
        let path = self.source.beneath(&parsed.names);
        let pattern = self.pattern()?;
        let (folder, name) = reach(&root, &parsed).map_err(|cause| {
            let error = Error::no_source(cause, &path).invalid_if(self.is_invalid(cause));
            match root.find_existing(&parsed.names) {
                Ok((folder, [missing, ..])) => {
                    error.suggest(nearest_names(names_in(&folder), missing))
                }
                _ => error,
            }
        })?;
        let mut source = Source::at(End { folder, name, path })
            .map_err(|error| error.invalid_if(self.create_destination))?;
        let is_plain = matches!(source.status.kind, FileType::RegularFile | FileType::Directory);
        if self.create_destination && !is_plain {
            return Err(Error::no_source(Cause::NotStageable, &source.end.path));
        }
        let (followed, excluded) = (self.followed, Exclusions::parse(&self.excluded)?);
        source.view = View { root: Some(root), followed, pattern, excluded, ..View::default() };
        source.view.since = self.arrived_since.map(|time| clock::of_machine(time) - clock::lag());
        if source.view.pattern.is_some() {
            source.view.ways = Some(self.search(&source, progress)?);
        }
        Ok(source)
    }

    /// The source's path. What a pattern matches lands as a folder's contents do.
    pub(crate) fn source_path(&self) -> UserPath<'_> {
        let parsed = UserPath::parse(&self.source.path);
        UserPath { ends_in_slash: parsed.ends_in_slash || !self.pattern.is_empty(), ..parsed }
    }

    pub(crate) fn pattern(&self) -> Result<Option<Pattern>, Error> {
        let pattern = (!self.pattern.is_empty()).then(|| Pattern::parse(&self.pattern));
        pattern.transpose().map_err(|cause| Error::no_source(cause, self.pattern.as_ref()))
    }

    /// The digests of the folders on the way to a match. It is an error if nothing matches.
    fn search(&self, source: &Source, progress: &Progress) -> Result<HashSet<u64>, Error> {
        let (ways, closed, has_match) =
            (Mutex::new(HashSet::new()), Mutex::new(None), AtomicBool::new(false));
        let path = |relative: PathBuf| source.end.path.join(relative);
        let scanned = scan::<()>(&source.view, source.end.at(), None, |visit| {
            if visit.seen.place.as_ref().is_none_or(|place| place.position.is_none()) {
                has_match.store(true, Ordering::Relaxed);
                let mut ways = ways.lock();
                visit.folder.lineage().all(|folder| ways.insert(folder.digest));
                return Next::Skip;
            }
            let is_closed =
                || visit.source.allows(Access::READ_OK | Access::EXEC_OK) == Err(Errno::ACCESS);
            if visit.seen.status.owner != geteuid() && is_closed() {
                progress.warnings.lock().record(Warning::Unsearched, || path(visit.path()), None);
                closed.lock().get_or_insert_with(|| visit.path());
                return Next::Skip;
            }
            Next::Enter
        });
        for link in source.view.unfollowed.lock().drain(..) {
            progress.warnings.lock().record(Warning::Unfollowed, || path(link), None);
        }
        let closed = closed.into_inner().map(|at| (Action::Read.because(Errno::ACCESS), at));
        let has_match = has_match.into_inner();
        if let Some((fault, at)) = scanned.fault.or(closed.filter(|_| !has_match)) {
            return Err(Error::refused(fault, &path(at)));
        }
        if !has_match {
            let first = self.pattern.split('/').find(|name| *name != "**").unwrap_or_default();
            let error = Error::no_source(Cause::NoMatch, &path(self.pattern.clone().into()));
            return Err(error.suggest(nearest_names(names_in(&source.end.folder), first)));
        }
        Ok(ways.into_inner())
    }
}

/// The source's folder and its name there, after following it if it is a link.
fn reach(root: &Root, parsed: &UserPath) -> Result<(OwnedFd, OsString), Cause> {
    let (parent, last) = match parsed.split() {
        (parent, Some(last)) if !parsed.ends_in_slash => (root.find(parent)?, last),
        _ => return Ok((root.find(&parsed.names)?, ".".into())),
    };
    let at = PathAt::new(&parent, last);
    if !at.status()?.is_link() {
        return Ok((parent, last.into()));
    }
    match root.trace(at) {
        Err(cause) if cause.is_broken_link() => Err(Cause::DanglingLink),
        Err(cause) => Err(cause),
        Ok(target) if !root.holds(&target) => Err(Cause::Outside),
        Ok(target) if !target.is_trusted() => Err(Cause::UntrustedLink),
        Ok(target) => Ok((target.folder, target.name)),
    }
}

pub fn nearest_names(names: impl Iterator<Item = OsString>, wanted: &str) -> Vec<PathBuf> {
    let lower = |name: &OsStr| name.to_string_lossy().to_lowercase();
    let wanted = wanted.to_lowercase();
    let mut rated: Vec<_> = (names.take(NAMES_CONSIDERED))
        .map(|name| (strsim::normalized_damerau_levenshtein(&lower(&name), &wanted), name))
        .collect();
    rated.sort_by(|ours, theirs| theirs.0.total_cmp(&ours.0).then_with(|| ours.1.cmp(&theirs.1)));
    rated.into_iter().take(NAMES_SUGGESTED).map(|(_, name)| name.into()).collect()
}

impl Confined {
    /// Whether the whole root provably holds nothing but folders, the file `except` at its top, and
    /// what a copy that ended at `staged_at` put there.
    pub fn is_unwritten(&self, staged_at: Option<SystemTime>, except: &Path) -> bool {
        let Ok(root) = PathAt::new(&CWD, &self.root).follow_to_folder() else { return false };
        let (clocks, is_local) = (Clocks::default(), FileSystem::of(&root).is_local());
        let scanned = scan(&View::default(), PathAt::new(&root, "."), None, |visit| {
            let status = &visit.seen.status;
            let is_staged = |staged_at| {
                let change = clocks.last_change(visit.source.folder, status);
                // A write leaves the two times equal, even if the compute's clock is slow.
                status.changed != status.times.last_modification
                    && match is_local {
                        true => change.is_between(SystemTime::UNIX_EPOCH, Some(staged_at)),
                        false => change.is_before(staged_at),
                    }
            };
            let is_excepted = visit.folder.depth == 0 && visit.source.name == except;
            match status.is_folder() || is_excepted || staged_at.is_some_and(is_staged) {
                true => Next::Enter,
                false => Next::Stop(()),
            }
        });
        scanned.found.is_none() && scanned.fault.is_none()
    }
}
