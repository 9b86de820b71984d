//! Taking turns at things that are known only by name.

use std::collections::BTreeSet;

use parking_lot::{Condvar, Mutex};

static TAKEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
static ENDED: Condvar = Condvar::new();

/// While this lasts, no other thread has a turn of the same name.
pub struct Turn(String);

impl Turn {
    pub fn at(name: &str) -> Self {
        let mut taken = TAKEN.lock();
        while !taken.insert(name.into()) {
            ENDED.wait(&mut taken);
        }
        Self(name.into())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        TAKEN.lock().remove(&self.0);
        ENDED.notify_all();
    }
}
