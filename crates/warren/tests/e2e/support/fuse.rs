//! A read-only view of a folder through FUSE, in which any request can be watched or held up.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirEntryExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use fuser::{
    BackgroundSession, Config, Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags,
    Generation, INodeNo, InitFlags, KernelConfig, LockOwner, OpenFlags, ReplyAttr, ReplyData,
    ReplyDirectory, ReplyEmpty, ReplyEntry, ReplyOpen, ReplyXattr, Request, SessionACL,
};
use parking_lot::Mutex;
use rustix::mount::{UnmountFlags, unmount};

/// libfuse's default.
const CACHED_FOR: Duration = Duration::from_secs(1);
const THREADS: usize = 64;

/// What the server tells the kernel that it can take.
#[derive(Clone, Copy, Debug)]
pub enum Lookups {
    Parallel,
    OneInEachFolder,
}

pub struct Fuse {
    at: PathBuf,
    bytes_read: Arc<AtomicU64>,
    _session: BackgroundSession,
}

impl Fuse {
    /// `before` is called with each request's name and path.
    pub fn mount(
        folder: &Path,
        at: &Path,
        lookups: Lookups,
        before: impl Fn(&str, &Path) + Send + Sync + 'static,
    ) -> Self {
        Self::mount_for(THREADS, folder, at, lookups, before)
    }

    /// The same, with a server that takes so many `requests` at a time.
    pub fn mount_for(
        requests: usize,
        folder: &Path,
        at: &Path,
        lookups: Lookups,
        before: impl Fn(&str, &Path) + Send + Sync + 'static,
    ) -> Self {
        fs::create_dir_all(at).unwrap();
        let mut config = Config::default();
        (config.acl, config.n_threads) = (SessionACL::All, Some(requests));
        let (paths, bytes_read) =
            (Mutex::new([(INodeNo::ROOT, folder.into())].into()), Arc::default());
        let view = View { paths, lookups, before, bytes_read: Arc::clone(&bytes_read) };
        Self { at: at.into(), bytes_read, _session: fuser::spawn_mount(view, at, &config).unwrap() }
    }

    /// Of files' contents, since it was mounted.
    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Ordering::Relaxed)
    }
}

impl Drop for Fuse {
    fn drop(&mut self) {
        unmount(&self.at, UnmountFlags::FORCE | UnmountFlags::DETACH).ok();
    }
}

struct View<F> {
    paths: Mutex<HashMap<INodeNo, PathBuf>>,
    lookups: Lookups,
    before: F,
    bytes_read: Arc<AtomicU64>,
}

impl<F: Fn(&str, &Path)> View<F> {
    fn begin(&self, request: &str, inode: INodeNo) -> PathBuf {
        let path = self.paths.lock()[&inode].clone();
        (self.before)(request, &path);
        path
    }
}

fn attributes(path: &Path) -> io::Result<FileAttr> {
    let status = fs::symlink_metadata(path)?;
    let time = status.modified()?;
    Ok(FileAttr {
        ino: INodeNo(status.ino()),
        size: status.len(),
        blocks: status.blocks(),
        atime: time,
        mtime: time,
        ctime: time,
        crtime: time,
        kind: FileType::from_std(status.file_type()).unwrap(),
        perm: (status.mode() & 0o7777) as u16,
        nlink: status.nlink() as u32,
        uid: status.uid(),
        gid: status.gid(),
        rdev: 0,
        flags: 0,
        blksize: 4096,
    })
}

impl<F: Fn(&str, &Path) + Send + Sync + 'static> Filesystem for View<F> {
    fn init(&mut self, _: &Request, kernel: &mut KernelConfig) -> io::Result<()> {
        if let Lookups::Parallel = self.lookups {
            kernel.add_capabilities(InitFlags::FUSE_PARALLEL_DIROPS).unwrap();
        }
        Ok(())
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let path = self.begin("lookup", parent).join(name);
        let Ok(found) = attributes(&path) else { return reply.error(Errno::ENOENT) };
        self.paths.lock().insert(found.ino, path);
        reply.entry(&CACHED_FOR, &found, Generation(0));
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        match attributes(&self.begin("getattr", inode)) {
            Ok(found) => reply.attr(&CACHED_FOR, &FileAttr { ino: inode, ..found }),
            Err(_) => reply.error(Errno::ENOENT),
        }
    }

    fn open(&self, _: &Request, inode: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        self.begin("open", inode);
        reply.opened(FileHandle(0), FopenFlags::empty());
    }

    fn read(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let mut data = vec![0; size as usize];
        match File::open(self.begin("read", inode)).and_then(|file| file.read_at(&mut data, offset))
        {
            Ok(length) => {
                self.bytes_read.fetch_add(length as u64, Ordering::Relaxed);
                reply.data(&data[..length]);
            }
            Err(_) => reply.error(Errno::EIO),
        }
    }

    fn flush(&self, _: &Request, inode: INodeNo, _: FileHandle, _: LockOwner, reply: ReplyEmpty) {
        self.begin("flush", inode);
        reply.ok();
    }

    fn listxattr(&self, _: &Request, inode: INodeNo, size: u32, reply: ReplyXattr) {
        self.begin("listxattr", inode);
        if size == 0 { reply.size(0) } else { reply.data(&[]) }
    }

    fn opendir(&self, _: &Request, inode: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        self.begin("opendir", inode);
        reply.opened(FileHandle(0), FopenFlags::empty());
    }

    fn readdir(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        let Ok(entries) = fs::read_dir(self.begin("readdir", inode)) else {
            return reply.error(Errno::EIO);
        };
        for (entry, next) in entries.flatten().zip(1..).skip(offset as usize) {
            let kind = FileType::from_std(entry.file_type().unwrap()).unwrap();
            if reply.add(INodeNo(entry.ino()), next, kind, entry.file_name()) {
                break;
            }
        }
        reply.ok();
    }
}
