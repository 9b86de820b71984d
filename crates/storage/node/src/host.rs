//! The machine's own files and users, which an agent in a container does not see by itself.

use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use nix::sched::{CloneFlags, unshare};
use rustix::fs::{Mode, OFlags, ResolveFlags, open, openat2};
use rustix::io::Errno;
use rustix::mount::{
    MountFlags, MountPropagationFlags, mount_bind_recursive, mount_change, mount_remount,
};
use serde::{Deserialize, Serialize};
use warren_host::command::{self, run_program, search_path};
use warren_host::identity::{self, Credentials, Identity};
use warren_host::{mount_table, rooted};
use warren_pool::Error;

/// A view of the machine. The default is for a process that is not in a container.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Host {
    /// Where the machine's `/` is mounted, if it is not this process's own.
    root: Option<PathBuf>,
}

impl Host {
    pub fn at(root: Option<&Path>) -> io::Result<Self> {
        Ok(Self { root: root.map(Path::canonicalize).transpose()? })
    }

    /// Where this process has the machine's `/`.
    pub(crate) fn root(&self) -> &Path {
        self.root.as_deref().unwrap_or("/".as_ref())
    }

    /// This process's path, free of links, to what the machine has at `folder`.
    pub(crate) fn find(&self, folder: &Path) -> io::Result<PathBuf> {
        let Some(root) = &self.root else { return folder.canonicalize() };
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let top = open(root, flags, Mode::empty())?;
        let found = match openat2(top, folder, flags, Mode::empty(), ResolveFlags::IN_ROOT) {
            Err(Errno::NOSYS) => open(rooted::find(root, folder)?, flags, Mode::empty())?,
            found => found?,
        };
        fs::read_link(format!("/proc/self/fd/{}", found.as_raw_fd()))
    }

    /// The machine's own path to `folder`, with no links in as much of it as exists.
    pub fn real_path(&self, folder: &Path) -> PathBuf {
        let root = self.root();
        let real = folder.ancestors().find_map(|existing| {
            let found = Path::new("/").join(self.find(existing).ok()?.strip_prefix(root).ok()?);
            Some(found.join(folder.strip_prefix(existing).ok()?).components().collect())
        });
        real.unwrap_or_else(|| folder.into())
    }

    /// Where the machine has mounted the file system that holds `folder`, or would hold it once it
    /// is made. Nothing if that is `/`.
    pub fn mount_point_of(&self, folder: &Path) -> Result<Option<PathBuf>, Error> {
        let found = folder.ancestors().find_map(|existing| self.find(existing).ok());
        let found = found.unwrap_or_default();
        // Looking into a folder is what has an automounter mount it.
        fs::metadata(found.join(".")).ok();
        let mounts = mount_table::read()?.into_iter().filter(|entry| entry.fs_type != "autofs");
        let holding = mounts.map(|entry| entry.mount_point).filter(|it| found.starts_with(it));
        let root = self.root();
        let within = holding.max().and_then(|it| Some(it.strip_prefix(root).ok()?.to_owned()));
        Ok(within.filter(|it| it.iter().next().is_some()).map(|it| Path::new("/").join(it)))
    }

    pub fn is_mount_point(&self, folder: &Path) -> Result<bool, Error> {
        Ok(self.mount_point_of(folder)?.as_deref() == Some(folder))
    }

    /// Whether the machine would see a mount that this process makes at `path`.
    pub(super) fn would_see(&self, path: &Path) -> bool {
        let identity = |path: &Path| fs::metadata(path).map(|it| (it.dev(), it.ino())).ok();
        let is_shared =
            |folder| identity(folder) == self.find(folder).ok().and_then(|it| identity(&it));
        self.root.is_none()
            || path.ancestors().skip(1).find(|it| it.exists()).is_some_and(is_shared)
    }

    /// Whether this process is among the machine's own, and so can see jobs' processes.
    pub fn shares_processes(&self) -> bool {
        let first = |root: &Path| fs::read_link(root.join("proc/1/ns/pid")).ok();
        let outside = self.root.as_deref().and_then(first);
        outside.is_none() || outside == first("/".as_ref())
    }

    /// Has binds of what is in a pod's volume `folder` be born `nosuid,nodev`. Setting that on
    /// a bind afterwards would not reach the machine's copy of it.
    pub fn restrict_binds_from(&self, folder: &Path) -> io::Result<()> {
        if self.root.is_some() {
            mount_remount(folder, MountFlags::BIND | MountFlags::NOSUID | MountFlags::NODEV, "")?;
        }
        Ok(())
    }

    /// Gives this process, which must have no other threads yet, the machine's `folders` at their
    /// own paths. So links, messages and a profile's commands are as they would be outside.
    pub(super) fn bind_folders(&self, folders: &[PathBuf]) -> io::Result<()> {
        if self.root.is_none() || folders.is_empty() {
            return Ok(());
        }
        make_own_mount_namespace()?;
        for folder in folders {
            let graft = || {
                if folder.parent().is_none() {
                    return Err(io::Error::other("name the folders beneath it instead"));
                }
                let outside = self.find(folder)?;
                fs::create_dir_all(folder)?;
                Ok(mount_bind_recursive(outside, folder)?)
            };
            graft().map_err(|error| {
                let folder = folder.display();
                io::Error::other(format!("cannot reach {folder} from the agent's pod: {error}"))
            })?;
        }
        Ok(())
    }

    /// Runs the machine's own `modprobe`, since only that has the modules of its kernel.
    pub(crate) fn load_module(&self, name: &str) -> Result<(), command::Error> {
        match &self.root {
            Some(root) => {
                run_program("chroot", &[root.as_os_str(), "modprobe".as_ref(), name.as_ref()])
            }
            None => run_program("modprobe", &[name]),
        }
        .map(drop)
    }

    pub(super) fn credentials(&self, identity: Identity) -> Result<Credentials, identity::Error> {
        let Some(root) = &self.root else { return identity.credentials() };
        identity.credentials_with(|| {
            let entry = getent(root, "passwd", &identity.user.to_string())?;
            let name = entry.split(':').next()?;
            Some(groups_in(getent(root, "initgroups", name)?.strip_prefix(name)?))
        })
    }
}

/// Unmounts still have to arrive in it, and nothing may go the other way.
pub(crate) fn make_own_mount_namespace() -> io::Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    Ok(mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}

/// Runs the machine's own `getent`, since only that knows its directory service.
fn getent(root: &Path, database: &str, key: &str) -> Option<String> {
    let mut command = Command::new("chroot");
    command.arg(root).args(["getent", "--", database, key]).env("PATH", search_path());
    let output = command.stdin(Stdio::null()).output().ok()?;
    String::from_utf8(output.stdout).ok().filter(|_| output.status.success())
}

fn groups_in(list: &str) -> Vec<u32> {
    list.split_whitespace().filter_map(|id| id.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_on_the_machine_is_followed_as_the_machine_would() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("mnt/share")).unwrap();
        symlink("/mnt/share", root.path().join("data")).unwrap();
        let host = Host::at(Some(root.path())).unwrap();
        let expected = root.path().canonicalize().unwrap().join("mnt/share");
        assert_eq!(host.find("/data".as_ref()).unwrap(), expected);
        assert!(host.find("/../../usr".as_ref()).is_err());
    }
}
