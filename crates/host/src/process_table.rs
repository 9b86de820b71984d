//! The machine's live processes, as `/proc` shows them. A process can end between any two reads,
//! and whatever cannot be read of it counts as empty.
//!
//! Only `stat` is left to procfs. Its readers of `status` and `maps` fail on a name or a path that
//! is not UTF-8, which would hide the process.

use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use procfs_core::process::{Stat, StatFlags};
use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};

use crate::mount_table;
use crate::process::{Process, ids_in, is_zombie, stat};

/// Keys of `/proc/<id>/auxv`.
const AT_UID: usize = 11;
const AT_SECURE: usize = 23;

/// On a machine where processes come and go all the time, no listing is ever the last.
const MOST_LISTINGS: usize = 10;
const MOST_PAUSES_FOR_EXEC: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub id: u32,
    pub parent: u32,
    /// The start time, in clock ticks since the boot. It tells the process from a later one with the same id.
    pub started: u64,
    pub name: String,
    /// A live thread, through which to read. The first one may have ended before the others.
    thread: u32,
}

/// Has `inspect` look at each live process but this one and the kernel's own.
pub fn scan<T>(inspect: impl Fn(&Entry) -> T) -> io::Result<Vec<(Entry, T)>> {
    let (mut seen, mut found) = (HashSet::from([std::process::id()]), Vec::new());
    for _ in 0..MOST_LISTINGS {
        let mut has_any_ended = false;
        for id in ids_in("/proc")?.into_iter().filter(|id| seen.insert(*id)) {
            let stat = stat(id);
            if stat.as_ref().is_some_and(|it| it.flags & StatFlags::PF_KTHREAD.bits() != 0) {
                continue;
            }
            let inspected = stat.and_then(|stat| Entry::of(id, stat)).map(|it| (inspect(&it), it));
            match inspected.filter(|(_, entry)| entry.is_alive()) {
                Some((finding, entry)) => found.push((entry, finding)),
                None => has_any_ended = true,
            }
        }
        // A process that ended before it was inspected may have left a child that is not listed.
        if !has_any_ended {
            break;
        }
    }
    Ok(found)
}

/// For each process, a figure that changes whenever one of its children ends. It is 0 until then.
///
/// The figure counts page faults, since the kernel adds those of a child to its parent's account.
pub fn ended_children() -> io::Result<HashMap<u32, u64>> {
    let mut figures = HashMap::<_, u64>::new();
    for stat in ids_in("/proc")?.into_iter().filter_map(stat) {
        *figures.entry(stat.pid.cast_unsigned()).or_default() += stat.cminflt;
        if stat.state == 'Z' {
            *figures.entry(stat.ppid.cast_unsigned()).or_default() += stat.minflt + stat.cminflt;
        }
    }
    Ok(figures)
}

impl Entry {
    /// The entry of a process, unless it is a zombie, which can no longer write.
    fn of(id: u32, stat: Stat) -> Option<Self> {
        let thread = match stat.state {
            _ if is_zombie(&stat) => return None,
            'Z' | 'X' => {
                ids_in(&format!("/proc/{id}/task")).ok()?.into_iter().find(|it| *it != id)?
            }
            _ => id,
        };
        let (parent, started) = (stat.ppid.cast_unsigned(), stat.starttime);
        Some(Self { id, parent, started, name: stat.comm, thread })
    }

    /// Whether both entries are of one process.
    pub fn is(&self, other: &Self) -> bool {
        (self.id, self.started) == (other.id, other.started)
    }

    fn is_alive(&self) -> bool {
        stat(self.id).and_then(|stat| Self::of(self.id, stat)).is_some_and(|it| it.is(self))
    }

    /// Returns when the process has ended.
    pub async fn ended(&self) -> io::Result<()> {
        match Process::open(self.id)?.filter(|_| self.is_alive()) {
            Some(process) => process.ended().await,
            None => Ok(()),
        }
    }

    /// Whether the process is `user`'s, and so was the process that gave it its environment.
    pub fn belongs_to(&self, user: u32) -> bool {
        let status = self.read("status");
        let status = String::from_utf8_lossy(&status);
        let ids = status.lines().find_map(|line| line.strip_prefix("Uid:"));
        let real = ids.and_then(|ids| ids.split_whitespace().next()?.parse().ok());
        real == Some(user) && self.caller_of_setuid_program().is_none_or(|it| it == user as usize)
    }

    /// A program such as `sudo` makes itself root's, and keeps the environment of its caller.
    fn caller_of_setuid_program(&self) -> Option<usize> {
        let vector = self.read("auxv");
        let words = Vec::from_iter(vector.as_chunks().0.iter().map(|it| usize::from_ne_bytes(*it)));
        let value = |key| words.as_chunks().0.iter().find(|[it, _]| *it == key).map(|[_, it]| *it);
        value(AT_UID).filter(|_| value(AT_SECURE) == Some(1))
    }

