//! Finding out where a staged copy would land, before anything is written.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use parking_lot::RwLock;
use rustix::fs::Access;
use rustix::io::Errno;
use rustix::process::geteuid;
use serde::{Deserialize, Serialize};

use super::landing::{Landing, UserPath, plan};
use super::{Confined, Staging};
use crate::confine::Root;
use crate::ends::Source;
use crate::error::Error;
use crate::failure::{Action, Cause};
use crate::inode::{PathAt, Status};
use crate::progress::Progress;
use crate::results::{Obstacle, ObstacleKind, ReplacePolicy, Replaceable, Results, is_foreign};
use crate::scan::{Next, Visit, scan};
use crate::view::View;

const MOST_DIVERSIONS: u32 = 10_000;

/// Where a copy is to land.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    /// The value for [`Results::diversion`].
    pub diversion: u32,
    /// What was in the way in the first place that was considered.
    pub obstacle: Option<Obstacle>,
}

impl Decision {
    /// Goes on to the next place, if `results` have one, since this has an `obstacle`.
    pub(crate) fn pass(&mut self, obstacle: Obstacle, results: &Results) -> Result<(), Error> {
        let first = self.obstacle.get_or_insert(obstacle);
        if results.diversion_folder.is_empty() || self.diversion >= MOST_DIVERSIONS {
            let fault = Action::Create.because(Cause::NotReplaceable);
            return Err(Error::refused(fault, first.path.as_ref()));
        }
        self.diversion += 1;
        Ok(())
    }
}

/// What [`check`] found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checked {
    /// Where the copy would land, as [`decide`] gives it.
    pub decision: Decision,
    /// Whether the same place holds an obstacle for one of [`Results::peers`].
    pub peers_may_collide: bool,
    /// Without a source, nothing of this compute's own can collide.
    pub is_source_missing: bool,
}

/// Finds the source, and the first place where the whole copy replaces only what it may.
pub fn decide(staging: &Staging) -> Result<Decision, Error> {
    let source = staging.find_source(&Progress::default())?;
    ConflictSearch::new(staging, &staging.results.clone().unwrap_or_default())?
        .decide(Some(&source))
}

/// Like [`decide`], but it looks at the peers too, and at whether the user can write there.
pub fn check(staging: &Staging) -> Result<Checked, Error> {
    let source = match staging.find_source(&Progress::default()) {
        Err(error) if error.is_source_missing() => None,
        found => Some(found?),
    };
    let results = staging.results.clone().unwrap_or_default();
    let search = ConflictSearch::new(staging, &results)?;
    let decision = search.decide(source.as_ref())?;
    let diversion = results.folder_of(decision.diversion);

    let (index, peers) = (staging.index_directory.as_deref(), &results.peers);
    match &source {
        Some(source) => {
            let landing = staging.land(&search.root, source, diversion.as_deref())?;
            staging.destination.check_folder(&search.root, &landing.folder)?;
        }
        None => staging.destination.check_writable()?,
    }
    let mut peers_may_collide = false;
    // A peer's source is taken to be of the same kind, or of either if there is none here.
    for (peer, is_folder) in peers.iter().flat_map(|peer| [(peer, true), (peer, false)]) {
        let mut request =
            staging.request(staging.found(&search.root), is_folder, diversion.as_deref());
        request.index_directory = Some(peer);
        let is_possible = match &source {
            Some(source) => source.status.is_folder() == is_folder,
            None => is_folder || !request.source.ends_in_slash,
        };
        if let Some(landing) = plan(&request).filter(|_| is_possible && index != Some(peer)) {
            peers_may_collide = peers_may_collide || search.look(&landing, None)?.is_some();
        }
    }
    Ok(Checked { decision, peers_may_collide, is_source_missing: source.is_none() })
}

impl Confined {
    /// Whether the user could copy something to this path. Nothing is created.
    pub fn check_writable(&self) -> Result<(), Error> {
        let (root, parsed) = (self.open_root(Action::Write)?, UserPath::parse(&self.path));
        let is_file = matches!(
            root.find(&parsed.names),
            Err(Cause::System(Errno::NOTDIR) | Cause::BrokenLink)
        );
        let names_file = is_file && !parsed.ends_in_slash;
        self.check_folder(&root, if names_file { parsed.split().0 } else { &parsed.names })
    }

    /// Fails unless the user can write in the last folder of `names` that exists.
    fn check_folder(&self, root: &Root, names: &[&str]) -> Result<(), Error> {
        let refuse =
            |cause, names| Error::refused(Action::Write.because(cause), &self.beneath(names));
        let (folder, missing) = root.find_existing(names).map_err(|cause| match cause {
            Cause::System(Errno::NOTDIR) => refuse(Cause::FileInTheWay, names),
            cause => refuse(cause, names),
        })?;
        let allowed = PathAt::new(&folder, ".").allows(Access::WRITE_OK | Access::EXEC_OK);
        allowed.map_err(|errno| refuse(errno.into(), &names[..names.len() - missing.len()]))
    }
}

struct ConflictSearch<'a> {
    staging: &'a Staging,
    results: &'a Results,
    root: Root,
    policy: ReplacePolicy<'a>,
    /// The folders that may have been renamed into place lately. That leaves no mark on their files.
    moved: RwLock<HashMap<PathBuf, Status>>,
}

