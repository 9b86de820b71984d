//! The rules for a job's results: which things at the destination they may replace.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use rustix::fs::{Access, Mode, Timespec};
use rustix::io::Errno;
use rustix::process::geteuid;
use serde::{Deserialize, Serialize};

use crate::clock::{Change, Clocks};
use crate::inode::{Identity, PathAt, Status};
use crate::pattern::Pattern;
use crate::resume::looks_like;

/// How a copy of a job's results treats what is at its destination.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Results {
    /// A folder to put between the destination and the copy.
    pub subfolder: Option<String>,
    /// The name of the first folder that the copy can be diverted into. Later ones add `-2` and on.
    pub diversion_folder: String,
    /// The diversion to copy into, or the first one to consider. 0 is the usual place.
    pub diversion: u32,
    /// No other file is ever replaced.
    pub replaceable: Vec<Arrivals>,
    /// The index directories of the job's other computes.
    pub peers: Vec<String>,
    /// When an earlier attempt began that may have given files their names.
    pub own_since: Option<SystemTime>,
    /// When the first round began, if the copy is a repeated one. What the rounds have brought is
    /// not copied again.
    pub first_round: Option<SystemTime>,
}

/// The files that got their name or last changed in a span of time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Arrivals {
    /// What the files lie at or beneath. Empty means anywhere.
    pub path: PathBuf,
    /// Narrows `path`, unless it is empty.
    pub pattern: String,
    /// The start of the span.
    pub from: Option<SystemTime>,
    /// The end of the span.
    pub until: Option<SystemTime>,
}

/// Something at the destination that results have to keep clear of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Obstacle {
    /// Why the results may not go there.
    pub kind: ObstacleKind,
    /// Where it is, for messages.
    pub path: String,
}

/// Why something is an [`Obstacle`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ObstacleKind {
    /// The results would replace a file that they may not.
    Collision,
    /// The entry is another user's, and either closed to this one or in a sticky folder.
    Foreign,
}

impl ObstacleKind {
    pub(crate) fn at(self, path: &Path) -> Obstacle {
        Obstacle { kind: self, path: path.to_string_lossy().into() }
    }
}

impl Results {
    /// The folder that [`Self::diversion`] stands for, unless that is the usual place.
    pub fn diverted_into(&self) -> Option<String> {
        self.folder_of(self.diversion)
    }

    pub(crate) fn folder_of(&self, diversion: u32) -> Option<String> {
        match diversion {
            0 => None,
            1 => Some(self.diversion_folder.clone()),
            _ => Some(format!("{}-{diversion}", self.diversion_folder)),
        }
    }
}

/// The length and time of each file with several names that was found to be replaceable. Replacing
/// one of its names is a change to the file, which must not count against the others.
pub type Replaceable = Arc<Mutex<HashMap<Identity, (u64, Timespec)>>>;

/// [`Results`], ready to be asked about files.
pub struct ReplacePolicy<'a> {
    replaceable: Vec<(&'a Arrivals, Option<Pattern>)>,
    pub own_since: Option<SystemTime>,
    clocks: Clocks,
    approved: Replaceable,
}

impl<'a> ReplacePolicy<'a> {
    pub fn new(results: &'a Results, approved: Replaceable) -> Self {
        // A pattern that cannot be read covers nothing.
        let replaceable = results.replaceable.iter().filter_map(|arrivals| {
            let pattern = Some(arrivals.pattern.as_str()).filter(|text| !text.is_empty());
            Some((arrivals, pattern.map(Pattern::parse).transpose().ok()?))
        });
        let (replaceable, clocks) = (replaceable.collect(), Clocks::default());
        Self { replaceable, own_since: results.first_round.or(results.own_since), clocks, approved }
    }

    /// Why the copy of `original` must keep clear of `existing`, which is at `at` and known as
    /// `path`. A file and a folder never replace each other: that is for the copy to report.
    pub fn conflict(
        &self,
        original: Option<&Status>,
        existing: &Status,
        at: PathAt,
        path: &Path,
    ) -> Option<ObstacleKind> {
        if is_foreign(existing, at) {
            return Some(ObstacleKind::Foreign);
        }
        if existing.is_folder() || original.is_some_and(Status::is_folder) && !existing.is_link() {
            return None;
        }
        let change = self.clocks.last_change(at.folder, existing);
        let is_own = self.own_since.zip(original).is_some_and(|(since, original)| {
            !change.is_before(since) && looks_like(original, existing)
        });
        let (identity, contents) =
            (existing.identity, (existing.length, existing.times.last_modification));
        if is_own || self.covers(path, change) {
            if existing.names > 1 {
                self.approved.lock().insert(identity, contents);
            }
            return None;
        }
        (self.approved.lock().get(&identity) != Some(&contents)).then_some(ObstacleKind::Collision)
    }

    /// Whether something at `path` could be replaced if it had arrived when `dated` last changed.
    /// `near` is a folder of the same file system.
    pub fn covers_arrival(&self, path: &Path, dated: &Status, near: PathAt) -> bool {
        let change = self.clocks.last_change(near.folder, dated);
        self.own_since.is_some_and(|since| !change.is_before(since)) || self.covers(path, change)
    }

    pub fn covers(&self, path: &Path, change: Change) -> bool {
        self.replaceable.iter().any(|(arrivals, pattern)| {
            let is_there = path.strip_prefix(&arrivals.path).is_ok_and(|rest| {
                pattern.as_ref().is_none_or(|pattern| pattern.selects(rest, false))
            });
            is_there
                && match (arrivals.from, arrivals.until) {
                    (Some(from), until) => change.is_between(from, until),
                    (None, until) => until.is_none_or(|until| change.is_before(until)),
                }
        })
    }
}

/// Whether `existing` is another user's and has to be avoided. In a sticky folder such a file
/// cannot be replaced, and such a folder may be a trap.
pub fn is_foreign(existing: &Status, at: PathAt) -> bool {
    let is_closed = || at.allows(Access::WRITE_OK | Access::EXEC_OK) == Err(Errno::ACCESS);
    let is_sticky = || Status::of(at.folder).is_ok_and(|it| it.mode.contains(Mode::SVTX));
    existing.owner != geteuid() && (existing.is_folder() && is_closed() || is_sticky())
}
