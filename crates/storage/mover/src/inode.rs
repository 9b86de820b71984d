//! Naming files by an open folder, and finding out what they are.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{
    Access, AtFlags, CWD, Dev, FileType, Gid, Mode, OFlags, StatxFlags, StatxTimestamp, Timespec,
    Timestamps, Uid, accessat, makedev, openat, readlinkat, statx,
};
use rustix::io::Result;

/// What tells one file from every other on this machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub device: Dev,
    pub inode: u64,
}

pub type Version = (u64, Timespec, Timespec);

/// The part of a file's status that a copy needs.
#[derive(Clone, Debug)]
pub struct Status {
    pub identity: Identity,
    pub kind: FileType,
    pub mode: Mode,
    pub owner: Uid,
    pub group: Gid,
    pub names: u32,
    /// The length of a regular file, and zero for every other kind.
    pub length: u64,
    pub allocated: u64,
    /// The device that a device file stands for.
    pub represents: Dev,
    pub times: Timestamps,
    /// When the inode last changed.
    pub changed: Timespec,
    /// When the file was made, or where that is not recorded, when it last changed.
    pub born: Timespec,
}

impl Status {
    pub fn of(file: impl AsFd) -> Result<Self> {
        Self::read(file.as_fd(), Path::new(""), AtFlags::EMPTY_PATH)
    }

    pub fn is_folder(&self) -> bool {
        self.kind == FileType::Directory
    }

    pub fn permissions(&self) -> Mode {
        self.mode & (Mode::RWXU | Mode::RWXG | Mode::RWXO)
    }

    /// What any change to the file alters.
    pub fn version(&self) -> Version {
        (self.length, self.times.last_modification, self.changed)
    }

    /// The version of an open file, as it is now on its server and not in this machine's cache.
    pub fn current_version(file: impl AsFd) -> Result<Version> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC;
        Ok(Self::read(file.as_fd(), Path::new(""), flags)?.version())
    }

    pub fn is_link(&self) -> bool {
        self.kind == FileType::Symlink
    }

    /// Whether this is a FIFO, a socket or a device.
    pub fn is_special(&self) -> bool {
        !matches!(self.kind, FileType::RegularFile | FileType::Directory | FileType::Symlink)
    }

    fn read(folder: BorrowedFd<'_>, path: &Path, flags: AtFlags) -> Result<Self> {
        let raw = statx(folder, path, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?;
        let knows_birth = raw.stx_mask & StatxFlags::BTIME.bits() != 0;
        let kind = FileType::from_raw_mode(raw.stx_mode.into());
        let time = |at: StatxTimestamp| Timespec { tv_sec: at.tv_sec, tv_nsec: at.tv_nsec.into() };
        Ok(Self {
            identity: Identity {
                device: makedev(raw.stx_dev_major, raw.stx_dev_minor),
                inode: raw.stx_ino,
            },
            kind,
            mode: Mode::from_raw_mode(raw.stx_mode.into()),
            owner: Uid::from_raw(raw.stx_uid),
            group: Gid::from_raw(raw.stx_gid),
            names: raw.stx_nlink,
            length: if kind == FileType::RegularFile { raw.stx_size } else { 0 },
            allocated: raw.stx_blocks.saturating_mul(512),
            represents: makedev(raw.stx_rdev_major, raw.stx_rdev_minor),
            times: Timestamps {
                last_access: time(raw.stx_atime),
                last_modification: time(raw.stx_mtime),
            },
            changed: time(raw.stx_ctime),
            born: time(if knows_birth { raw.stx_btime } else { raw.stx_ctime }),
        })
    }
}

/// A name in an open folder. The name `.` stands for the folder itself.
#[derive(Clone, Copy)]
pub struct PathAt<'a> {
    pub folder: BorrowedFd<'a>,
    pub name: &'a OsStr,
}

