//! Copying a job's data from beneath one root to beneath another.

mod command;
mod conflicts;
pub(crate) mod landing;
mod replica;
pub(crate) mod source;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rustix::fs::{Access, syncfs};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

pub use self::command::CommandPaths;
pub use self::conflicts::{Checked, Decision, check, decide};
pub use self::landing::Found;
use self::landing::{Landing, Request, UserPath, plan};
pub use self::replica::Original;
use crate::confine::Root;
use crate::drafts::Drafts;
use crate::ends::{End, Source};
use crate::engine::{self, Options, Top};
use crate::error::Error;
use crate::failure::{Action, Cause};
use crate::inode::{PathAt, Status};
use crate::ledger::Ledger;
use crate::progress::Progress;
use crate::results::{ObstacleKind, Results};
use crate::resume::Resume;
use crate::size::Room;
use crate::split::Split;
use crate::view::Followed;
use crate::writers::Writers;

/// A path that must stay beneath a root.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Confined {
    /// A trusted folder, such as a mount point.
    pub root: PathBuf,
    /// Relative to `root`, and possibly empty. A trailing slash is significant, and a lone `/`
    /// means the root with a trailing slash.
    pub path: String,
}

/// One stage-in or stage-out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Staging {
    /// A folder keeps its name at the destination; with a trailing slash only its contents go.
    pub source: Confined,
    /// Unless it is empty, only what matches this beneath the folder `source` is copied.
    pub pattern: String,
    /// The [`crate::Exclusions`] of what to leave out.
    pub excluded: Vec<String>,
    /// Whether the job is still running. A file that is being written is then left out.
    pub leaves_busy_files: bool,
    /// Whether a file that changes as it is read fails the copy without another try.
    pub tries_once: bool,
    /// The links to follow, as far as they stay beneath the source's root.
    pub followed: Followed,
    /// If the source's root is a job's storage, the path by which the job knew it.
    pub mounted_at: Option<PathBuf>,
    /// Where the job had other storage that goes with it. A link into that fails the copy.
    pub other_storage: Vec<PathBuf>,
    /// For a file, this is its new name, unless it is a folder or has a trailing slash.
    pub destination: Confined,
    /// A folder to put between the destination and the copy, which keeps computes apart. Set it
    /// when the source is per-compute storage, whose root is then the allocation's mount point.
    pub index_directory: Option<String>,
    /// Whether the index directory is used only in a diversion.
    pub merges: bool,
    /// Whether the destination is a job's storage, so that it is worth saying how much would not fit.
    pub measures_room: bool,
    /// Set if the source holds a job's results. Call [`crate::decide`] first.
    pub results: Option<Results>,
    /// Whether the copy takes its group and default ACL from the destination, as if the job had
    /// written it there. Results always do.
    pub inherits: bool,
    /// Whether to create the destination's missing parents. When false, and without an index
    /// directory, a missing destination becomes the copy.
    pub create_destination: bool,
    /// Whether the destination was missing before the first attempt, which may have made it.
    pub destination_was_absent: bool,
    /// Check the source and make the folders that lead to the copy, but copy nothing.
    pub dry_run: bool,
    /// Tells this copy from all others, and is the same in each attempt at it.
    pub id: Option<u32>,
    /// When an earlier attempt began. The files that have been finished since are left alone.
    pub resume: Option<SystemTime>,
    /// Set if several nodes make this copy. Whoever finishes it should also `resume`.
    pub split: Option<Split>,
    /// Whether what is written is read back and compared.
    pub verifies: bool,
    /// Whether a folder's contents go without its name, even with no trailing slash.
    pub takes_contents: bool,
    /// If set, older files are no part of the source.
    pub arrived_since: Option<SystemTime>,
    /// What the last copy from this source made. This one adds its own record.
    #[serde(skip)]
    pub ledger: Option<Arc<Ledger>>,
    /// Where that last copy is, if it is not at the destination. What is unchanged is read from there.
    pub cached: Option<Confined>,
}

/// Carries out `staging`, and returns the path where the copy landed, synced.
///
/// Nothing outside the two roots is read or written, and the destination's root keeps its own
/// attributes. Nothing is created unless the source exists. Any number of calls may be creating
/// the same parents at once.
pub fn stage(staging: &Staging, progress: &Progress) -> Result<PathBuf, Error> {
    staging.carry_out(None, progress).map_err(|error| {
        // Another user may have made the landing since it was decided on.
        let may_be_foreign = staging.results.is_some() && error.is_denial();
        let obstacle = may_be_foreign.then(|| decide(staging).ok()?.obstacle).flatten();
        obstacle.filter(|it| it.kind == ObstacleKind::Foreign).map_or(error, Error::obstructed)
    })
}