impl<'a> ConflictSearch<'a> {
    fn new(staging: &'a Staging, results: &'a Results) -> Result<Self, Error> {
        let root = staging.destination.open_root(Action::Write)?;
        let policy = ReplacePolicy::new(results, Replaceable::default());
        Ok(Self { staging, results, root, policy, moved: RwLock::default() })
    }

    fn decide(&self, source: Option<&Source>) -> Result<Decision, Error> {
        let mut decision = Decision { diversion: self.results.diversion, obstacle: None };
        let Some(source) = source.filter(|_| self.staging.results.is_some()) else {
            return Ok(decision);
        };
        loop {
            let folder = self.results.folder_of(decision.diversion);
            let landing = self.staging.land(&self.root, source, folder.as_deref())?;
            let Some(obstacle) = self.look(&landing, Some(source))? else { return Ok(decision) };
            decision.pass(obstacle, self.results)?;
        }
    }

    /// The first obstacle at `landing`. Without a `source`, every file there counts as replaced.
    fn look(&self, landing: &Landing, source: Option<&Source>) -> Result<Option<Obstacle>, Error> {
        let (given, added) = landing.folder.split_at(landing.given);
        let mut path = self.staging.destination.beneath(given);
        let mut folder = match self.root.find_existing(given) {
            Ok((folder, [])) => folder,
            // The copy makes what is missing, and reports what is wrong.
            _ => return Ok(None),
        };
        let own = PathAt::new(&folder, ".");
        own.status().iter().for_each(|status| self.note_folder(status, own, &path));
        for (index, name) in added.iter().enumerate() {
            path.push(name);
            let at = PathAt::new(&folder, name);
            let Ok(existing) = at.status() else { return Ok(None) };
            let is_diversion = landing.is_diverted && index == 0;
            if is_foreign(&existing, at) || is_diversion && existing.owner != geteuid() {
                return Ok(Some(ObstacleKind::Foreign.at(&path)));
            }
            if is_diversion && !existing.is_folder() {
                return Ok(Some(ObstacleKind::Collision.at(&path)));
            }
            self.note_folder(&existing, at, &path);
            let Ok(inside) = self.root.step(at) else { return Ok(None) };
            folder = inside;
        }
        path.extend(landing.name);
        self.look_at_top(&folder, landing.name, &path, source)
    }

    fn look_at_top(
        &self,
        folder: &OwnedFd,
        name: Option<&OsStr>,
        path: &Path,
        source: Option<&Source>,
    ) -> Result<Option<Obstacle>, Error> {
        let top = PathAt::new(folder, name.unwrap_or(".".as_ref()));
        if name.is_some() {
            match self.compare(source.map(|source| &source.status), top, path) {
                Next::Enter => {}
                Next::Skip => return Ok(None),
                Next::Stop(obstacle) => return Ok(Some(obstacle)),
            }
        }
        let visit = |visit: &Visit<'_>| {
            let original = source.map(|_| &visit.seen.status);
            self.compare(original, visit.destination, &path.join(visit.path()))
        };
        let scanned = match source {
            Some(source) => scan(&source.view, source.end.at(), Some(top), visit),
            None => {
                let view = View { pattern: self.staging.pattern()?, ..View::default() };
                scan(&view, top, None, visit)
            }
        };
        // What cannot be read of the source will not be copied either.
        let unseen =
            scanned.fault.filter(|(fault, _)| source.is_none() || fault.action != Action::Read);
        Ok(scanned.found.or(unseen.map(|(_, at)| ObstacleKind::Collision.at(&path.join(at)))))
    }

    fn compare(&self, original: Option<&Status>, at: PathAt, path: &Path) -> Next<Obstacle> {
        let existing = match at.status() {
            Ok(existing) => existing,
            // The copy reports a folder that it cannot use.
            Err(Errno::NOENT | Errno::ACCESS | Errno::NAMETOOLONG) => return Next::Skip,
            Err(_) => return Next::Stop(ObstacleKind::Collision.at(path)),
        };
        match self.policy.conflict(original, &existing, at, path) {
            Some(kind) => Next::Stop(kind.at(path)),
            None if !existing.is_folder() && self.was_moved_in(&existing, at, path) => {
                Next::Stop(ObstacleKind::Collision.at(path))
            }
            None if existing.is_folder() && original.is_none_or(Status::is_folder) => {
                self.note_folder(&existing, at, path);
                Next::Enter
            }
            None => Next::Skip,
        }
    }

    /// Notes a folder that may have been renamed lately. A name that comes or goes in a folder
    /// leaves its two times equal, and a rename of it does not.
    fn note_folder(&self, folder: &Status, at: PathAt, path: &Path) {
        if folder.changed != folder.times.last_modification
            && !self.policy.covers_arrival(path, folder, at)
        {
            self.moved.write().insert(path.to_owned(), folder.clone());
        }
    }

    fn was_moved_in(&self, file: &Status, at: PathAt, path: &Path) -> bool {
        let moved = self.moved.read();
        !moved.is_empty()
            && path.ancestors().filter_map(|above| moved.get(above)).any(|folder| {
                folder.changed > file.changed && !self.policy.covers_arrival(path, folder, at)
            })
    }
}
