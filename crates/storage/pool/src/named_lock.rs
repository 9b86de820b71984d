//! Locks among this process's threads, for things that are known only by name.

use std::collections::BTreeSet;

use parking_lot::{Condvar, Mutex};

static TAKEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
static ENDED: Condvar = Condvar::new();

/// Held until it is dropped.
pub struct NamedLock(String);

impl NamedLock {
    pub fn take(name: &str) -> Self {
        let mut taken = TAKEN.lock();
        while !taken.insert(name.into()) {
            ENDED.wait(&mut taken);
        }
        Self(name.into())
    }
}

impl Drop for NamedLock {
    fn drop(&mut self) {
        TAKEN.lock().remove(&self.0);
        ENDED.notify_all();
    }
}
