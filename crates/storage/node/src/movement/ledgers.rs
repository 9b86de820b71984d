//! What this node remembers of the copies that may be made again, so that those skip what is unchanged.
//!
//! A ledger lies in a file that has no name, and goes with the agent. Losing one only costs a copy.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, memfd_create};
use warren_api::nnf::MovementEnd;
use warren_mover::{Ledger, Staging};

use super::ends::{full_path, is_global};

const MOST_LEDGERS: usize = 64;
const MOST_BYTES: u64 = 2 * Ledger::LARGEST;

/// By the copy that they are of. The one that was used last comes first.
#[derive(Default)]
pub struct Ledgers(Mutex<VecDeque<(String, Arc<File>)>>);

/// The same for each copy between the same two places, wherever their storage is mounted.
pub fn key_of(user: u32, staging: &Staging, [from, to]: [Option<&MovementEnd>; 2]) -> String {
    let places = [(from, &staging.source), (to, &staging.destination)].map(|(end, place)| {
        match is_global(end) {
            true => full_path(place),
            false => {
                let storage = end
                    .and_then(|it| it.storage_reference.as_ref())
                    .map(|it| (&it.namespace, &it.name));
                format!("{storage:?} {:?} {}", place.root.file_name(), place.path)
            }
        }
    });
    format!("{user} {places:?} {}", staging.pattern)
}

impl Ledgers {
    /// The ledger for the copy `key`, and the path by which a worker can open it while it is kept.
    pub fn open(&self, key: String) -> Option<(Arc<File>, PathBuf)> {
        let mut all = self.0.lock();
        let known = all.iter().position(|(other, _)| *other == key).and_then(|it| all.remove(it));
        let new = || Some(Arc::new(memfd_create("ledger", MemfdFlags::CLOEXEC).ok()?.into()));
        let file: Arc<File> = known.map(|(_, file)| file).or_else(new)?;
        all.push_front((key, file.clone()));
        let mut bytes = 0;
        all.truncate(MOST_LEDGERS);
        all.retain(|(_, file)| {
            bytes += file.metadata().map_or(0, |it| it.len());
            bytes <= MOST_BYTES
        });
        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        Some((file, path.into()))
    }
}

/// A worker's hold on a ledger. It has to be taken before the worker becomes the user.
pub struct Borrowed {
    file: File,
    pub ledger: Arc<Ledger>,
}

impl Borrowed {
    /// Nothing if another worker has it.
    pub fn at(path: &Path) -> Option<Self> {
        let file = File::options().read(true).write(true).open(path).ok()?;
        file.try_lock().ok()?;
        Some(Self { ledger: Arc::new(Ledger::read(&file)), file })
    }

    pub fn save(mut self) -> io::Result<()> {
        self.file.set_len(0)?;
        self.file.rewind()?;
        self.ledger.write(&self.file)
    }
}
