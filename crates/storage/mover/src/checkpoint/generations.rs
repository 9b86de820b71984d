//! What a checkpoint's folder holds.
//!
//! ```text
//! latest -> generation-7
//! generation-7/checkpoint.json
//! generation-7/rank-0              a copy of that rank's state, which is a folder or a file
//! generation-8.interrupted/        the same, of a state that may be half-written
//! .saving-<job>-<round>/           a draft
//! ```

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufReader, Read};
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use rustix::fs::OFlags;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::ends::End;
use crate::error::Error;
use crate::exclusions::Exclusions;
use crate::failure::{Action, Cause, shorten};
use crate::inode::PathAt;
use crate::listing::{Listing, Streams};
use crate::staging::Confined;

pub const MANIFEST: &str = "checkpoint.json";
pub const DRAFT: &str = ".saving-";
const GENERATION: &str = "generation-";
const INTERRUPTED: &str = ".interrupted";
/// What is warren's in a folder that has no whole generation yet.
pub const OWN_NAMES: [&str; 2] = ["/.saving-*", "/generation-*.interrupted"];
const LARGEST_MANIFEST: u64 = 1 << 16;

/// What makes a folder one of warren's generations.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub version: u32,
    pub job: String,
    pub round: u32,
    pub ranks: u32,
}

impl Manifest {
    pub const VERSION: u32 = 1;
}

pub struct Generation {
    pub name: String,
    pub number: u32,
    pub is_whole: bool,
    pub manifest: Manifest,
}

/// A checkpoint's folder.
pub struct Series {
    pub folder: OwnedFd,
    pub path: PathBuf,
}

pub fn rank_name(rank: u32) -> String {
    format!("rank-{rank}")
}

pub fn generation_name(number: u32, is_whole: bool) -> String {
    format!("{GENERATION}{number}{}", if is_whole { "" } else { INTERRUPTED })
}

/// The number in a generation's name, and whether it is whole.
pub fn parse_name(name: &str) -> Option<(u32, bool)> {
    let rest = name.strip_prefix(GENERATION)?;
    let number = rest.strip_suffix(INTERRUPTED).unwrap_or(rest);
    Some((number.parse().ok()?, number == rest))
}

impl Series {
    /// Nothing if the folder does not exist.
    pub fn open(place: &Confined) -> Result<Option<Self>, Error> {
        let (root, names) = (place.open_root(Action::Read)?, place.names());
        let path = place.beneath(&names);
        match root.find(&names) {
            Ok(folder) => Ok(Some(Self { folder, path })),
            Err(cause) if cause.is_absence() => Ok(None),
            Err(cause) => Err(Error::refused(Action::Read.because(cause), &path)),
        }
    }

    pub fn create(place: &Confined) -> Result<Self, Error> {
        let (root, names) = (place.open_root(Action::Write)?, place.names());
        let path = place.beneath(&names);
        match root.find_existing(&names).and_then(|(found, missing)| root.create(found, missing)) {
            Ok(folder) => Ok(Self { folder, path }),
            Err(cause) => Err(Error::failed(Action::Create.because(cause), &path)),
        }
    }

    pub fn at<'a>(&'a self, name: &'a str) -> PathAt<'a> {
        PathAt::new(&self.folder, name)
    }

    /// Gives `outcome`, with the path of `name` in its error.
    pub fn check<T>(
        &self,
        outcome: Result<T, impl Into<Cause>>,
        action: Action,
        name: &str,
    ) -> Result<T, Error> {
        outcome.map_err(|cause| Error::failed(action.because(cause), &self.path.join(name)))
    }

    /// A folder that cannot be listed is an error, or a job would silently start from nothing.
    pub fn names(&self) -> Result<Vec<String>, Error> {
        let (streams, mut names) = (Streams::default(), Vec::new());
        let opened = self.check(self.at(".").open_folder(), Action::Read, "")?;
        let mut listing = self.check(Listing::new(&opened, &streams), Action::Read, "")?;
        while !listing.is_finished() {
            let next = self.check(listing.next(256), Action::Read, "")?;
            names.extend(next.iter().map(|it| it.name.to_string_lossy().into_owned()));
        }
        Ok(names)
    }

    pub fn has_other_files(&self) -> Result<bool, Error> {
        let own = Exclusions::parse(&OWN_NAMES.map(String::from))?;
        Ok(self.names()?.iter().any(|name| !own.hide(name.as_ref(), true)))
    }

    /// The oldest first. A folder that has no manifest is the user's own, whatever its name.
    pub fn generations(&self) -> Result<Vec<Generation>, Error> {
        let mut all = Vec::new();
        for name in self.names()? {
            let Some((number, is_whole)) = parse_name(&name) else { continue };
            let manifest = self.manifest_of(&name)?;
            all.extend(manifest.map(|manifest| Generation { name, number, is_whole, manifest }));
        }
        all.sort_by_key(|generation| generation.number);
        Ok(all)
    }

    fn manifest_of(&self, name: &str) -> Result<Option<Manifest>, Error> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK;
        let opened =
            self.at(name).hold_folder().and_then(|it| PathAt::new(&it, MANIFEST).open(flags));
        if matches!(opened, Err(Errno::NOENT | Errno::NOTDIR)) {
            return Ok(None);
        }
        let file = File::from(self.check(opened, Action::Read, name)?);
        let path = shorten(&self.path.join(name).join(MANIFEST));
        match serde_json::from_reader::<_, Manifest>(BufReader::new(file.take(LARGEST_MANIFEST))) {
            Ok(manifest) if manifest.version <= Manifest::VERSION => Ok(Some(manifest)),
            Ok(_) => Err(Error::in_checkpoint(format_args!("a newer warren has written {path}"))),
            Err(error) => Err(Error::in_checkpoint(format_args!("cannot read {path}: {error}"))),
        }
    }

    /// Where the state of `rank` is in `generation`, if it had any.
    pub fn state_in(&self, generation: &Generation, rank: u32) -> Result<Option<End>, Error> {
        let folder =
            self.check(self.at(&generation.name).hold_folder(), Action::Read, &generation.name)?;
        let name = rank_name(rank);
        let path = self.path.join(&generation.name).join(&name);
        match PathAt::new(&folder, &name).status() {
            Ok(_) => Ok(Some(End { folder, name: OsStr::new(&name).into(), path })),
            Err(Errno::NOENT) => Ok(None),
            Err(errno) => Err(Error::failed(Action::Read.because(errno), &path)),
        }
    }
}
