//! Giving a user back the right to read their own files, before sealing ends all changes of mode.
//!
//! This runs as root in a tree that a job has shaped. So each entry is reached by its name in an
//! open folder, and is judged and changed through one descriptor. No link is followed, and no other
//! file system is entered. Only one folder is open at a time, since the depth is the job's choice.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat, chmod, fstat, open, openat, statat};

/// Opens the entry itself, whatever its mode and even if it is a link or a pipe.
const HANDLE: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
const LISTING: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// Adds `u+r` to the files and `u+rx` to the folders that `user` owns, from `root` down. A failure
/// is only logged, since the storage has to be kept in any case.
pub fn make_readable(root: &Path, user: u32) {
    if let Err(error) = walk(root, user) {
        tracing::warn!("files in {} may stay unreadable to their owner: {error}", root.display());
    }
}

struct Walk {
    user: u32,
    top: Stat,
    /// The first, of those that the walk went on after.
    failure: Option<io::Error>,
}

/// A folder on the way down to the open one.
struct Level {
    stat: Stat,
    unvisited: Vec<CString>,
}

fn walk(root: &Path, user: u32) -> io::Result<()> {
    let mut folder = open(root, HANDLE, Mode::empty())?;
    let mut walk = Walk { user, top: fstat(&folder)?, failure: None };
    let mut levels = Vec::from_iter(walk.visit(&folder)?);
    while let Some(level) = levels.last_mut() {
        if let Some(name) = level.unvisited.pop() {
            let entered = walk.enter(&folder, &name);
            if let Some((inner, level)) = walk.tolerate(entered).flatten() {
                folder = inner;
                levels.push(level);
            }
            continue;
        }
        levels.pop();
        if let Some(Level { stat, .. }) = levels.last() {
            folder = openat(&folder, c"..", HANDLE, Mode::empty())?;
            let found = fstat(&folder)?;
            if (found.st_dev, found.st_ino) != (stat.st_dev, stat.st_ino) {
                return Err(io::Error::other("a folder was moved meanwhile"));
            }
        }
    }
    walk.failure.map_or(Ok(()), Err)
}

impl Walk {
    fn enter(&mut self, folder: &OwnedFd, name: &CStr) -> io::Result<Option<(OwnedFd, Level)>> {
        let inner = openat(folder, name, HANDLE, Mode::empty())?;
        Ok(self.visit(&inner)?.map(|level| (inner, level)))
    }

    /// Mends `folder` and its files. Gives nothing if it is no folder of this file system.
    fn visit(&mut self, folder: &OwnedFd) -> io::Result<Option<Level>> {
        let stat = fstat(folder)?;
        if !is_folder(&stat) || stat.st_dev != self.top.st_dev {
            return Ok(None);
        }
        self.tolerate(self.mend(folder));
        let mut unvisited = Vec::new();
        for entry in Dir::new(openat(folder, c".", LISTING, Mode::empty())?)? {
            let entry = entry?;
            let name = entry.file_name();
            if name != c"." && name != c".." {
                self.tolerate(self.mend_or_list(folder, name, &mut unvisited));
            }
        }
        Ok(Some(Level { stat, unvisited }))
    }

    fn mend_or_list(
        &self,
        folder: &OwnedFd,
        name: &CStr,
        list: &mut Vec<CString>,
    ) -> io::Result<()> {
        let stat = statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        if is_folder(&stat) {
            list.push(name.into());
        } else if self.mended_mode(&stat).is_some() {
            self.mend(&openat(folder, name, HANDLE, Mode::empty())?)?;
        }
        Ok(())
    }

    fn mend(&self, entry: &OwnedFd) -> io::Result<()> {
        if let Some(mode) = self.mended_mode(&fstat(entry)?) {
            // `fchmod` refuses a descriptor that was opened with `O_PATH`.
            chmod(format!("/proc/self/fd/{}", entry.as_raw_fd()), mode)?;
        }
        Ok(())
    }

    /// Nothing for an entry that is to stay as it is.
    fn mended_mode(&self, stat: &Stat) -> Option<Mode> {
        let needed = match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => Mode::RUSR,
            FileType::Directory => Mode::RUSR | Mode::XUSR,
            _ => return None,
        };
        let mode = Mode::from_raw_mode(stat.st_mode);
        let is_ours = stat.st_uid == self.user && stat.st_dev == self.top.st_dev;
        (is_ours && !mode.contains(needed)).then_some(mode | needed)
    }

    /// One entry's failure is no reason to leave the others unreadable.
    fn tolerate<T>(&mut self, outcome: io::Result<T>) -> Option<T> {
        outcome.map_err(|error| self.failure = self.failure.take().or(Some(error))).ok()
    }
}

fn is_folder(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::Directory
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{PermissionsExt, symlink};

    use rustix::process::geteuid;

    use super::*;

    #[test]
    fn only_the_users_own_files_and_folders_in_the_tree_gain_the_right_to_be_read() {
        let cases = [
            ("top/a/b/file", 0o000, 0o400),
            ("top/a/b/", 0o000, 0o500),
            ("top/a/", 0o644, 0o744),
            ("top/c/file", 0o4310, 0o4710),
            ("top/c/plain", 0o640, 0o640),
            ("top/", 0o300, 0o700),
            ("outside/file", 0o200, 0o200),
            ("outside/", 0o700, 0o700),
        ];
        let place = tempfile::tempdir().unwrap();
        let at = |name: &str| place.path().join(name);
        let mode = |name| fs::metadata(at(name)).unwrap().permissions().mode() & 0o7777;
        for (name, ..) in cases.iter().filter(|(name, ..)| !name.ends_with('/')) {
            fs::create_dir_all(at(name).parent().unwrap()).unwrap();
            fs::write(at(name), "").unwrap();
        }
        symlink(at("outside"), at("top/to-folder")).unwrap();
        symlink(at("outside/file"), at("top/to-file")).unwrap();
        for (name, before, _) in cases {
            fs::set_permissions(at(name), Permissions::from_mode(before)).unwrap();
        }

        make_readable(&at("top"), geteuid().as_raw() + 1);
        assert_eq!(mode("top"), 0o300);
        walk(&at("top"), geteuid().as_raw()).unwrap();
        for (name, _, after) in cases {
            assert_eq!(mode(name), after, "{name}");
        }
        fs::set_permissions(at("top/a/b"), Permissions::from_mode(0o700)).unwrap();
    }
}
