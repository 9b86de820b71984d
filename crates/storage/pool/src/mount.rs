//! Putting a volume at a path, and taking it away again. Only a mount of that very volume is
//! ever undone.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::os::unix::fs::{
    DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, chown, symlink,
};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sched::{CloneFlags, unshare};
use rustix::fs::{CWD, FileType, Mode, OFlags, StatVfsMountFlags, mknodat, statvfs};
use rustix::io::Errno;
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount_bind,
    mount_change, mount_remount, move_mount, open_tree,
};
use rustix::thread::{CapabilitySet, capabilities};
use warren_api::nnf::FileSystemType;
use warren_host::command::{run_line, run_program};
use warren_host::files::{During, if_present, tidied};
use warren_host::mount_table::{self, Entry};
use warren_host::shell::Variables;

use crate::content::{blame_kernel, is_bare};
use crate::{Error, Result};

/// The arguments for `mount` where a profile gives none.
pub const PLAIN_LINE: &str = "-o nosuid,nodev $DEVICE $MOUNT_PATH";

/// The folder in `/dev`, closed to all but root, of the device nodes that jobs are given.
const PRIVATE_NODES: &str = ".warren";

/// How the target of a stopper begins. Not even root can make anything beneath a device.
const STOPPER: &str = "/dev/null/warren-is-down-";

/// Far longer than a new process takes to reach its `exec`, on a busy machine too.
const LONGEST_EXEC: Duration = Duration::from_secs(1);

/// What is mounted: a volume as the kernel knows it.
#[derive(Clone, Debug, PartialEq)]
pub enum MountSource {
    Device(PathBuf),
    Folder(PathBuf),
    /// A plain file that stands for a bare device.
    File(PathBuf),
    /// What the mount table knows by a name: a dataset, or a network file system.
    Named(String),
    /// A FUSE file system of this name. If its process holds the [`lock_beside`] the mount, an unmount
    /// is over only once that has ended, as it may still be writing.
    Fuse(String),
    /// Whatever is mounted at this path, of a device that has gone from under it.
    Vanished(PathBuf),
    /// A volume of the null pool, or a device that is not attached.
    Nothing,
}

/// How to mount a source that has a file system on it.
pub struct MountOptions<'a> {
    pub content: FileSystemType,
    /// The arguments for `mount`.
    pub line: &'a str,
    pub variables: Variables,
}

/// Whether this process is root, and not merely a container's root that may not mount.
pub fn may_mount() -> bool {
    let is_capable =
        capabilities(None).is_ok_and(|held| held.effective.contains(CapabilitySet::SYS_ADMIN));
    is_capable && rustix::process::geteuid().is_root()
}

/// The target of a *stopper*: a link that stands where `cluster` has taken a job's mount away for
/// a while. Without it, the job could make the folder again and fill the machine's own disk.
pub fn stopper_of(cluster: &str) -> PathBuf {
    format!("{STOPPER}{cluster}").into()
}

fn remove_stopper(path: &Path) -> std::io::Result<()> {
    match fs::read_link(path) {
        Ok(target) if target.to_string_lossy().starts_with(STOPPER) => fs::remove_file(path),
        _ => Ok(()),
    }
}

impl MountSource {
    /// The file system `name` on the server at `address`.
    pub fn network(address: &str, name: &str) -> Self {
        Self::Named(format!("{address}:/{name}"))
    }

    pub fn mount(&self, path: &Path, options: &MountOptions) -> Result<()> {
        if *self == Self::Nothing || self.is_at(path)? {
            return Ok(());
        }
        let is_bare = is_bare(options.content);
        prepare_mount_point(path, is_bare)?;
        match self {
            Self::Folder(inner) | Self::File(inner) => bind(inner, path).during("mount", path)?,
            Self::Device(device) if is_bare => expose(device, path).during("mount", path)?,
            _ => {
                let MountOptions { content, line, variables } = options;
                let variables = self.describe(variables.clone()).with_path("MOUNT_PATH", path);
                run_line(&format!("mount -t {content} {line}"), &variables)
                    .map_err(|error| blame_kernel(*content, error))?;
            }
        }
        if self.is_at(path)? { Ok(()) } else { Err(Error::NotMounted(path.into())) }
    }

    /// The same for a file system that `mount` mounts by itself.
    pub fn mount_with<E: From<Error>>(
        &self,
        path: &Path,
        mount: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        if !self.is_at(path)? {
            prepare_mount_point(path, false)?;
            mount()?;
        }
        if self.is_at(path)? { Ok(()) } else { Err(Error::NotMounted(path.into()).into()) }
    }

