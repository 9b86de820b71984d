//! Giving a user back the right to read their own files.
//!
//! This runs as root in a tree that a job has shaped. So each entry is checked and changed through
//! one descriptor, no link is followed, and no other file system is entered.

use std::io;
use std::path::Path;
use std::sync::OnceLock;

use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::attributes::Handle;
use crate::inode::{PathAt, Status};
use crate::scan::{Next, scan_among};
use crate::view::View;

/// An agent may seal this many volumes at once, and they share its file descriptors.
const SCANS_AT_ONCE: usize = 8;

/// Adds `u+r` to the files and `u+rx` to the folders that `user` owns, from `root` down. It goes on
/// after a failure, and returns the first.
pub fn make_readable(root: &Path, user: u32) -> io::Result<()> {
    let top = PathAt::new(&CWD, root).hold_folder()?;
    let (status, failure) = (Status::of(&top)?, OnceLock::<Errno>::new());
    let is_inside = |entry: &Status| entry.identity.device == status.identity.device;
    let new_mode = |entry: &Status| {
        let needed = match entry.kind {
            FileType::RegularFile => Mode::RUSR,
            FileType::Directory => Mode::RUSR | Mode::XUSR,
            _ => return None,
        };
        let is_users = entry.owner.as_raw() == user && is_inside(entry);
        (is_users && !entry.mode.contains(needed)).then_some(entry.mode | needed)
    };
    let mend = |at: PathAt<'_>| {
        let mended = at.open(OFlags::PATH).and_then(|held| {
            new_mode(&Status::of(&held)?).map_or(Ok(()), |mode| Handle::held(&held).set_mode(mode))
        });
        mended.unwrap_or_else(|errno| _ = failure.set(errno));
    };
    mend(PathAt::new(&CWD, root));
    let scanned =
        scan_among::<()>(SCANS_AT_ONCE, &View::default(), PathAt::new(&top, "."), None, |visit| {
            if new_mode(&visit.seen.status).is_some() {
                mend(visit.source);
            }
            if is_inside(&visit.seen.status) { Next::Enter } else { Next::Skip }
        });
    let unseen = scanned.fault.map(|(fault, path)| io::Error::other(fault.at(&path)));
    failure.into_inner().map(io::Error::from).or(unseen).map_or(Ok(()), Err)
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

        // Without root, the top folder cannot be listed yet.
        make_readable(&at("top"), geteuid().as_raw() + 1).ok();
        assert_eq!(mode("top"), 0o300);
        make_readable(&at("top"), geteuid().as_raw()).unwrap();
        for (name, _, after) in cases {
            assert_eq!(mode(name), after, "{name}");
        }
        fs::set_permissions(at("top/a/b"), Permissions::from_mode(0o700)).unwrap();
    }
}
