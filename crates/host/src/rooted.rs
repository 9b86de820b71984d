//! Following a path as a machine would whose `/` is one of this process's folders.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use rustix::io::Errno;

/// The most symbolic links in a path, as in Linux.
const LINK_LIMIT: usize = 40;

/// This process's path, free of links beneath `root`, to what exists at `path`. Neither `..` nor an
/// absolute link leaves `root`. This is `openat2`'s `RESOLVE_IN_ROOT`, which Linux lacks before 5.6.
pub fn find(root: &Path, path: &Path) -> io::Result<PathBuf> {
    let mut found = root.to_owned();
    let mut ahead = steps_backwards(path);
    let mut links = 0;
    while let Some(step) = ahead.pop() {
        if step == ".." {
            if found != root {
                found.pop();
            }
            continue;
        }
        found.push(step);
        let target = match found.read_link() {
            Err(error) if error.kind() == ErrorKind::InvalidInput => continue,
            target => target?,
        };
        links += 1;
        if links > LINK_LIMIT {
            return Err(Errno::LOOP.into());
        }
        found.pop();
        if target.is_absolute() {
            root.clone_into(&mut found);
        }
        ahead.extend(steps_backwards(&target));
    }
    Ok(found)
}

fn steps_backwards(path: &Path) -> Vec<OsString> {
    let is_step = |part: &Component| matches!(part, Component::Normal(_) | Component::ParentDir);
    path.components().rev().filter(is_step).map(|part| part.as_os_str().into()).collect()
}
