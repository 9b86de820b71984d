//! The machine's live processes, as `/proc` shows them. A process can end between any two reads,
//! and whatever cannot be read of it counts as empty.

use std::collections::HashSet;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use warren_host::process::{Process, Stat, ids_in};

/// Fields of `/proc/<id>/stat`.
const STATE: usize = 3;
const PARENT: usize = 4;
const FLAGS: usize = 9;
const THREADS: usize = 20;
const START_TIME: usize = 22;
const MEMORY_SIZE: usize = 23;
const START_OF_CODE: usize = 26;
const KERNEL_THREAD_FLAG: u64 = 0x0020_0000;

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
    /// In clock ticks since the boot. It tells the process from a later one with the same id.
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
            let stat = Stat::read(id);
            let flags = stat.as_ref().and_then(|stat| stat.field::<u64>(FLAGS));
            if flags.is_some_and(|flags| flags & KERNEL_THREAD_FLAG != 0) {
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

impl Entry {
    /// Nothing for a zombie, which can no longer write.
    fn of(id: u32, stat: Stat) -> Option<Self> {
        let thread = match stat.field(STATE)? {
            'Z' | 'X' if stat.field::<u64>(THREADS)? <= 1 => return None,
            'Z' | 'X' => {
                ids_in(&format!("/proc/{id}/task")).ok()?.into_iter().find(|it| *it != id)?
            }
            _ => id,
        };
        let (parent, started) = (stat.field(PARENT)?, stat.field(START_TIME)?);
        Some(Self { id, parent, started, name: stat.name, thread })
    }

    pub fn is(&self, other: &Self) -> bool {
        (self.id, self.started) == (other.id, other.started)
    }

    fn is_alive(&self) -> bool {
        Stat::read(self.id).and_then(|stat| Self::of(self.id, stat)).is_some_and(|it| it.is(self))
    }

    /// Returns when the process has ended.
    pub async fn ended(&self) -> io::Result<()> {
        match Process::open(self.id)?.filter(|_| self.is_alive()) {
            Some(process) => process.ended().await,
            None => Ok(()),
        }
    }

    /// Whether it is `user`'s, and so was whoever gave it its environment.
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

    /// The variables that its program was started with, each ended by a zero byte.
    pub fn environment(&self) -> Vec<u8> {
        let environment = self.read("environ");
        if !environment.is_empty() {
            return environment;
        }
        // It also reads as empty in the middle of an exec, until the new program is loaded.
        let is_loading = |stat: Stat| {
            stat.field(START_OF_CODE) == Some(0u64) && stat.field(MEMORY_SIZE) > Some(0u64)
        };
        for _ in 0..MOST_PAUSES_FOR_EXEC {
            if !Stat::read(self.thread).is_some_and(is_loading) {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        self.read("environ")
    }

    /// Whether it has a file, a mapping or its working folder at or beneath one of `places`. Only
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

    fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.thread).into()
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_default()
    }
}
