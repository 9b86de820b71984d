//! The two ends of a copy, and the pairs of them that are refused before it begins.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use crate::error::Error;
use crate::failure::{Action, Cause};
use crate::file_system::FileSystem;
use crate::inode::{PathAt, Status, is_within};
use crate::view::View;

/// One end of a copy.
pub struct End {
    pub folder: OwnedFd,
    /// A name in `folder`, or `.` for the folder itself.
    pub name: OsString,
    /// What messages call it.
    pub path: PathBuf,
}

impl End {
    pub fn at(&self) -> PathAt<'_> {
        PathAt::new(&self.folder, &self.name)
    }
}

pub struct Source {
    pub end: End,
    pub status: Status,
    pub view: View,
}

impl Source {
    pub fn at(end: End) -> Result<Self, Error> {
        match end.at().status() {
            Ok(status) => Ok(Self { end, status, view: View::default() }),
            Err(errno) => Err(Error::no_source(errno.into(), &end.path)),
        }
    }

    /// The source may be a mount point, and so differ from the folder that it is in.
    pub fn file_system(&self) -> FileSystem {
        let own = self.end.at().hold_folder();
        FileSystem::of(own.as_ref().unwrap_or(&self.end.folder))
    }

    /// Refuses a destination, known as `path`, that would lie in `folder` and so in this source.
    pub fn check_outside(&self, folder: &OwnedFd, path: &Path) -> Result<(), Error> {
        // Ancestors that cannot be searched hide the answer here, but not from the walk.
        if self.status.is_folder()
            && self.view.pattern.is_none()
            && is_within(folder, self.status.identity) == Ok(true)
        {
            return Err(Error::refused(Action::Create.because(Cause::IntoItself), path));
        }
        Ok(())
    }

    pub fn check_destination(&self, destination: &End) -> Result<(), Error> {
        self.check_outside(&destination.folder, &destination.path)?;
        let is_source = |status: Status| status.identity == self.status.identity;
        let (named, reached) = (destination.at().status(), destination.at().target_status());
        // A name such as /dev/stdout is a link, but nobody means it to be replaced.
        let is_stream = reached.as_ref().is_ok_and(Status::is_special);
        let refuse = |cause| Error::refused(Action::Create.because(cause), &destination.path);
        if named.is_ok_and(is_source) || reached.is_ok_and(is_source) {
            Err(refuse(Cause::SameFile))
        } else if is_stream && self.status.kind == FileType::RegularFile {
            Err(refuse(Cause::SpecialInTheWay).invalid_if(false))
        } else {
            Ok(())
        }
    }
}
