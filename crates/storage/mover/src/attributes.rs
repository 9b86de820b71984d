//! Carrying owner, extended attributes, mode and times over to a copy.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use rustix::fs::{self, AtFlags, CWD, FileType, Gid, Mode, Timestamps, Uid, XattrFlags};
use rustix::io::{Errno, Result as SystemResult};
use rustix::process::geteuid;

use crate::failure::{Action, Cause, During, Fault};
use crate::file_system::FileSystem;
use crate::inheritance::{ACCESS_ACL, DEFAULT_ACL, Inheritance, merge_acls};
use crate::inode::{Status, path_to};

/// Linux's limit on one value, and on a file's list of names.
const XATTR_BYTES: usize = 64 << 10;

/// What Lustre keeps under `trusted.`. They describe where the original lies, not the data.
const LUSTRE_TRUSTED: [&[u8]; 10] =
    [b"dmv", b"fid", b"hsm", b"link", b"lma", b"lmv", b"lov", b"projid", b"som", b"version"];

/// On Lustre, the job that made a file. The server writes it, not the user.
const LUSTRE_JOB: &[u8] = b"user.job";

/// How a copy's attributes depart from its original's.
#[derive(Clone, Copy)]
pub struct AttributeRules {
    /// Whether it is a failure that the copy has no place for users' extended attributes.
    pub needs_xattrs: bool,
    pub inherited: Option<Inheritance>,
    pub acls: Acls,
}

/// What becomes of the original's access control lists.
#[derive(Clone, Copy, PartialEq)]
pub enum Acls {
    Copied,
    /// The copy keeps what it has inherited, with the original's entries added.
    Merged,
    /// The copy keeps its own.
    Left,
}

/// A file whose attributes can be read and set, and which no rename can swap for another.
pub struct Handle<'a> {
    file: BorrowedFd<'a>,
    /// Set for links and special files, which can be held but not opened.
    held_at: Option<PathBuf>,
}

impl<'a> Handle<'a> {
    pub fn open(file: &'a impl AsFd) -> Self {
        Self { file: file.as_fd(), held_at: None }
    }

    /// A handle on an `O_PATH` descriptor.
    pub fn held(file: &'a impl AsFd) -> Self {
        Self { file: file.as_fd(), held_at: Some(path_to(file)) }
    }

    pub fn set_mode(&self, mode: Mode) -> SystemResult<()> {
        match &self.held_at {
            None => fs::fchmod(self.file, mode),
            Some(path) => fs::chmod(path, mode),
        }
    }

    fn set_times(&self, times: &Timestamps) -> SystemResult<()> {
        match &self.held_at {
            None => fs::futimens(self.file, times),
            Some(path) => fs::utimensat(CWD, path, times, AtFlags::empty()),
        }
    }

    /// Returns whether the change of owner was permitted.
    fn try_set_owner(&self, owner: Option<Uid>, group: Gid) -> SystemResult<bool> {
        match fs::chownat(self.file, "", owner, Some(group), AtFlags::EMPTY_PATH) {
            Ok(()) => Ok(true),
            // EINVAL is how a user namespace or an NFS server refuses an id that it cannot map.
            Err(Errno::PERM | Errno::ACCESS | Errno::INVAL | Errno::NOTSUP) => Ok(false),
            Err(errno) => Err(errno),
        }
    }

    fn list_xattrs(&self, names: &mut [u8]) -> SystemResult<usize> {
        match &self.held_at {
            None => fs::flistxattr(self.file, names),
            Some(path) => fs::listxattr(path, names),
        }
    }

    fn get_xattr(&self, name: &[u8], value: &mut [u8]) -> SystemResult<usize> {
        match &self.held_at {
            None => fs::fgetxattr(self.file, name, value),
            Some(path) => fs::getxattr(path, name, value),
        }
    }

    fn set_xattr(&self, name: &[u8], value: &[u8]) -> SystemResult<()> {
        match &self.held_at {
            None => fs::fsetxattr(self.file, name, value, XattrFlags::empty()),
            Some(path) => fs::setxattr(path, name, value, XattrFlags::empty()),
        }
    }
}

/// Takes `copy` from its `current` status to the `wanted` one of `original`. One failure does not
/// stop the rest, except for the times: they mark a file as finished.
pub fn copy_attributes(
    original: &Handle,
    wanted: &Status,
    copy: &Handle,
    current: &Status,
    rules: AttributeRules,
) -> Result<(), Fault> {
    let inherited = rules.inherited.map(|inherited| inherited.wanted(wanted, current));
    let wanted = inherited.as_ref().unwrap_or(wanted);
    // The order matters: a new owner clears capabilities and set-id bits, and the final mode may
    // forbid writing extended attributes.
    let owned = keep_owner(wanted, copy, current);
    let extended = keep_xattrs(original, copy, current, rules);
    let may_set_id = owned == Ok(true) || inherited.as_ref().is_some_and(Status::is_folder);
    let mode = if may_set_id { wanted.mode } else { wanted.mode - Mode::SUID - Mode::SGID };
    // An access control list may have changed the mode.
    let has_mode = wanted.kind == FileType::Symlink || mode == current.mode && extended == Ok(0);
    let moded = if has_mode { Ok(()) } else { copy.set_mode(mode) };
    owned.and(moded).during(Action::SetAttributes).and(extended)?;
    copy.set_times(&wanted.times).during(Action::SetAttributes)
}