/// Removes what drafts it can of a copy that was begun and will not be resumed.
pub fn discard(staging: &Staging) -> Result<(), Error> {
    let Some(id) = staging.id() else { return Ok(()) };
    let source = staging.find_source(&Progress::default())?;
    let root = staging.destination.open_root(Action::Write)?;
    let diversion = staging.results.as_ref().and_then(Results::diverted_into);
    let Landing { folder, name, .. } = staging.land(&root, &source, diversion.as_deref())?;
    let drafts = Drafts::new(id, staging.split.is_some());
    if let Some((_, above)) = folder.split_last().filter(|_| name.is_none())
        && let Ok(parent) = root.find(above)
    {
        drafts.clear(&parent);
    }
    if let Ok(folder) = root.find(&folder) {
        let top = PathAt::new(&folder, name.unwrap_or(OsStr::new(".")));
        drafts.clear_everywhere(&source, top, staging.split);
    }
    Ok(())
}

impl Confined {
    /// Syncs the file system that another program has copied to this path on.
    pub fn sync(&self) -> Result<(), Error> {
        let (root, parsed) = (self.open_root(Action::Sync)?, UserPath::parse(&self.path));
        // The path may be a file's, and a drop box cannot be opened.
        let mut depths = (0..=parsed.names.len()).rev();
        let folder = depths.find_map(|depth| {
            PathAt::new(&root.find(&parsed.names[..depth]).ok()?, ".").open_folder().ok()
        });
        let synced = folder.ok_or(Errno::ACCESS).and_then(syncfs);
        synced.map_err(|it| Error::failed(Action::Sync.because(it), &self.beneath(&parsed.names)))
    }

    /// Whether anything is at the path, for a copy that another program is to make. Such a
    /// program follows links, so this fails unless each one leads to a folder beneath the root.
    pub fn exists(&self) -> Result<bool, Error> {
        let (root, parsed) = (self.open_root(Action::Read)?, UserPath::parse(&self.path));
        let refuse =
            |cause| Error::refused(Action::Read.because(cause), &self.beneath(&parsed.names));
        match root.find_existing(&parsed.names) {
            Ok((_, missing)) => Ok(missing.is_empty()),
            Err(Cause::System(Errno::NOTDIR)) => Ok(true),
            Err(cause) => Err(refuse(cause)),
        }
    }

    /// What lies at `names` beneath this path.
    pub(crate) fn join(&self, names: impl std::fmt::Display) -> Self {
        let path = format!("{}/{names}", self.path.trim_end_matches('/'));
        Self { root: self.root.clone(), path: path.trim_start_matches('/').into() }
    }

    pub(crate) fn names(&self) -> Vec<&str> {
        UserPath::parse(&self.path).names
    }

    pub(crate) fn open_root(&self, action: Action) -> Result<Root, Error> {
        Root::open(&self.root).map_err(|errno| Error::refused(action.because(errno), &self.root))
    }

    pub(crate) fn beneath(&self, names: &[&str]) -> PathBuf {
        let mut path = self.root.clone();
        path.extend(names);
        path
    }
}

impl Staging {
    /// `previous` is an earlier copy of the source, whose files this one may share.
    pub(crate) fn carry_out(
        &self,
        previous: Option<End>,
        progress: &Progress,
    ) -> Result<PathBuf, Error> {
        let source = self.find_source(progress)?;
        let root = self.destination.open_root(Action::Write)?;
        let diversion = self.results.as_ref().and_then(Results::diverted_into);
        let landing = self.land(&root, &source, diversion.as_deref())?;
        let destination = self.prepare(&root, &landing, Some(&source))?;
        if self.dry_run {
            source.check_destination(&destination)?;
            return Ok(destination.path);
        }
        let room = self.measures_room.then(|| Room::of(&destination.folder)).flatten();
        room.filter(|_| self.split.is_none()).map_or(Ok(()), |room| room.check(&source))?;
        let first_round = self.results.as_ref().and_then(|results| results.first_round);
        let inherits = self.inherits || self.results.is_some();
        // The top of a job's storage is private only to keep other jobs out.
        let is_storage =
            source.view.root.as_ref().is_some_and(|it| it.identity == source.status.identity);
        let top = match landing.name {
            _ if !self.pattern.is_empty() || inherits && is_storage => Top::Plain,
            Some(_) => Top::Named,
            None => Top::Chosen,
        };
        let options = Options {
            id: self.id(),
            protected: Some(root.identity),
            top,
            // Unlike after `cp`, the original is about to be destroyed.
            needs_xattrs: true,
            inherits,
            results: self.results.clone(),
            resume: first_round.or(self.resume).map(Resume::since),
            split: self.split,
            is_update: false,
            writers: self.leaves_busy_files.then(Writers::now).transpose()?,
            tries_once: self.tries_once || self.leaves_busy_files,
            previous,
            ledger: self.ledger.clone(),
            cached: self.cached_end(&destination, source.status.is_folder()),
            verifies: self.verifies,
        };
        if self.leaves_busy_files {
            // After a crash, the last copy must not find a file shorter than a round has saved it.
            self.source.sync()?;
        }
        match (engine::run(&source, &destination, options, progress), room) {
            (Err(error), Some(room)) => Err(room.explain(error, &source)),
            (outcome, _) => outcome.map(|()| destination.path),
        }
    }