    /// Mounts so that nothing can be written. The line should ask for that, and is overruled if it
    /// also asks for the opposite. Links and bare devices are made as [`Self::mount`] makes them.
    pub fn mount_read_only(&self, path: &Path, options: &MountOptions) -> Result<()> {
        let is_bare = is_bare(options.content);
        match self {
            Self::Folder(inner) | Self::File(inner) if may_mount() && !self.is_at(path)? => {
                prepare_mount_point(path, is_bare)?;
                Ok(bind_read_only(inner, path).during("mount", path)?)
            }
            Self::Device(_) | Self::Named(_) if !is_bare && !self.is_at(path)? => {
                self.mount(path, options)?;
                let flags = statvfs(path).during("inspect", path)?.f_flag;
                if !flags.contains(StatVfsMountFlags::RDONLY) {
                    let remount = ["-o".as_ref(), "remount,ro".as_ref(), path];
                    run_program("mount", &remount).inspect_err(|_| drop(self.unmount(path)))?;
                }
                Ok(())
            }
            _ => self.mount(path, options),
        }
    }

    /// Mounts at `path`, does `work`, and unmounts.
    pub fn while_mounted<T, E: From<Error>>(
        &self,
        path: &Path,
        options: &MountOptions,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let outcome = self.mount(path, options).map_err(E::from).and_then(|()| work());
        // A program that another thread was starting has held the files of `work` until its `exec`.
        let unmounted = self.unmount(path).or_else(|error| match error {
            Error::Busy(_) => {
                std::thread::sleep(LONGEST_EXEC);
                self.unmount(path)
            }
            other => Err(other),
        });
        outcome.and_then(|value| Ok(unmounted.map(|()| value)?))
    }

    /// Adds `$DEVICE` to `variables`.
    pub fn describe(&self, variables: Variables) -> Variables {
        match self {
            Self::Device(device) => variables.with_path("DEVICE", device),
            Self::Named(name) => variables.with("DEVICE", name),
            _ => variables,
        }
    }

    /// Unmounts from `path`, and removes the mount point if that leaves it empty.
    pub fn unmount(&self, path: &Path) -> Result<()> {
        if self.link_at(path).is_some() {
            let removed =
                if self.is_at(path)? { fs::remove_file(path) } else { remove_stopper(path) };
            return Ok(removed.during("remove", path)?);
        }
        while self.is_at(path)? {
            self.unmount_once(path)?;
        }
        // The mount point goes first, which takes the mount from other namespaces too.
        remove_mount_point(path).during("remove", path)?;
        if matches!(self, Self::Fuse(_)) { await_process_of(path) } else { Ok(()) }
    }

    fn unmount_once(&self, path: &Path) -> Result<()> {
        // The `umount` program would ask a FUSE file system's servers about the path.
        if matches!(self, Self::Folder(_) | Self::File(_) | Self::Fuse(_)) {
            return match rustix::mount::unmount(path, UnmountFlags::NOFOLLOW) {
                Err(Errno::BUSY) => Err(Error::Busy(path.into())),
                other => Ok(other.during("unmount", path)?),
            };
        }
        if let Some(node) = private_node_at(path)? {
            // A job can bind the node elsewhere, where it would outlast the device and then lead
            // to whichever gets its number next.
            chown(path, Some(0), Some(0))
                .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o600)))
                .during("take back", path)?;
            // The node goes first, since nothing leads to it once the mount has gone.
            tidied(fs::remove_file(&node)).during("remove", &node)?;
        }
        // The `umount` program is used because an unmount can hang, and a process can be given up on.
        match run_program("umount", &[path]) {
            Err(error) if error.printed("busy") => Err(Error::Busy(path.into())),
            other => Ok(other.map(drop)?),
        }
    }

    pub fn is_at(&self, path: &Path) -> Result<bool> {
        if let Some(target) = self.link_at(path) {
            return Ok(matches!(self, Self::Folder(own) | Self::File(own) if *own == target));
        }
        let Some(real) = real_path(path)? else { return Ok(false) };
        if let Self::Named(source) = self
            && let Some((_, name)) = source.rsplit_once(":/")
        {
            // The kernel spells a server's address in its own way.
            let is_it = |entry: &Entry| entry.source.file_name() == Some(name.as_ref());
            return Ok(mount_table::read()?.iter().any(|e| e.mount_point == real && is_it(e)));
        }
        Ok(self.mount_points()?.contains(&real))
    }

    pub fn mount_points(&self) -> Result<Vec<PathBuf>> {
        let is_ours: Box<dyn Fn(&Entry) -> bool> = match self {
            Self::Nothing => return Ok(Vec::new()),
            Self::Device(device) => {
                let number = fs::metadata(device).during("find", device)?.rdev();
                let exposed = format!("/{PRIVATE_NODES}/{number}-");
                Box::new(move |entry| {
                    device_of(entry) == number || entry.root.to_string_lossy().starts_with(&exposed)
                })
            }
            // The volume's name holds a UID, so no other path can end in it.
            Self::Folder(own) | Self::File(own) => {
                Box::new(|entry| entry.root.file_name() == own.file_name())
            }
            Self::Vanished(path) => {
                let real = real_path(path)?;
                Box::new(move |entry| Some(&entry.mount_point) == real.as_ref())
            }
            Self::Named(name) | Self::Fuse(name) => {
                Box::new(move |entry| entry.source.as_os_str() == name.as_str())
            }
        };
        let table = mount_table::read()?;
        Ok(table.into_iter().filter(is_ours).map(|entry| entry.mount_point).collect())
    }

    /// The target of a link at `path`. Only folders and files are ever linked to, and looking at
    /// another kind of mount could hang.
    pub fn link_at(&self, path: &Path) -> Option<PathBuf> {
        matches!(self, Self::Folder(_) | Self::File(_)).then(|| fs::read_link(path).ok())?
    }
}

