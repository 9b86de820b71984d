//! Finding out where a staged copy would land, before anything is written.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use parking_lot::RwLock;
use rustix::io::Errno;
use rustix::process::geteuid;
use serde::{Deserialize, Serialize};

use crate::confine::Root;
use crate::ends::Source;
use crate::error::Error;
use crate::failure::{Action, Cause};
use crate::inode::{Spot, Status};
use crate::landing::{Landing, Written, plan};
use crate::progress::Progress;
use crate::results::{Cleared, Obstacle, ObstacleKind, Results, Rights, is_foreign};
use crate::scan::{Next, Visit, scan};
use crate::stage::{Confined, Staging};
use crate::view::View;

const MOST_DIVERSIONS: u32 = 10_000;

/// Where a copy is to land.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    /// For [`Results::diversion`].
    pub diversion: u32,
    /// What was in the way in the first place that was considered.
    pub obstacle: Option<Obstacle>,
}

/// What [`check`] found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checked {
    /// As [`decide`] gives it.
    pub decision: Decision,
    /// Whether the same place holds an obstacle for one of [`Results::peers`].
    pub peers_may_collide: bool,
    /// If so, nothing of this compute's own can collide.
    pub is_source_missing: bool,
}

/// Finds the source, and the first place where the whole copy replaces only what it may.
pub fn decide(staging: &Staging) -> Result<Decision, Error> {
    let source = staging.find_source(&Progress::default())?;
    Survey::new(staging, &staging.results.clone().unwrap_or_default())?.decide(Some(&source))
}

/// Like [`decide`], but it looks at the peers too, and at whether the user can write there.
pub fn check(staging: &Staging) -> Result<Checked, Error> {
    let source = match staging.find_source(&Progress::default()) {
        Err(error) if error.is_source_missing() => None,
        found => Some(found?),
    };
    let results = staging.results.clone().unwrap_or_default();
    let survey = Survey::new(staging, &results)?;
    let decision = survey.decide(source.as_ref())?;
    let diversion = results.folder_of(decision.diversion);

    let (index, peers) = (staging.index_directory.as_deref(), &results.peers);
    match &source {
        Some(source) => {
            let landing = staging.land(&survey.root, source, diversion.as_deref())?;
            staging.destination.check_folder(&survey.root, &landing.folder)?;
        }
        None => staging.destination.check_writable()?,
    }
    let mut peers_may_collide = false;
    // A peer's source is taken to be of the same kind, or of either if there is none here.
    for (peer, is_folder) in peers.iter().flat_map(|peer| [(peer, true), (peer, false)]) {
        let mut request = staging.request(&survey.root, is_folder, diversion.as_deref());
        request.index_directory = Some(peer);
        let is_possible = match &source {
            Some(source) => source.status.is_folder() == is_folder,
            None => is_folder || !request.source.ends_in_slash,
        };
        if let Some(landing) = plan(&request).filter(|_| is_possible && index != Some(peer)) {
            peers_may_collide = peers_may_collide || survey.look(&landing, None)?.is_some();
        }
    }
    Ok(Checked { decision, peers_may_collide, is_source_missing: source.is_none() })
}

impl Confined {
    /// Whether the user could copy something to this path. Nothing is created.
    pub fn check_writable(&self) -> Result<(), Error> {
        let (root, written) = (self.open_root(Action::Write)?, Written::parse(&self.path));
        let is_file = matches!(
            root.find(&written.names),
            Err(Cause::System(Errno::NOTDIR) | Cause::BrokenLink)
        );
        let names_file = is_file && !written.ends_in_slash;
        self.check_folder(&root, if names_file { written.split().0 } else { &written.names })
    }

    /// Judges by the nearest folder that exists.
    fn check_folder(&self, root: &Root, names: &[&str]) -> Result<(), Error> {
        let refuse =
            |cause, names| Error::refused(Action::Write.because(cause), &self.beneath(names));
        let (folder, missing) = root.find_existing(names).map_err(|cause| match cause {
            Cause::System(Errno::NOTDIR) => refuse(Cause::FileInTheWay, names),
            cause => refuse(cause, names),
        })?;
        let allowed = Spot::new(&folder, ".")
            .allows(rustix::fs::Access::WRITE_OK | rustix::fs::Access::EXEC_OK);
        allowed.map_err(|errno| refuse(errno.into(), &names[..names.len() - missing.len()]))
    }
}

