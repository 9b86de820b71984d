//! Following a path without leaving a root.
//!
//! Each step starts from an open folder. Where a step goes through `..` or a symbolic link, the
//! folder that it reached is held first and checked second, so no swap can come in between.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, Uid, mkdirat};
use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::process::geteuid;

use crate::attributes::make_writable;
use crate::durability::sync_names;
use crate::failure::Cause;
use crate::inode::{Identity, PathAt, Status, is_within};

/// The kernel's own limit on the links in one path.
const MOST_LINKS: usize = 40;

pub struct Root {
    folder: OwnedFd,
    pub identity: Identity,
    /// For a job's storage: the path by which the job's absolute links name it.
    alias: Option<PathBuf>,
    /// The paths by which the job knew its other storage.
    others: Vec<PathBuf>,
}

/// What a symbolic link leads to, which may lie outside the root.
pub struct Target {
    pub folder: OwnedFd,
    /// A name in `folder`, or `.` if the target is that folder.
    pub name: OsString,
    pub status: Status,
    /// How many links were followed.
    pub links: usize,
    /// The owners of those links that lie where others can write.
    makers: Vec<Uid>,
}

impl Target {
    pub fn at(&self) -> PathAt<'_> {
        PathAt::new(&self.folder, &self.name)
    }

    /// False if another user may have planted a link, to have  this one copy a private file.
    pub fn is_trusted(&self) -> bool {
        self.makers.iter().all(|&maker| maker == geteuid() || maker == self.status.owner)
    }
}

impl Root {
    pub fn open(path: &Path) -> Result<Self, Errno> {
        let folder = PathAt::new(&CWD, path).follow_to_folder()?;
        let identity = Status::of(&folder)?.identity;
        Ok(Self { identity, folder, alias: None, others: Vec::new() })
    }

    pub fn known_to_job_as(self, alias: Option<PathBuf>, others: Vec<PathBuf>) -> Self {
        Self { alias, others, ..self }
    }

    /// Whether this is storage that goes with its job, so that absolute links into it will break.
    pub fn is_temporary(&self) -> bool {
        self.alias.is_some()
    }

    pub fn holds(&self, target: &Target) -> bool {
        is_within(&target.folder, self.identity) == Ok(true)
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
            match self.step(PathAt::new(&folder, name)) {
                Err(Cause::System(Errno::NOENT)) => return Ok((folder, &names[index..])),
                reached => folder = reached?,
            }
        }
        Ok((folder, &[]))
    }

    /// Makes each of `names` inside the one before. Others may be making the same ones.
    pub fn create(&self, mut folder: OwnedFd, names: &[&str]) -> Result<OwnedFd, Cause> {
        // There is no telling where `..` leads until folders have been made for nothing.
        if names.contains(&"..") {
            return Err(Errno::NOENT.into());
        }
        for name in names {
            match mkdirat(&folder, *name, Mode::from(0o777)) {
                Ok(()) | Err(Errno::EXIST) => sync_names(&folder)?,
                Err(errno) => return Err(errno.into()),
            }
            folder = self.step(PathAt::new(&folder, name))?;
            // Like `mkdir -p`, this overrules a default ACL that would leave the folder read-only.
            make_writable(&folder, &Status::of(&folder)?)?;
        }
        Ok(folder)
    }

    /// The folder at `to`, which may be a link.
    pub fn step(&self, to: PathAt) -> Result<OwnedFd, Cause> {
        let reached = match to.hold_folder() {
            Ok(child) if to.name != OsStr::new("..") => return Ok(child),
            Err(Errno::NOTDIR) if to.status().is_ok_and(|status| status.is_link()) => {
                // The kernel has its own guard for links in sticky folders, but knows of no alias.
                let followed = match self.is_temporary() {
                    true => self.trace(to).and_then(|target| Ok(target.at().hold_folder()?)),
                    false => to.follow_to_folder().map_err(Cause::from),
                };
                match followed {
                    Err(cause) if cause.is_broken_link() => return Err(Cause::BrokenLink),
                    followed => followed?,
                }
            }
            parent => parent?,
        };
        if is_within(&reached, self.identity)? { Ok(reached) } else { Err(Cause::Outside) }
    }

    /// Follows `link` to its end.
    pub fn trace(&self, link: PathAt) -> Result<Target, Cause> {
        self.follow(link, true)
    }

    /// Follows `link` to what it names, even if that is another link.
    pub fn trace_once(&self, link: PathAt) -> Result<Target, Cause> {
        self.follow(link, false)
    }

    fn follow(&self, link: PathAt, to_the_end: bool) -> Result<Target, Cause> {
        let mut folder = fcntl_dupfd_cloexec(link.folder, 0)?;
        let (mut ahead, mut links, mut makers) = (vec![link.name.to_owned()], 0, Vec::new());
        while let Some(name) = ahead.pop() {
            if self.leads_to_other_storage(&folder, &name, &ahead)? {
                return Err(Cause::OtherStorage);
            }
            let held = PathAt::new(&folder, &name).open(OFlags::PATH)?;
            let status = Status::of(&held)?;
            if status.is_folder() {
                folder = held;
            } else if status.is_link() && (to_the_end || links == 0 || !ahead.is_empty()) {
                links += 1;
                if links > MOST_LINKS {
                    return Err(Errno::LOOP.into());
                }
                makers.extend(is_shared(&Status::of(&folder)?).then_some(status.owner));
                let text = PathAt::new(&held, "").read_link()?;
                let inside = self.alias.as_ref().and_then(|alias| text.strip_prefix(alias).ok());
                if inside.is_some() {
                    folder = fcntl_dupfd_cloexec(&self.folder, 0)?;
                }
                ahead.extend(inside.unwrap_or(&text).iter().rev().map(OsStr::to_owned));
            } else if ahead.is_empty() {
                return Ok(Target { folder, name, status, links, makers });
            } else {
                return Err(Errno::NOTDIR.into());
            }
        }
        Ok(Target { status: Status::of(&folder)?, folder, name: ".".into(), links, makers })
    }

    /// Whether the step `name` from `folder`, with the names still `ahead` in reverse, enters the
    /// job's other storage. It goes by the paths that the job saw, which differ from this node's.
    fn leads_to_other_storage(
        &self,
        folder: &OwnedFd,
        name: &OsStr,
        ahead: &[OsString],
    ) -> Result<bool, Errno> {
        let Some(alias) = self.alias.as_ref().filter(|_| !self.others.is_empty()) else {
            return Ok(false);
        };
        let start = match name.as_encoded_bytes() {
            b"/" => Some(Path::new("/")),
            b".." if Status::of(folder)?.identity == self.identity => alias.parent(),
            _ => None,
        };
        let path = start.map(|start| start.join(PathBuf::from_iter(ahead.iter().rev())));
        Ok(path.is_some_and(|path| {
            !path.starts_with(alias) && self.others.iter().any(|other| path.starts_with(other))
        }))
    }
}

/// Whether anybody but the user and root can write in `folder`. The group's bits are also the most
/// that an access control list grants.
fn is_shared(folder: &Status) -> bool {
    folder.mode.intersects(Mode::WGRP | Mode::WOTH)
        || folder.owner != geteuid() && !folder.owner.is_root()
}