/// Returns whether the copy now has both the owner and the group of its original.
fn keep_owner(wanted: &Status, copy: &Handle, current: &Status) -> SystemResult<bool> {
    if (current.owner, current.group) == (wanted.owner, wanted.group)
        || copy.try_set_owner(Some(wanted.owner), wanted.group)?
    {
        return Ok(true);
    }
    if current.owner != wanted.owner && current.group != wanted.group {
        copy.try_set_owner(None, wanted.group)?;
    }
    Ok(false)
}

/// Copies the extended attributes, and returns how many there were.
fn keep_xattrs(
    original: &Handle,
    copy: &Handle,
    current: &Status,
    rules: AttributeRules,
) -> Result<usize, Fault> {
    // Most files have none, which the smallest buffer is enough to learn.
    if matches!(original.list_xattrs(&mut [0]), Ok(0) | Err(Errno::NOTSUP)) {
        return Ok(0);
    }
    let mut buffer = vec![0; 2 * XATTR_BYTES];
    let (list, value) = buffer.split_at_mut(XATTR_BYTES);
    let listed = original.list_xattrs(list).during(Action::Read)?;
    let mut names: Vec<_> =
        list[..listed].split(|&byte| byte == 0).filter(|n| is_copied(n)).collect();
    names.retain(|&name| name != LUSTRE_JOB || !FileSystem::of(original.file).is_lustre());
    match rules.acls {
        Acls::Copied => {}
        Acls::Merged => names.retain(|&name| name != DEFAULT_ACL),
        Acls::Left => names.retain(|name| !name.starts_with(b"system.")),
    }
    // A default access control list can make a file read-only from birth.
    if !names.is_empty() && !current.mode.contains(Mode::WUSR) {
        copy.set_mode(current.mode | Mode::WUSR).during(Action::SetAttributes)?;
    }
    // An access control list sets the mode too, which may forbid writing the others.
    names.sort_by_key(|name| name.starts_with(b"system."));

    let mut outcome = Ok(());
    for &name in &names {
        let kept = match original.get_xattr(name, value) {
            Ok(length) if name == ACCESS_ACL && rules.acls == Acls::Merged => {
                add_to_acl(copy, &value[..length]).during(Action::SetAttributes)
            }
            Ok(length) => copy.set_xattr(name, &value[..length]).during(Action::SetAttributes),
            Err(errno) => Err(Action::Read.because(errno)),
        };
        outcome =
            outcome.and(kept.or_else(|fault| ignore_if_harmless(name, fault, rules.needs_xattrs)));
    }
    outcome.map(|()| names.len())
}

fn add_to_acl(copy: &Handle, own: &[u8]) -> SystemResult<()> {
    let mut inherited = vec![0; XATTR_BYTES];
    match copy.get_xattr(ACCESS_ACL, &mut inherited) {
        Ok(length) => copy.set_xattr(ACCESS_ACL, &merge_acls(&inherited[..length], own)),
        Err(Errno::NODATA) => copy.set_xattr(ACCESS_ACL, own),
        Err(errno) => Err(errno),
    }
}

fn is_copied(name: &[u8]) -> bool {
    let is_lustres = |rest: &[u8]| LUSTRE_TRUSTED.contains(&rest) || rest.starts_with(b"lfsck_");
    !name.is_empty()
        && !name.starts_with(b"lustre.")
        && !name.strip_prefix(b"trusted.").is_some_and(is_lustres)
}

/// Lets go of an attribute that has gone, that means something only to the source's kind of file
/// system, or that, like an owner, only a privileged process may set.
fn ignore_if_harmless(name: &[u8], fault: Fault, are_needed: bool) -> Result<(), Fault> {
    let privileged = name.starts_with(b"security.") || name.starts_with(b"trusted.");
    let is_users = name.starts_with(b"user.") || name.starts_with(b"system.posix_acl_");
    match fault.cause {
        Cause::System(Errno::NOTSUP)
            if are_needed && is_users && fault.action == Action::SetAttributes =>
        {
            Err(fault.action.because(Cause::NoPlaceForAttributes))
        }
        Cause::System(Errno::NODATA | Errno::NOTSUP) => Ok(()),
        Cause::System(Errno::PERM | Errno::ACCESS | Errno::INVAL) if privileged => Ok(()),
        _ => Err(fault),
    }
}

/// Opens up the user's own read-only folder, such as an earlier copy, until it is finished.
pub fn make_writable(held: &OwnedFd, copy: &Status) -> Result<(), Errno> {
    if copy.mode.contains(Mode::RWXU) || copy.owner != geteuid() {
        return Ok(());
    }
    Handle::held(held).set_mode(copy.mode | Mode::RWXU)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lustres_own_attributes_stay_behind() {
        let cases = [
            ("user.lustre.note", true),
            ("system.posix_acl_access", true),
            ("trusted.linked", true),
            ("trusted.link", false),
            ("trusted.lfsck_namespace", false),
            ("lustre.lov", false),
        ];
        for (name, expected) in cases {
            assert_eq!(is_copied(name.as_bytes()), expected, "{name}");
        }
    }
}
