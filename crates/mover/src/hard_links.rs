//! Remembering where the first name of a file with several was copied to.

use std::collections::HashMap;
use std::ffi::OsString;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::folder::Folder;
use crate::inode::{Identity, Status};

/// Empty until some name has been created. Whoever creates it holds the lock meanwhile.
pub type FirstName = Arc<Mutex<Option<(Arc<Folder>, OsString)>>>;

/// Length and time are compared too, because an inode number can be reused during a long copy,
/// and some FUSE file systems repeat them.
type Key = (Identity, u64, i64, i64);

/// Each file is forgotten once the last of its names has been seen.
#[derive(Default)]
pub struct HardLinks(Mutex<HashMap<Key, (u32, FirstName)>>);

impl HardLinks {
    /// To be called once for each name.
    pub fn first_name(&self, file: &Status) -> FirstName {
        let modified = file.times.last_modification;
        let key = (file.identity, file.length, modified.tv_sec, modified.tv_nsec);
        let mut files = self.0.lock();
        let (seen, first_name) = files.remove(&key).unwrap_or_default();
        if seen + 1 < file.names {
            files.insert(key, (seen + 1, Arc::clone(&first_name)));
        }
        first_name
    }
}