    /// What in the cached copy corresponds to `destination`.
    pub(crate) fn cached_end(&self, destination: &End, is_folder: bool) -> Option<End> {
        let cached = self.cached.as_ref()?;
        let folder = cached.open_root(Action::Read).ok()?.find(&cached.names()).ok()?;
        let name = if is_folder { ".".into() } else { destination.name.clone() };
        Some(End { folder, name, path: cached.beneath(&cached.names()) })
    }

    pub(crate) fn id(&self) -> Option<u32> {
        self.split.map(|split| split.copy).or(self.id)
    }

    /// What is at the destination now, or was before the first attempt.
    pub(crate) fn found(&self, root: &Root) -> Found {
        let destination = UserPath::parse(&self.destination.path);
        let (parent, last) = destination.split();
        let look = |folder| PathAt::new(&folder, last.unwrap_or(".")).target_status().ok();
        // Whatever hides the destination here stops the attempt to reach it too, with a message.
        match (!self.destination_was_absent).then(|| root.find(parent).ok().and_then(look)) {
            Some(Some(status)) if status.is_folder() => Found::Folder,
            Some(Some(_)) => Found::File,
            _ => Found::Nothing,
        }
    }

    pub(crate) fn request<'a>(
        &'a self,
        found: Found,
        is_folder: bool,
        diversion: Option<&'a str>,
    ) -> Request<'a> {
        let mut source = self.source_path();
        source.ends_in_slash |= self.takes_contents && is_folder;
        Request {
            source,
            source_is_folder: is_folder,
            source_root_name: self.source.root.file_name(),
            found,
            destination: UserPath::parse(&self.destination.path),
            subfolder: self.results.as_ref().and_then(|results| results.subfolder.as_deref()),
            diversion,
            index_directory: self.index_directory.as_deref(),
            merges: self.merges,
            create_destination: self.create_destination,
        }
    }

    fn land<'a>(
        &'a self,
        root: &Root,
        source: &Source,
        diversion: Option<&'a str>,
    ) -> Result<Landing<'a>, Error> {
        self.land_on(self.found(root), source.status.is_folder(), diversion)
    }

    pub(crate) fn land_on<'a>(
        &'a self,
        found: Found,
        is_folder: bool,
        diversion: Option<&'a str>,
    ) -> Result<Landing<'a>, Error> {
        let request = self.request(found, is_folder, diversion);
        plan(&request).ok_or_else(|| {
            // Only an index directory has to be made in the file's place before copying begins.
            let invalid = self.create_destination && self.index_directory.is_some();
            let path = self.destination.beneath(&request.destination.names);
            Error::refused(Action::Create.because(Cause::FileInTheWay), &path).invalid_if(invalid)
        })
    }

    /// Finds or makes the folder that takes the copy.
    pub(crate) fn prepare(
        &self,
        root: &Root,
        landing: &Landing,
        source: Option<&Source>,
    ) -> Result<End, Error> {
        let path = self.destination.beneath(&landing.folder);
        let refuse = |cause, path: &Path| {
            Error::refused(Action::Create.because(cause), path).invalid_if(self.is_invalid(cause))
        };
        let (existing, missing) =
            root.find_existing(&landing.folder).map_err(|cause| refuse(cause, &path))?;
        if missing.len() > landing.creatable {
            return Err(refuse(Errno::NOENT.into(), &path));
        }
        source.map_or(Ok(()), |source| source.check_outside(&existing, &path))?;
        let end = |folder, name: &OsStr| {
            let mut path = path.clone();
            path.extend(landing.name);
            End { folder, name: name.to_owned(), path }
        };
        // A folder that is to become the copy is the engine's to make, as a draft.
        if let Some((&last, above)) = landing.folder.split_last()
            && landing.name.is_none()
            && last != ".."
            && !self.dry_run
        {
            if let Some((_, parents)) = missing.split_last() {
                let parent =
                    root.create(existing, parents).map_err(|cause| refuse(cause, &path))?;
                let allowed = PathAt::new(&parent, ".").allows(Access::WRITE_OK | Access::EXEC_OK);
                allowed.map_err(|errno| refuse(errno.into(), &path))?;
                return Ok(end(parent, last.as_ref()));
            }
            // An earlier attempt's draft may still lie beside the folder.
            if self.resume.is_some()
                && let Ok(parent) = root.find(above)
                && is_plain_folder(PathAt::new(&parent, last))
            {
                return Ok(end(parent, last.as_ref()));
            }
        }
        let folder = root.create(existing, missing).map_err(|cause| refuse(cause, &path))?;
        Ok(end(folder, landing.name.unwrap_or(OsStr::new("."))))
    }

    /// A bad path makes the request invalid only if it asked for its paths to be prepared.
    /// Leaving a root is never allowed.
    fn is_invalid(&self, cause: Cause) -> bool {
        self.create_destination || cause == Cause::Outside
    }
}

/// Whether this is a folder, and neither a link nor a mount point.
fn is_plain_folder(at: PathAt) -> bool {
    let both = at.status().ok().zip(Status::of(at.folder).ok());
    both.is_some_and(|(it, above)| it.is_folder() && it.identity.device == above.identity.device)
}