    /// The variables that the process's program was started with, each ended by a zero byte.
    pub fn environment(&self) -> Vec<u8> {
        let environment = self.read("environ");
        if !environment.is_empty() {
            return environment;
        }
        // `environ` also reads as empty in the middle of an exec, until the new program is loaded.
        let is_loading = |stat: Stat| stat.startcode == 0 && stat.vsize > 0;
        for _ in 0..MOST_PAUSES_FOR_EXEC {
            if !stat(self.thread).is_some_and(is_loading) {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        self.read("environ")
    }

    /// Whether the process has a file, a mapping or its working folder at or beneath one of `places`. Only
    /// names are compared, since touching a file could hang on a file system that is away.
    pub fn holds_any(&self, places: &[PathBuf]) -> bool {
        let is_within = |path: &[u8]| {
            let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
            let mut rests =
                places.iter().filter_map(|it| path.strip_prefix(it.as_os_str().as_bytes()));
            rests.any(|rest| rest.is_empty() || rest.starts_with(b"/"))
        };
        let descriptors = fs::read_dir(self.path("fd")).into_iter().flatten().flatten();
        let links = [self.path("cwd"), self.path("root")].into_iter();
        let links = links.chain(descriptors.map(|entry| entry.path()));
        let mut targets = links.filter_map(|link| fs::read_link(link).ok());
        targets.any(|target| is_within(&target.into_os_string().into_vec()))
            || self.read("maps").split(|&byte| byte == b'\n').any(|line| {
                line.iter().position(|&byte| byte == b'/').is_some_and(|at| is_within(&line[at..]))
            })
    }

    /// The device and the inode number of each file that the process can write to, through a
    /// descriptor or a shared mapping.
    pub fn written_files(&self) -> Vec<(u64, u64)> {
        let links = fs::read_dir(self.path("fd")).into_iter().flatten().flatten();
        // The mode of a descriptor's link says how its file was opened.
        let writable = links.filter(|link| link.metadata().is_ok_and(|it| it.mode() & 0o200 != 0));
        let opened = writable.filter_map(|link| {
            let it = statx(CWD, link.path(), AtFlags::STATX_DONT_SYNC, StatxFlags::INO).ok()?;
            Some((makedev(it.stx_dev_major, it.stx_dev_minor), it.stx_ino))
        });
        let maps = self.read("maps");
        let maps = String::from_utf8_lossy(&maps);
        let mapped = maps.lines().filter_map(|line| {
            let [_, rights, _, device, inode] = *Vec::from_iter(line.split(' ')).first_chunk()?;
            let (major, minor) = device.split_once(':')?;
            let [major, minor] = [major, minor].map(|it| u32::from_str_radix(it, 16).ok());
            let file = (makedev(major?, minor?), inode.parse().ok()?);
            (rights.contains('w') && rights.ends_with('s')).then_some(file)
        });
        opened.chain(mapped).collect()
    }

    /// The process's mounts, if it is in the Kubernetes pod with this UID. A pod's cgroup is named for
    /// that, with `_` for `-` under systemd.
    pub fn mounts_in_pod(&self, uid: &str) -> Vec<mount_table::Entry> {
        let cgroups = String::from_utf8_lossy(&self.read("cgroup")).replace('_', "-");
        match !uid.is_empty() && cgroups.contains(&format!("pod{uid}")) {
            true => mount_table::entries_in(&self.read("mountinfo")),
            false => Vec::new(),
        }
    }

    /// Opens the mount namespace of this very process.
    pub fn mount_namespace(&self) -> io::Result<fs::File> {
        let namespace = fs::File::open(self.path("ns/mnt"))?;
        if self.is_alive() { Ok(namespace) } else { Err(io::ErrorKind::NotFound.into()) }
    }

    fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.thread).into()
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::io::{Read, Write};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_child_that_has_ended_shows_whether_or_not_it_has_been_waited_for() {
        // `cat` waits for no child, and so leaves the shell's as a zombie.
        for script in ["read -r _; /bin/true; exec cat", "read -r _; sleep 0.1 & exec cat"] {
            let mut shell = Command::new("sh");
            let mut shell = shell.args(["-c", script]).stdin(Stdio::piped()).spawn().unwrap();
            let (id, mut input) = (shell.id(), shell.stdin.take().unwrap());
            assert_eq!(ended_children().unwrap()[&id], 0);
            input.write_all(b"\n").unwrap();
            let has_shown = (0..3000).any(|_| {
                std::thread::sleep(Duration::from_millis(10));
                ended_children().unwrap()[&id] > 0
            });
            drop(input);
            assert!(shell.wait().unwrap().success() && has_shown, "{script}");
        }
    }

    #[test]
    fn a_process_whose_name_files_and_environment_are_not_utf8_is_seen_whole() {
        let (top, odd) = (tempfile::tempdir().unwrap(), OsStr::from_bytes(b"caf\xe9) ("));
        let place = top.path().canonicalize().unwrap().join(odd);
        let script = r#"cp /bin/sh "$0" && exec "$0" -c 'echo; read -r _'"#;
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).arg(&place).env("ODD", odd);
        let mut child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();

        let all = scan(|_| ()).unwrap();
        let (entry, ()) = all.iter().find(|(entry, ())| entry.id == child.id()).unwrap();
        assert_eq!((&*entry.name, entry.parent), ("caf\u{fffd}) (", std::process::id()));
        assert!(entry.belongs_to(rustix::process::getuid().as_raw()) && entry.holds_any(&[place]));
        assert!(entry.environment().split(|&byte| byte == 0).any(|it| it == b"ODD=caf\xe9) ("));
        child.wait().unwrap();
    }
}
