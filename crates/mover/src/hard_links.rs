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

#[derive(Default)]
pub struct HardLinks(Mutex<HashMap<Key, FirstName>>);

impl HardLinks {
    pub fn first_name(&self, file: &Status) -> FirstName {
        let modified = file.times.last_modification;
        let key = (file.identity, file.length, modified.tv_sec, modified.tv_nsec);
        Arc::clone(self.0.lock().entry(key).or_default())
    }
}