/// The device that a mount is of. A Lustre target shows a made-up number, and only names its device.
fn device_of(entry: &Entry) -> u64 {
    let is_target = entry.fs_type.starts_with("lustre") && entry.source.starts_with("/dev");
    let named = is_target.then(|| fs::metadata(&entry.source).ok()).flatten();
    named.map_or(entry.device, |device| device.rdev())
}

/// Makes the file on which the process of the FUSE mount at `path` can hold a `flock`.
pub fn lock_beside(path: &Path) -> Result<PathBuf> {
    let lock = path.with_added_extension("lock");
    no_follow().create(true).mode(0o600).open(&lock).during("create", &lock)?;
    Ok(lock)
}

fn await_process_of(path: &Path) -> Result<()> {
    let lock = path.with_added_extension("lock");
    if !lock.exists() {
        return Ok(());
    }
    let waited = run_program("flock", &["--wait=10".as_ref(), &*lock, "true".as_ref()]);
    waited.map_err(|_| Error::Busy(path.into()))?;
    Ok(fs::remove_file(&lock).during("remove", &lock)?)
}

fn prepare_mount_point(path: &Path, is_file: bool) -> Result<()> {
    let parent = path.parent().unwrap_or(path);
    fs::create_dir_all(parent).during("create", parent)?;
    let real = real_path(path)?.ok_or_else(|| Error::Occupied(path.into()))?;
    if mount_table::read()?.iter().any(|entry| entry.mount_point == real) {
        return Err(Error::Occupied(path.into()));
    }
    remove_stopper(path).during("remove", path)?;
    if path.is_symlink() {
        return Err(Error::Occupied(path.into()));
    }
    let created = match is_file {
        // The file is unwritable, so that nothing lands in it unnoticed while the device is away.
        true => no_follow().create(true).mode(0o000).open(path).map(drop),
        false => fs::create_dir_all(path),
    };
    Ok(created.during("create", path)?)
}

/// Removes an empty folder or an empty file, which neither can be while it is mounted on.
pub fn remove_mount_point(path: &Path) -> std::io::Result<()> {
    tidied(fs::remove_dir(path))?;
    remove_stopper(path)?;
    if path.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() == 0) {
        tidied(fs::remove_file(path))?;
    }
    Ok(())
}

/// Options for writing a file that must not turn out to be a link.
pub fn no_follow() -> OpenOptions {
    let mut options = File::options();
    options.write(true).custom_flags(OFlags::NOFOLLOW.bits().cast_signed());
    options
}

/// Shows at the folder `path` what is mounted at `mounted`, with the same restrictions or more.
pub fn bind_mounted(mounted: &Path, path: &Path, is_read_only: bool) -> Result<()> {
    prepare_mount_point(path, false)?;
    let bound = match is_read_only {
        true => bind_read_only(mounted, path),
        false => mount_bind(mounted, path).map_err(Into::into),
    };
    Ok(bound.during("mount", path)?)
}

pub fn is_mount_point(path: &Path) -> Result<bool> {
    MountSource::Vanished(path.into()).is_at(path)
}

