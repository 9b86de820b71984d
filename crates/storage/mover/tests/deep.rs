//! A tree far deeper than a path can name. The descriptor limit is shared by a whole process, so
//! this test has one to itself.
#![allow(clippy::unwrap_used)]

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, linkat, mkdirat, openat, statat};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use warren_mover::{Progress, copy};

const DEPTH: u64 = 2500;

fn descend(folder: &OwnedFd) -> OwnedFd {
    openat(folder, "deeper", OFlags::DIRECTORY, Mode::empty()).unwrap()
}

/// Removes a chain one level at a time, since `remove_dir_all` needs a descriptor for each.
struct Chain(PathBuf);

impl Drop for Chain {
    fn drop(&mut self) {
        let aside = self.0.with_extension("aside");
        while fs::rename(self.0.join("deeper"), &aside).is_ok() {
            let _ = fs::remove_dir_all(&self.0).and_then(|()| fs::rename(&aside, &self.0));
        }
    }
}

fn open(path: &Path) -> OwnedFd {
    File::open(path).unwrap().into()
}

#[test]
fn a_deep_tree_is_copied_within_the_usual_descriptor_limit() {
    let scratch = tempfile::tempdir().unwrap();
    let [from, to] = ["from", "to"].map(|name| Chain(scratch.path().join(name)));
    fs::create_dir(&from.0).unwrap();
    fs::write(from.0.join("file"), "data").unwrap();
    let top = open(&from.0);
    let mut folder = open(&from.0);
    for _ in 0..DEPTH {
        mkdirat(&folder, "beside", Mode::RWXU).unwrap();
        mkdirat(&folder, "deeper", Mode::from(0o750)).unwrap();
        folder = descend(&folder);
        linkat(&top, "file", &folder, "file", AtFlags::empty()).unwrap();
    }
    let limit = Rlimit { current: Some(1024), ..getrlimit(Resource::Nofile) };
    setrlimit(Resource::Nofile, limit).unwrap();

    let progress = Progress::default();
    copy(&from.0, &to.0, &progress).unwrap();

    assert_eq!(progress.totals().directories, 2 * DEPTH + 1);
    let mut folders = [open(&from.0), open(&to.0)];
    for _ in 0..DEPTH {
        for name in ["file", "beside", "deeper"] {
            let [original, copy] = folders.each_ref().map(|folder| {
                let status = statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).unwrap();
                (status.st_mode, status.st_nlink, status.st_mtime, status.st_mtime_nsec)
            });
            assert_eq!(original, copy, "{name}");
        }
        folders = folders.each_ref().map(descend);
    }
}