struct Survey<'a> {
    staging: &'a Staging,
    results: &'a Results,
    root: Root,
    rights: Rights<'a>,
    /// The folders that may have been renamed into place lately. That leaves no mark on their files.
    moved: RwLock<HashMap<PathBuf, Status>>,
}

impl<'a> Survey<'a> {
    fn new(staging: &'a Staging, results: &'a Results) -> Result<Self, Error> {
        let root = staging.destination.open_root(Action::Write)?;
        let rights = Rights::new(results, Cleared::default());
        Ok(Self { staging, results, root, rights, moved: RwLock::default() })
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
            let first = decision.obstacle.get_or_insert(obstacle);
            if self.results.diversion_folder.is_empty() || decision.diversion >= MOST_DIVERSIONS {
                let fault = Action::Create.because(Cause::NotReplaceable);
                return Err(Error::refused(fault, first.path.as_ref()));
            }
            decision.diversion += 1;
        }
    }

    /// Without a `source`, every file at the landing counts as one that would be replaced.
    fn look(
        &self,
        landing: &Landing<'_>,
        source: Option<&Source>,
    ) -> Result<Option<Obstacle>, Error> {
        let (given, added) = landing.folder.split_at(landing.given);
        let mut path = self.staging.destination.beneath(given);
        let mut folder = match self.root.find_existing(given) {
            Ok((folder, [])) => folder,
            // The copy makes what is missing, and reports what is wrong.
            _ => return Ok(None),
        };
        let own = Spot::new(&folder, ".");
        own.status().iter().for_each(|status| self.note_folder(status, own, &path));
        for (index, name) in added.iter().enumerate() {
            path.push(name);
            let spot = Spot::new(&folder, name);
            let Ok(existing) = spot.status() else { return Ok(None) };
            let is_diversion = landing.is_diverted && index == 0;
            if is_foreign(&existing, spot) || is_diversion && existing.owner != geteuid() {
                return Ok(Some(ObstacleKind::Foreign.at(&path)));
            }
            if is_diversion && !existing.is_folder() {
                return Ok(Some(ObstacleKind::Collision.at(&path)));
            }
            self.note_folder(&existing, spot, &path);
            let Ok(inside) = self.root.step(spot) else { return Ok(None) };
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
        let top = Spot::new(folder, name.unwrap_or(".".as_ref()));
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
            Some(source) => scan(&source.view, source.end.spot(), Some(top), visit),
            None => scan(
                &View { pattern: self.staging.pattern()?, ..View::default() },
                top,
                None,
                visit,
            ),
        };
        // What cannot be read of the source will not be copied either.
        let unseen =
            scanned.fault.filter(|(fault, _)| source.is_none() || fault.action != Action::Read);
        Ok(scanned.found.or(unseen.map(|(_, at)| ObstacleKind::Collision.at(&path.join(at)))))
    }

    fn compare(&self, original: Option<&Status>, spot: Spot<'_>, path: &Path) -> Next<Obstacle> {
        let existing = match spot.status() {
            Ok(existing) => existing,
            // The copy reports a folder that it cannot use.
            Err(Errno::NOENT | Errno::ACCESS | Errno::NAMETOOLONG) => return Next::Skip,
            Err(_) => return Next::Stop(ObstacleKind::Collision.at(path)),
        };
        match self.rights.objection(original, &existing, spot, path) {
            Some(kind) => Next::Stop(kind.at(path)),
            None if !existing.is_folder() && self.was_moved_in(&existing, spot, path) => {
                Next::Stop(ObstacleKind::Collision.at(path))
            }
            None if existing.is_folder() && original.is_none_or(Status::is_folder) => {
                self.note_folder(&existing, spot, path);
                Next::Enter
            }
            None => Next::Skip,
        }
    }

    /// A name that comes or goes in a folder gives it two equal times, and a rename of it does not.
    fn note_folder(&self, folder: &Status, spot: Spot<'_>, path: &Path) {
        if folder.changed != folder.times.last_modification
            && !self.rights.covers_arrival(path, folder, spot)
        {
            self.moved.write().insert(path.to_owned(), folder.clone());
        }
    }

    fn was_moved_in(&self, file: &Status, spot: Spot<'_>, path: &Path) -> bool {
        let moved = self.moved.read();
        !moved.is_empty()
            && path.ancestors().filter_map(|above| moved.get(above)).any(|folder| {
                folder.changed > file.changed && !self.rights.covers_arrival(path, folder, spot)
            })
    }
}
