//! Putting a volume at a path, and taking it away again. Only a mount of that very volume is
//! ever undone.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::mount::{MountFlags, UnmountFlags, mount_bind, mount_remount};
use rustix::thread::{CapabilitySet, capabilities};

use super::Error;
use super::{command, mount_table};
use warren_kit::files::{During, if_present, remove_if_empty};

/// What a volume is to the kernel.
#[derive(Clone, Debug, PartialEq)]
pub enum Medium {
    Device(PathBuf),
    Folder(PathBuf),
    /// A volume of the null pool, or a device that is not attached.
    Nothing,
}

/// Whether this process is root, and not merely a container's root that has had mounting taken away.
pub fn may_mount() -> bool {
    let is_capable =
        capabilities(None).is_ok_and(|held| held.effective.contains(CapabilitySet::SYS_ADMIN));
    is_capable && rustix::process::geteuid().is_root()
}

/// Where a node really puts the mount that a ClientMount wants at `path`.
pub fn host_path(private_mounts: Option<&Path>, path: &Path) -> PathBuf {
    match (private_mounts, path.file_name()) {
        (Some(folder), Some(name)) => folder.join(name),
        _ => path.to_owned(),
    }
}

impl Medium {
    /// `arguments` is a profile's line for `mount`, and may be empty.
    pub fn mount(&self, path: &Path, arguments: &str) -> Result<(), Error> {
        if *self == Self::Nothing || self.is_at(path)? {
            return Ok(());
        }
        fs::create_dir_all(path).during("create", path)?;
        let real = fs::canonicalize(path).during("find", path)?;
        if path.is_symlink() || mount_table::read()?.iter().any(|entry| entry.mount_point == real) {
            return Err(Error::Occupied(path.into()));
        }
        match self {
            Self::Device(device) => {
                let arguments = or_else(arguments, "-o nosuid,nodev $DEVICE $MOUNT_PATH");
                let variables = [("DEVICE", text(device)?), ("MOUNT_PATH", text(path)?)];
                command::run_line(&format!("mount -t xfs {arguments}"), &variables)?;
            }
            Self::Folder(folder) => bind(folder, path).during("mount", path)?,
            Self::Nothing => {}
        }
        if self.is_at(path)? { Ok(()) } else { Err(Error::NotMounted(path.into())) }
    }

    /// Also removes the mount point, if that leaves it empty.
    pub fn unmount(&self, path: &Path) -> Result<(), Error> {
        if path.is_symlink() {
            if self.is_at(path)? {
                fs::remove_file(path).during("remove", path)?;
            }
            return Ok(());
        }
        while self.is_at(path)? {
            match rustix::mount::unmount(path, UnmountFlags::NOFOLLOW) {
                Err(Errno::BUSY) => return Err(Error::Busy(path.into())),
                other => other.during("unmount", path)?,
            }
        }
        remove_if_empty(path);
        Ok(())
    }

    pub fn is_at(&self, path: &Path) -> Result<bool, Error> {
        if path.is_symlink() {
            let target = fs::read_link(path).during("read", path)?;
            return Ok(*self == Self::Folder(target));
        }
        // The table and not `stat`, which fails on a file system that has shut itself down.
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Ok(false);
        };
        match if_present(fs::canonicalize(parent)).during("find", parent)? {
            Some(parent) => Ok(self.mount_points()?.contains(&parent.join(name))),
            None => Ok(false),
        }
    }

    pub fn mount_points(&self) -> Result<Vec<PathBuf>, Error> {
        let is_ours: Box<dyn Fn(&mount_table::Entry) -> bool> = match self {
            Self::Nothing => return Ok(Vec::new()),
            Self::Device(device) => {
                let number = fs::metadata(device).during("find", device)?.rdev();
                Box::new(move |entry| entry.device == number)
            }
            // A folder's name holds a UID, so no other can end in it.
            Self::Folder(folder) => Box::new(|entry| entry.root.file_name() == folder.file_name()),
        };
        Ok(mount_table::read()?
            .into_iter()
            .filter(is_ours)
            .map(|entry| entry.mount_point)
            .collect())
    }
}

fn bind(folder: &Path, path: &Path) -> std::io::Result<()> {
    match mount_bind(folder, path) {
        Ok(()) => {
            Ok(mount_remount(path, MountFlags::BIND | MountFlags::NOSUID | MountFlags::NODEV, "")?)
        }
        // Without the right to mount, a link leads the job to the same place.
        Err(Errno::PERM | Errno::ACCESS) => {
            fs::remove_dir(path).and_then(|()| symlink(folder, path))
        }
        Err(error) => Err(error.into()),
    }
}

pub fn or_else<'a>(line: &'a str, default: &'a str) -> &'a str {
    if line.trim().is_empty() { default } else { line }
}

pub fn text(path: &Path) -> Result<&str, Error> {
    path.to_str().ok_or_else(|| Error::Unservable(format!("{} is not UTF-8", path.display())))
}
