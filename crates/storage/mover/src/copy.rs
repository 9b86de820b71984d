//! Copying between two ordinary paths.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::CWD;
use rustix::io::Errno;

use crate::ends::{End, Source};
use crate::engine::{self, Options};
use crate::error::Error;
use crate::failure::{Action, Cause};
use crate::inode::PathAt;
use crate::progress::Progress;

/// Copies as `cp -a source destination` does, and returns once the copy is synced.
///
/// Into an existing folder the source keeps its name, and `source/.` gives only its contents.
/// Otherwise `destination` becomes the copy. A symbolic link is copied as a link.
pub fn copy(source: &Path, destination: &Path, progress: &Progress) -> Result<(), Error> {
    let found = find_source(source).map_err(|errno| Error::no_source(errno.into(), source))?;
    let found = Source::at(found)?;
    let landing = find_landing(&found, destination).map_err(|cause| {
        Error::refused(Action::Create.because(cause), destination).invalid_if(false)
    })?;
    engine::run(&found, &landing, Options::default(), progress)
}

fn find_source(path: &Path) -> Result<End, Errno> {
    match own_name(path) {
        Some(name) if !ends_in_slash(path) => in_parent(path, name),
        _ => whole_folder(path),
    }
}

fn find_landing(source: &Source, path: &Path) -> Result<End, Cause> {
    let is_folder = source.status.is_folder();
    match (whole_folder(path), own_name(path)) {
        (Ok(into), _) => Ok(match own_name(&source.end.path) {
            Some(name) => End { name: name.to_owned(), path: path.join(name), ..into },
            None => into,
        }),
        (Err(Errno::NOTDIR), _) if is_folder => Err(Cause::FileInTheWay),
        (Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP), Some(name))
            if is_folder || !ends_in_slash(path) =>
        {
            Ok(in_parent(path, name)?)
        }
        (Err(errno), _) => Err(errno.into()),
    }
}

fn whole_folder(path: &Path) -> Result<End, Errno> {
    let folder = PathAt::new(&CWD, path).follow_to_folder()?;
    Ok(End { folder, name: ".".into(), path: path.to_owned() })
}

fn in_parent(path: &Path, name: &OsStr) -> Result<End, Errno> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    let folder = PathAt::new(&CWD, parent.unwrap_or(Path::new("."))).follow_to_folder()?;
    Ok(End { folder, name: name.to_owned(), path: path.to_owned() })
}

/// The last name, unless it is `.` or `..`. [`Path::file_name`] would look past a final `.`.
fn own_name(path: &Path) -> Option<&OsStr> {
    let mut names = path.as_os_str().as_bytes().rsplit(|&byte| byte == b'/');
    let last = names.find(|name| !name.is_empty())?;
    (!matches!(last, b"." | b"..")).then(|| OsStr::from_bytes(last))
}

fn ends_in_slash(path: &Path) -> bool {
    path.as_os_str().as_bytes().ends_with(b"/")
}
