//! Remembering where the first name of a file with several was copied to.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::OsString;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::folder::Folder;
use crate::inode::{Identity, Status};

pub struct FirstName {
    pub folder: Arc<Folder>,
    pub name: OsString,
    pub copy: Identity,
}

/// Empty until some name has been copied. Whoever copies it holds the lock meanwhile.
type Slot = Arc<Mutex<Option<FirstName>>>;

/// Length and time are compared too, because an inode number can be reused during a long copy,
/// and some FUSE file systems repeat them.
type Key = (Identity, u64, i64, i64);

/// Each file is forgotten once the last of its names has been copied.
#[derive(Default)]
pub struct HardLinks(Mutex<HashMap<Key, (u32, Slot)>>);

impl HardLinks {
    pub fn first_name(&self, file: &Status) -> Slot {
        Arc::clone(&self.0.lock().entry(key(file)).or_default().1)
    }

    /// Counts one more name of `file` as copied.
    pub fn count(&self, file: &Status) {
        if let Entry::Occupied(mut known) = self.0.lock().entry(key(file)) {
            known.get_mut().0 += 1;
            if known.get().0 >= file.names {
                known.remove();
            }
        }
    }
}

fn key(file: &Status) -> Key {
    let modified = file.times.last_modification;
    (file.identity, file.length, modified.tv_sec, modified.tv_nsec)
}
