//! Scratch folders, users, and a description of a tree that two copies can be compared by.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, io, panic, thread};

use rustix::fs::{CWD, FileType, Gid, Mode, Uid, mknodat};
use rustix::process::geteuid;
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use rustix::time::{ClockId, clock_gettime};
use tempfile::TempDir;
use warren_mover::{Confined, Error, Progress, Staging, Totals};

pub const USER: u32 = 61_234;
pub const PROJECT_GROUP: u32 = 61_235;

/// A temporary folder that holds the folders `from` and `to`.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        scratch.chmod("", 0o755);
        scratch.make(&["from/", "to/"]);
        scratch
    }

    /// `a/` makes a folder, `a -> b` a symbolic link, and `a` a file that holds its own path.
    pub fn with(paths: &[&str]) -> Self {
        let scratch = Self::new();
        scratch.make(paths);
        scratch
    }

    pub fn make(&self, paths: &[&str]) {
        for path in paths {
            match path.split_once(" -> ") {
                Some((link, target)) => symlink(target, self.with_parents(link)).unwrap(),
                None if path.ends_with('/') => fs::create_dir_all(self.at(path)).unwrap(),
                None => self.write(path, path),
            }
        }
    }

    pub fn at(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(path)
    }

    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        fs::write(self.with_parents(path), contents).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.at(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn special(&self, path: &str, kind: FileType, device: u64) {
        mknodat(CWD, self.with_parents(path), kind, Mode::from(0o644), device).unwrap();
    }

    pub fn chmod(&self, path: &str, mode: u32) {
        fs::set_permissions(self.at(path), Permissions::from_mode(mode)).unwrap();
    }

    pub fn status(&self, path: &str) -> fs::Metadata {
        fs::symlink_metadata(self.at(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn mode(&self, path: &str) -> u32 {
        self.status(path).mode() & 0o7777
    }

    /// Everything beneath `path` but folders that hold something, in order.
    pub fn leaves(&self, path: &str) -> Vec<String> {
        let all: Vec<_> = self.describe(path).into_keys().skip(1).collect();
        let is_leaf = |path: &&PathBuf| !all.iter().any(|other| other.parent() == Some(path));
        all.iter().filter(is_leaf).map(|path| path.display().to_string()).collect()
    }

    /// Type, mode, owner, time and contents of `path` and of everything beneath it.
    pub fn describe(&self, path: &str) -> BTreeMap<PathBuf, String> {
        let top = self.at(path);
        let mut found = BTreeMap::new();
        let mut waiting = vec![top.clone()];
        while let Some(path) = waiting.pop() {
            let status = fs::symlink_metadata(&path).unwrap();
            let mut contents = DefaultHasher::new();
            if status.is_dir() {
                waiting.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
            } else if status.is_file() {
                fs::read(&path).unwrap().hash(&mut contents);
            } else {
                (fs::read_link(&path).ok(), status.rdev()).hash(&mut contents);
            }
            let (mode, owner, group) = (status.mode(), status.uid(), status.gid());
            let (time, contents) = (status.modified().unwrap(), contents.finish());
            let description = format!("{mode:o} {owner}:{group} {time:?} {contents:x}");
            found.insert(path.strip_prefix(&top).unwrap().to_owned(), description);
        }
        found
    }

    #[track_caller]
    pub fn assert_same(&self, original: &str, copy: &str) {
        assert_eq!(self.describe(original), self.describe(copy));
    }

    pub fn copy(&self, source: &str, destination: &str) -> Result<Totals, Error> {
        let progress = Progress::default();
        warren_mover::copy(&self.at(source), &self.at(destination), &progress)?;
        Ok(progress.totals())
    }

    /// From the root `from` to the root `to`.
    pub fn staging(&self, source: &str, destination: &str) -> Staging {
        Staging {
            source: Confined { root: self.at("from"), path: source.to_owned() },
            destination: Confined { root: self.at("to"), path: destination.to_owned() },
            create_destination: true,
            ..Staging::default()
        }
    }

    /// Every name beneath `path` that is not a folder's, with what tells its file from a later one.
    pub fn births(&self, path: &str) -> BTreeMap<String, (u64, SystemTime)> {
        let birth = |leaf: String| {
            let status = self.status(&format!("{path}/{leaf}"));
            (leaf, (status.ino(), status.created().unwrap()))
        };
        self.leaves(path).into_iter().map(birth).collect()
    }

    pub fn stage(&self, source: &str, destination: &str) -> Result<PathBuf, Error> {
        stage(&self.staging(source, destination))
    }

    fn with_parents(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = self.at(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }
}

impl Drop for Scratch {
    /// Opens up read-only folders, which could not be removed otherwise.
    fn drop(&mut self) {
        let mut waiting = vec![self.at("")];
        while let Some(folder) = waiting.pop() {
            let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            waiting.extend(folders.map(|entry| entry.path()));
        }
    }
}

pub fn stage(staging: &Staging) -> Result<PathBuf, Error> {
    warren_mover::stage(staging, &Progress::default())
}

/// A time after that of every file made so far, and before that of any to come. Files are dated
/// by a clock that moves in steps.
pub fn moment_apart() -> SystemTime {
    let now = SystemTime::now();
    let as_files_have_it = now.duration_since(UNIX_EPOCH).unwrap().try_into().unwrap();
    while clock_gettime(ClockId::RealtimeCoarse) <= as_files_have_it {
        thread::yield_now();
    }
    now
}

#[track_caller]
pub fn assert_starts(error: &Error, cause: &str, path: &Path) {
    let message = error.to_string();
    let first = message.split("; ").next().unwrap();
    assert!(first.starts_with(cause) && first.ends_with(&format!("{path:?}")), "{message}");
}

/// Bytes in which no block repeats, so that a range in the wrong place shows.
pub fn noise(length: usize) -> Vec<u8> {
    let block: Vec<u8> = (0..4093_u32).map(|n| (n * n % 251) as u8 + 1).collect();
    let mut bytes = block.repeat(length / block.len() + 1);
    bytes.truncate(length);
    for (index, chunk) in bytes.chunks_exact_mut(4096).enumerate() {
        chunk[..8].copy_from_slice(&(index as u64).to_le_bytes());
    }
    bytes
}

/// Runs `test` without privileges: if the suite runs as root, on a thread that has become [`USER`].
pub fn as_user<T: Send>(test: impl FnOnce() -> T + Send) -> T {
    let unprivileged = || {
        if geteuid().is_root() {
            let (user, group) = (Uid::from_raw(USER), Gid::from_raw(USER));
            set_thread_groups(&[Gid::from_raw(PROJECT_GROUP)]).unwrap();
            set_thread_res_gid(group, group, group).unwrap();
            set_thread_res_uid(user, user, user).unwrap();
        }
        test()
    };
    let outcome = thread::scope(|scope| scope.spawn(unprivileged).join());
    outcome.unwrap_or_else(|cause| panic::resume_unwind(cause))
}

/// Whether a test that needs root must be skipped.
pub fn lacks_root() -> bool {
    let is_lacking = !geteuid().is_root();
    if is_lacking {
        skip("it needs root");
    }
    is_lacking
}

pub fn skip(reason: &str) {
    let test = thread::current().name().unwrap_or("a test").to_owned();
    assert!(env::var_os("CI").is_none(), "{test} cannot run: {reason}");
    // The test harness would swallow `eprintln!`.
    let _ = writeln!(io::stderr(), "skipped {test}: {reason}");
}

/// Another process, which has a file open for writing until this is dropped.
pub struct Writer(Child);

impl Writer {
    pub fn of(path: &Path) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-ec", r#"exec 3>>"$0"; echo; read -r _"#]).arg(path);
        let mut child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        Self(child)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}
