//! What a copy may take the place of. It always replaces the name, and never writes into what that
//! names, which leaves the targets of symbolic and hard links alone and works on read-only files.

use rustix::fs::FileType;
use rustix::io::Errno;

use crate::failure::Cause;
use crate::inode::{PathAt, Status};

/// What is at `destination`, unless the copy of `original`, which is at `source`, must not go there.
/// Folders merge.
pub fn displaced(
    (source, destination): (PathAt, PathAt),
    original: &Status,
) -> Result<Option<Status>, Cause> {
    let existing = match destination.status() {
        Err(Errno::NOENT) => return Ok(None),
        existing => existing?,
    };
    // Putting a link in the place of its own target would destroy the only copy of the data.
    let is_target = || {
        original.is_link()
            && source.target_status().is_ok_and(|to| to.identity == existing.identity)
    };
    match existing.kind {
        _ if existing.identity == original.identity => Err(Cause::SameFile),
        FileType::Symlink => Ok(()),
        FileType::Directory if original.is_folder() => Ok(()),
        FileType::Directory => Err(Cause::FolderInTheWay),
        _ if original.is_folder() => Err(Cause::FileInTheWay),
        _ if is_target() => Err(Cause::SameFile),
        FileType::RegularFile => Ok(()),
        kind if kind == original.kind => Ok(()),
        _ => Err(Cause::SpecialInTheWay),
    }
    .map(|()| Some(existing))
}
