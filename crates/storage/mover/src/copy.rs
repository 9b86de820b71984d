//! Copying between two ordinary paths.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::CWD;
use rustix::io::Errno;

use crate::ends::{End, Source};
use crate::engine::{self, Options};
use crate::error::Error;
use crate::exclusions::Exclusions;
use crate::failure::{Action, Cause};
use crate::inode::{PathAt, Status};
use crate::ledger::Ledger;
use crate::progress::Progress;
use crate::resume::is_up_to_date;
use crate::scan::{Next, scan};

/// Copies as `cp -a source destination` does, and returns once the copy is synced.
///
/// Into an existing folder the source keeps its name, and `source/.` gives only its contents.
/// Otherwise `destination` becomes the copy. A symbolic link is copied as a link.
pub fn copy(source: &Path, destination: &Path, progress: &Progress) -> Result<(), Error> {
    copy_with(source, destination, &CopyOptions::default(), progress)
}

/// How a copy departs from `cp -a`.
#[derive(Default)]
pub struct CopyOptions {
    /// The [`Exclusions`] of what to leave out.
    pub excluded: Vec<String>,
    /// Whether to leave a file alone that is newer at the destination, or has the same length and time.
    pub is_update: bool,
    /// Whether what is written is read back and compared.
    pub verifies: bool,
    /// What the last copy between the same paths made, and the record of what this one makes.
    pub ledger: Option<Arc<Ledger>>,
}

/// [`copy`] with `options`.
pub fn copy_with(
    source: &Path,
    destination: &Path,
    options: &CopyOptions,
    progress: &Progress,
) -> Result<(), Error> {
    let (found, landing) = find_ends(source, destination, options)?;
    let CopyOptions { is_update, verifies, ref ledger, .. } = *options;
    let options = Options { is_update, verifies, ledger: ledger.clone(), ..Options::default() };
    engine::run(&found, &landing, options, progress)
}

/// Counts what [`copy_with`] would copy, and returns the paths that its files and links would get.
pub fn preview(
    source: &Path,
    destination: &Path,
    options: &CopyOptions,
    progress: &Progress,
) -> Result<Vec<PathBuf>, Error> {
    let (found, landing) = find_ends(source, destination, options)?;
    found.check_destination(&landing)?;
    let paths = Mutex::new(Vec::new());
    let count = |original: &Status, path: PathBuf| {
        let copy = || PathAt::new(&CWD, &path).status();
        let ledger = options.ledger.as_ref().filter(|it| !it.is_empty() && !options.verifies);
        let is_left = |copy: Status| {
            options.is_update && is_up_to_date(original, &copy)
                || ledger.is_some_and(|it| {
                    it.has(original, &copy) && it.is_untouched(&copy, landing.at().folder)
                })
        };
        if (options.is_update || ledger.is_some()) && copy().is_ok_and(is_left) {
            return progress.left_alone();
        }
        progress.count_planned(original.length, original.kind);
        paths.lock().extend((!original.is_folder()).then_some(path));
    };
    count(&found.status, landing.path.clone());
    if found.status.is_folder() {
        let scanned = scan(&found.view, found.end.at(), None, |visit| {
            count(&visit.seen.status, landing.path.join(visit.path()));
            if progress.is_stopped() { Next::Stop(Error::stopped()) } else { Next::Enter }
        });
        let unread = scanned.fault.map(|(fault, at)| Error::refused(fault, &source.join(at)));
        scanned.found.or(unread).map_or(Ok(()), Err)?;
    }
    let mut paths = paths.into_inner();
    paths.sort();
    Ok(paths)
}

fn find_ends(
    source: &Path,
    destination: &Path,
    options: &CopyOptions,
) -> Result<(Source, End), Error> {
    let found = find_source(source).map_err(|errno| Error::no_source(errno.into(), source))?;
    let mut found = Source::at(found)?;
    found.view.excluded = Exclusions::parse(&options.excluded)?;
    let landing = find_landing(&found, destination).map_err(|cause| {
        Error::refused(Action::Create.because(cause), destination).invalid_if(false)
    })?;
    Ok((found, landing))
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
