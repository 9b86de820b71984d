//! A machine's files, beneath a root folder.
//!
//! Paths are given as the machine itself knows them, and its links, absolute ones included, resolve
//! inside the root.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags, RawDir, ResolveFlags};
use rustix::io::Errno;

/// The most that is read of one file. The largest, a kernel's config, has about 300 KiB.
pub(crate) const FILE_LIMIT: usize = 4 << 20;
const READING: OFlags = OFlags::NONBLOCK.union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// The running machine, or a copy of another's files.
#[derive(Clone, Debug)]
pub struct Machine {
    root: PathBuf,
    is_copy: bool,
    handle: Option<Arc<OwnedFd>>,
}

impl Machine {
    /// The running machine, whose `/` may be mounted at `host_root`, as in a pod.
    pub fn this(host_root: Option<&Path>) -> Self {
        Self { root: host_root.unwrap_or(Path::new("/")).into(), is_copy: false, handle: None }
    }

    /// Another machine, whose `sys`, `proc`, `etc` and so on are in the folder `root`.
    pub fn copy_at(root: &Path) -> io::Result<Self> {
        let root = root.canonicalize()?;
        root.read_dir()?;
        Ok(Self { root, is_copy: true, handle: None })
    }

    /// Whether this came from [`Machine::copy_at`].
    pub fn is_copy(&self) -> bool {
        self.is_copy
    }

    /// The same machine with its root held open, so that the kernel resolves each path in one call.
    /// It is for one burst of reads: it would not notice the root being replaced.
    pub fn held(&self) -> Self {
        let handle = rustix::fs::open(&self.root, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        Self { handle: handle.ok().map(Arc::new), ..self.clone() }
    }

    /// A file's text, trimmed. A FIFO never blocks it.
    pub fn read(&self, path: impl AsRef<Path>) -> io::Result<String> {
        Ok(read_text(self.open(path)?, FILE_LIMIT)?.trim().into())
    }

    /// Opens a file, which may be of any type, so that reading it never blocks.
    pub fn open(&self, path: impl AsRef<Path>) -> io::Result<File> {
        self.open_with(path.as_ref(), READING).map(File::from)
    }

    /// Holds a folder open, so that the way to it is not walked again for each of its files.
    pub fn folder(&self, path: impl Into<PathBuf>) -> io::Result<Folder<'_>> {
        let path = path.into();
        let handle = self.open_with(&path, OFlags::PATH | OFlags::DIRECTORY)?;
        Ok(Folder { machine: self, path, handle })
    }

    /// What is at `path`, after links.
    pub fn metadata(&self, path: impl AsRef<Path>) -> io::Result<std::fs::Metadata> {
        File::from(self.open_with(path.as_ref(), OFlags::PATH)?).metadata()
    }

    /// The names in a folder, sorted.
    pub fn list(&self, path: impl AsRef<Path>) -> io::Result<Vec<String>> {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut entries =
            RawDir::new(self.open_with(path.as_ref(), OFlags::DIRECTORY)?, &mut buffer);
        let mut names = Vec::new();
        while let Some(entry) = entries.next() {
            names.push(entry?.file_name().to_string_lossy().into_owned());
        }
        names.retain(|name| name != "." && name != "..");
        names.sort_unstable();
        Ok(names)
    }

    /// This process's path to something that exists on the machine.
    pub fn find(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        warren_host::rooted::find(&self.root, path.as_ref())
    }

    fn open_with(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let flags = flags | OFlags::CLOEXEC;
        if self.root == Path::new("/") {
            return Ok(rustix::fs::open(self.root.join(path), flags, Mode::empty())?);
        }
        if let Some(root) = &self.handle {
            match rustix::fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT) {
                // Linux before 5.6, a seccomp filter as old, or a rename anywhere in the meantime.
                Err(Errno::NOSYS | Errno::PERM | Errno::AGAIN) => {}
                opened => return Ok(opened?),
            }
        }
        Ok(rustix::fs::open(self.find(path)?, flags, Mode::empty())?)
    }
}

/// One of a machine's folders, held open.
pub struct Folder<'a> {
    machine: &'a Machine,
    path: PathBuf,
    handle: OwnedFd,
}

impl Folder<'_> {
    /// As [`Machine::open`], for a path relative to this folder.
    pub fn open(&self, path: &str) -> io::Result<File> {
        match rustix::fs::openat2(&self.handle, path, READING, Mode::empty(), ResolveFlags::BENEATH)
        {
            // `XDEV` is a link that leaves the folder.
            Err(Errno::XDEV | Errno::NOSYS | Errno::PERM | Errno::AGAIN) => {
                self.machine.open(self.path.join(path))
            }
            opened => Ok(opened?.into()),
        }
    }
}

/// All of `source`, or [`ErrorKind::FileTooLarge`] if that is more than `limit` bytes. It is taken
/// as UTF-8 unless a byte order mark says otherwise.
pub fn read_text(source: impl Read, limit: usize) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(4096);
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        let message = format!("it is over the limit of {} KiB", limit >> 10);
        return Err(io::Error::new(ErrorKind::FileTooLarge, message));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_resolve_inside_the_root_and_odd_files_never_hang() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("usr/lib")).unwrap();
        fs::write(root.join("usr/lib/fact"), "\u{feff} yes\r\n").unwrap();
        File::create(root.join("huge")).unwrap().set_len(FILE_LIMIT as u64 + 1).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, root.join("fifo"), Mode::RWXU).unwrap();
        for (link, target) in [("lib", "/usr/lib"), ("up", "../../usr"), ("loop", "loop")] {
            symlink(target, root.join(link)).unwrap();
        }

        let machine = Machine::copy_at(&root).unwrap();
        for machine in [machine.held(), machine] {
            for path in ["/lib/fact", "up/lib/fact", "/lib/../lib/fact"] {
                assert_eq!(machine.read(path).unwrap(), "yes", "{path}");
                assert_eq!(machine.find(path).unwrap(), root.join("usr/lib/fact"), "{path}");
            }
            assert_eq!(machine.list("/").unwrap(), ["fifo", "huge", "lib", "loop", "up", "usr"]);
            let beyond = machine.folder("/usr").unwrap().open("../lib/fact").unwrap();
            assert_eq!(read_text(beyond, 100).unwrap(), " yes\r\n");
            assert_eq!(machine.read("/fifo").unwrap(), "");
            assert_eq!(machine.read("/huge").unwrap_err().kind(), ErrorKind::FileTooLarge);
            assert_eq!(machine.find("/absent").unwrap_err().kind(), ErrorKind::NotFound);
            let endless = machine.read("/loop").unwrap_err();
            assert_eq!(Errno::from_io_error(&endless), Some(Errno::LOOP));
        }
    }
}