fn bind(inner: &Path, path: &Path) -> std::io::Result<()> {
    match mount_bind(inner, path) {
        Ok(()) => {
            Ok(mount_remount(path, MountFlags::BIND | MountFlags::NOSUID | MountFlags::NODEV, "")?)
        }
        // Without the right to mount, a link leads the job to the same place.
        Err(Errno::PERM | Errno::ACCESS) => {
            remove_mount_point(path)?;
            symlink(inner, path)
        }
        Err(error) => Err(error.into()),
    }
}

/// The bind is read-only from its birth, because a later change would not reach the copies that
/// other mount namespaces get, the machine's own included if the agent is in a pod.
fn bind_read_only(inner: &Path, path: &Path) -> std::io::Result<()> {
    let restrict = |bind: &Path| {
        let limits = MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV;
        mount_remount(bind, MountFlags::BIND | limits, "")
    };
    let detached = in_own_namespace(|| {
        mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        mount_bind(inner, inner)?;
        restrict(inner)?;
        open_tree(CWD, inner, OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)
    })?;
    if !matches!(detached, Err(Errno::NOSYS)) {
        return Ok(move_mount(detached?, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?);
    }

    // Before Linux 5.2, a mount can leave its namespace only by propagation. So the first bind is
    // made in `/proc`, which can be cut off from the other namespaces while `path` is not.
    let volume = fs::metadata(inner)?;
    let model = Path::new(if volume.is_dir() { "/proc/fs" } else { "/proc/version" });
    in_own_namespace(|| {
        mount_change("/proc", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        mount_bind(inner, model)?;
        restrict(model)?;
        mount_bind(model, path)
    })??;
    let found = fs::metadata(path)?;
    if (found.dev(), found.ino()) != (volume.dev(), volume.ino()) {
        // Mounts at `path` do not propagate, so there will be no copies for a later change to miss.
        mount_bind(inner, path)?;
        restrict(path).inspect_err(|_| _ = rustix::mount::unmount(path, UnmountFlags::DETACH))?;
    }
    Ok(())
}

/// Does `work` on a thread of its own, which takes its mount namespace along when it ends.
fn in_own_namespace<T: Send>(work: impl FnOnce() -> T + Send) -> std::io::Result<T> {
    let apart = || unshare(CloneFlags::CLONE_NEWNS).map(|()| work());
    let outcome = std::thread::scope(|scope| scope.spawn(apart).join());
    Ok(outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
}

/// Binds a node of the device that is made for this mount. Its owner can then be changed with no
/// effect on the usual node, which outlives the job. It lies in `/dev`, so that none is left after
/// a reboot to point at whatever has the number then.
fn expose(device: &Path, path: &Path) -> std::io::Result<()> {
    let (number, folder) = (fs::metadata(device)?.rdev(), Path::new("/dev").join(PRIVATE_NODES));
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let node = folder.join(format!("{number}-{:016x}", fastrand::u64(..)));
    mknodat(CWD, &node, FileType::BlockDevice, Mode::RUSR | Mode::WUSR, number)?;
    Ok(mount_bind(&node, path).inspect_err(|_| drop(fs::remove_file(&node)))?)
}

/// The node that [`expose`] has bound at `path`.
fn private_node_at(path: &Path) -> Result<Option<PathBuf>> {
    let real = real_path(path)?;
    let mut here =
        mount_table::read()?.into_iter().filter(|e| Some(&e.mount_point) == real.as_ref());
    Ok(here.find_map(|entry| {
        let within =
            entry.root.strip_prefix("/").ok().filter(|node| node.starts_with(PRIVATE_NODES))?;
        Some(Path::new("/dev").join(within))
    }))
}

/// `path` as the mount table would have it, if its folder exists. The path itself is not looked
/// at, which would fail on a file system that has shut itself down, and hang on some.
fn real_path(path: &Path) -> Result<Option<PathBuf>> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(None) };
    Ok(if_present(fs::canonicalize(parent)).during("find", parent)?.map(|parent| parent.join(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lustre_target_is_known_by_the_device_that_it_names() {
        let (made_up, null) = (rustix::fs::makedev(0, 47), rustix::fs::makedev(1, 3));
        let cases = [
            ("lustre", "/dev/null", null),
            ("lustre_tgt", "/dev/null", null),
            ("lustre", "10.0.0.1@tcp:/work", made_up),
            ("fuse", "/dev/null", made_up),
        ];
        for (fs_type, source, expected) in cases {
            let (root, mount_point) = ("/".into(), "/mnt".into());
            let (fs_type, source) = (fs_type.into(), source.into());
            let entry = Entry { device: made_up, root, mount_point, fs_type, source };
            assert_eq!(device_of(&entry), expected, "{entry:?}");
        }
    }
}
