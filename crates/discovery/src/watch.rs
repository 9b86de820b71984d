//! Noticing changes in a folder that need not exist yet.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::thread;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use crate::machine::Machine;

/// The inotify events to watch. Not `MODIFY`: a file that is being rewritten is empty at first.
const EVENTS: WatchFlags = WatchFlags::CLOSE_WRITE
    .union(WatchFlags::CREATE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::ONLYDIR);

/// Keeps a watch going until it is dropped.
#[derive(Debug)]
#[must_use]
pub struct Watch {
    /// The thread ends when this closes.
    _alive: PipeWriter,
}

impl Watch {
    /// Calls `changed`, from a thread of its own, whenever what is in `folder` may have changed,
    /// until the returned value is dropped. The folder may be made, replaced or removed later.
    pub fn start(
        machine: &Machine,
        folder: impl Into<PathBuf>,
        changed: impl Fn() + Send + 'static,
    ) -> io::Result<Self> {
        let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let mut watcher = Watcher {
            machine: machine.clone(),
            folder: folder.into(),
            queue,
            watched: BTreeMap::new(),
        };
        watcher.update_watches()?;
        let (stopped, alive) = io::pipe()?;
        thread::Builder::new().name("watch".into()).spawn(move || {
            while watcher.wait(&stopped) {
                if watcher.has_changes() {
                    // What is watched already stays so, and the next event tries again.
                    watcher.update_watches().ok();
                    changed();
                }
            }
        })?;
        Ok(Self { _alive: alive })
    }
}

struct Watcher {
    machine: Machine,
    folder: PathBuf,
    queue: OwnedFd,
    /// For a folder above ours, the one name in it that matters.
    watched: BTreeMap<i32, Option<OsString>>,
}

impl Watcher {
    /// Watches each folder on the way to ours, from the top, so that none is made unseen.
    fn update_watches(&mut self) -> io::Result<()> {
        let mut watched = BTreeMap::new();
        let mut path = PathBuf::from("/");
        let names = self.folder.iter().filter(|name| *name != "/");
        for next in names.map(Some).chain([None]) {
            let Ok(found) = self.machine.find(&path) else { break };
            match inotify::add_watch(&self.queue, found, EVENTS) {
                Ok(id) => _ = watched.insert(id, next.map(OsString::from)),
                Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => {}
                Err(error) => return Err(error.into()),
            }
            path.extend(next);
        }
        for stale in self.watched.keys().filter(|id| !watched.contains_key(id)) {
            inotify::remove_watch(&self.queue, *stale).ok();
        }
        self.watched = watched;
        Ok(())
    }

    /// Whether there are events, and not an order to stop.
    fn wait(&self, stopped: &PipeReader) -> bool {
        let mut both =
            [PollFd::new(stopped, PollFlags::IN), PollFd::new(&self.queue, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut both, None)).is_ok() && both[0].revents().is_empty()
    }

    fn has_changes(&self) -> bool {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.queue, &mut buffer);
        let mut has_changes = false;
        while let Ok(event) = events.next() {
            has_changes |= match (self.watched.get(&event.wd()), event.file_name()) {
                (Some(Some(wanted)), Some(name)) => wanted.as_bytes() == name.to_bytes(),
                (Some(_), _) => true,
                (None, _) => event.events().contains(ReadFlags::QUEUE_OVERFLOW),
            };
            if has_changes && events.is_buffer_empty() {
                break;
            }
        }
        has_changes
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::sync::mpsc::{self, RecvTimeoutError};
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_folder_is_followed_through_being_made_and_replaced() {
        let patience = Duration::from_secs(60);
        let root = tempfile::tempdir().unwrap();
        let machine = Machine::this(Some(root.path()));
        let (sender, seen) = mpsc::channel();
        let reader = machine.clone();
        let report = move || _ = sender.send(reader.read("/a/b/file").ok());
        let watch = Watch::start(&machine, "/a/b", report).unwrap();
        let see = |text| while seen.recv_timeout(patience).unwrap().as_deref() != text {};

        for round in ["first", "second"] {
            fs::create_dir_all(root.path().join("a/b")).unwrap();
            for text in [round, "rewritten"] {
                fs::write(root.path().join("a/b/file"), text).unwrap();
                see(Some(text));
            }
            fs::rename(root.path().join("a"), root.path().join(round)).unwrap();
            see(None);
        }

        drop(watch);
        let end = std::iter::repeat_with(|| seen.recv_timeout(patience)).find_map(Result::err);
        assert_eq!(end, Some(RecvTimeoutError::Disconnected));
    }
}
