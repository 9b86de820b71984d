//! Following a path without leaving a root.
//!
//! Each step starts from an open folder. Where a step goes through `..` or a symbolic link, the
//! folder that it reached is held first and checked second, so no swap can come in between.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, mkdirat};
use rustix::io::{Errno, fcntl_dupfd_cloexec};

use crate::durability::sync_names;
use crate::failure::Cause;
use crate::inode::{Identity, Spot, Status, is_within};

pub struct Root {
    folder: OwnedFd,
    pub identity: Identity,
}

impl Root {
    pub fn open(path: &Path) -> Result<Self, Errno> {
        let folder = Spot::new(&CWD, path).follow_to_folder()?;
        Ok(Self { identity: Status::of(&folder)?.identity, folder })
    }

    /// The folder that `names` lead to.
    pub fn find(&self, names: &[&str]) -> Result<OwnedFd, Cause> {
        match self.find_existing(names)? {
            (folder, []) => Ok(folder),
            _ => Err(Errno::NOENT.into()),
        }
    }

    /// The last folder on the way that exists, and the names that are left.
    pub fn find_existing<'n>(
        &self,
        names: &'n [&'n str],
    ) -> Result<(OwnedFd, &'n [&'n str]), Cause> {
        let mut folder = fcntl_dupfd_cloexec(&self.folder, 0)?;
        for (index, name) in names.iter().enumerate() {
            match self.step(Spot::new(&folder, name)) {
                Err(Cause::System(Errno::NOENT)) => return Ok((folder, &names[index..])),
                reached => folder = reached?,
            }
        }
        Ok((folder, &[]))
    }

    /// Makes each of `names` inside the one before. Others may be making the same ones.
    ///
    /// `keep_private` is for a last folder that will be given its real mode once it is full.
    pub fn create(
        &self,
        mut folder: OwnedFd,
        names: &[&str],
        keep_private: bool,
    ) -> Result<OwnedFd, Cause> {
        // There is no telling where `..` leads until folders have been made for nothing.
        if names.contains(&"..") {
            return Err(Errno::NOENT.into());
        }
        for (index, name) in names.iter().enumerate() {
            let is_private = keep_private && index + 1 == names.len();
            match mkdirat(&folder, *name, Mode::from(if is_private { 0o700 } else { 0o777 })) {
                Ok(()) | Err(Errno::EXIST) => sync_names(&folder)?,
                Err(errno) => return Err(errno.into()),
            }
            folder = self.step(Spot::new(&folder, name))?;
        }
        Ok(folder)
    }

    fn step(&self, to: Spot<'_>) -> Result<OwnedFd, Cause> {
        let is_link = || to.status().is_ok_and(|status| status.kind == FileType::Symlink);
        let reached = match to.hold_folder() {
            Ok(child) if to.name != OsStr::new("..") => return Ok(child),
            Err(Errno::NOTDIR) if is_link() => match to.follow_to_folder() {
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Err(Cause::BrokenLink),
                followed => followed?,
            },
            parent => parent?,
        };
        if is_within(&reached, self.identity)? { Ok(reached) } else { Err(Cause::Outside) }
    }
}