impl<'a> PathAt<'a> {
    pub fn new(folder: &'a impl AsFd, name: &'a (impl AsRef<OsStr> + ?Sized)) -> Self {
        Self { folder: folder.as_fd(), name: name.as_ref() }
    }

    /// The status of what is here, even if that is a symbolic link.
    pub fn status(self) -> Result<Status> {
        Status::read(self.folder, self.name.as_ref(), AtFlags::SYMLINK_NOFOLLOW)
    }

    /// The same as the file's server has it now. Only if `follows` is it that of a link's target.
    pub fn current_status(self, follows: bool) -> Result<Status> {
        let links = if follows { AtFlags::empty() } else { AtFlags::SYMLINK_NOFOLLOW };
        Status::read(self.folder, self.name.as_ref(), links | AtFlags::STATX_FORCE_SYNC)
    }

    /// The status of whatever a symbolic link here leads to.
    pub fn target_status(self) -> Result<Status> {
        Status::read(self.folder, self.name.as_ref(), AtFlags::empty())
    }

    /// The text of the symbolic link here.
    pub fn read_link(self) -> Result<PathBuf> {
        let text = readlinkat(self.folder, self.name, Vec::new())?;
        Ok(OsString::from_vec(text.into_bytes()).into())
    }

    /// Fails as the user's use of what is here would.
    pub fn allows(self, access: Access) -> Result<()> {
        accessat(self.folder, self.name, access, AtFlags::empty())
    }

    /// Opens what is here, never through a symbolic link. A file that this creates is private.
    pub fn open(self, flags: OFlags) -> Result<OwnedFd> {
        self.open_as(flags, Mode::empty())
    }

    /// Like [`Self::open`], but a new file also gets the permissions `more`.
    pub fn open_as(self, flags: OFlags, more: Mode) -> Result<OwnedFd> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NOCTTY;
        openat(self.folder, self.name, flags, Mode::RUSR | Mode::WUSR | more)
    }

    /// Opens a folder for listing, syncing or changing its attributes.
    pub fn open_folder(self) -> Result<OwnedFd> {
        self.open(OFlags::RDONLY | OFlags::DIRECTORY)
    }

    /// Holds a folder as a place to look names up in, which takes no permission to read it.
    pub fn hold_folder(self) -> Result<OwnedFd> {
        self.open(OFlags::PATH | OFlags::DIRECTORY)
    }

    /// Holds what `names` lead to from the folder here, and follows no symbolic link on the way.
    pub fn hold_beneath(self, names: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<OwnedFd> {
        let step = |held: OwnedFd, name: _| PathAt::new(&held, &name).open(OFlags::PATH);
        names.into_iter().try_fold(self.open(OFlags::PATH)?, step)
    }

    /// Like [`Self::hold_folder`], but follows symbolic links wherever they lead.
    pub fn follow_to_folder(self) -> Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        openat(self.folder, self.name, flags, Mode::empty())
    }
}

/// A path to exactly the file that `held` refers to, for calls that reject `O_PATH` descriptors.
pub fn path_to(held: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", held.as_fd().as_raw_fd()).into()
}

/// Where `held` is on this machine, by a path that is free of links.
pub fn real_path(held: impl AsFd) -> Result<PathBuf> {
    PathAt::new(&CWD, &path_to(held)).read_link()
}

/// Whether `folder` is `ancestor` or lies somewhere beneath it.
pub fn is_within(folder: impl AsFd, ancestor: Identity) -> Result<bool> {
    let mut identity = Status::of(&folder)?.identity;
    let mut reached: Option<OwnedFd> = None;
    while identity != ancestor {
        let below = reached.as_ref().map_or(folder.as_fd(), AsFd::as_fd);
        let parent = PathAt::new(&below, "..").hold_folder()?;
        let above = Status::of(&parent)?.identity;
        if above == identity {
            return Ok(false);
        }
        (identity, reached) = (above, Some(parent));
    }
    Ok(true)
}
