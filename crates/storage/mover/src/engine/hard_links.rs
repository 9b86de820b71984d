//! Remembering where the first name of a file with several was copied to.
//!
//! A file whose other names lie outside the tree is never done with. So once too many wait, their
//! records move to a temporary file, and only an index of that stays in memory.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::inode::{Identity, Status};
use crate::split::digest;

const MOST_IN_MEMORY: usize = 1 << 13;
/// A record in the file is so many numbers, and then the path.
const NUMBERS: usize = 9;

#[derive(Clone, Debug, PartialEq)]
pub struct FirstName {
    /// From the top of the copy.
    pub path: PathBuf,
    /// How many names of `path` lead to the draft that the copy was written as, or in.
    pub draft_depth: usize,
    pub copy: Identity,
}

/// Empty until some name has been copied. Whoever copies it holds the lock meanwhile.
type Slot = Arc<Mutex<Option<FirstName>>>;

/// A file's device, inode, length and time. The last two count because an inode number can be
/// reused during a long copy, and some FUSE file systems repeat them.
type Key = [u64; 5];

#[derive(Default)]
pub struct HardLinks(Mutex<Records>);

#[derive(Default)]
struct Records {
    /// With the number of names copied. A file is forgotten after the last.
    recent: HashMap<Key, (u32, Slot)>,
    /// The files met since the last move to `spilled`.
    added: usize,
    spilled: Option<Spilled>,
}

struct Spilled {
    file: File,
    length: u64,
    /// Where each record is, by the digest of its key. A tree never needs twice its size to grow.
    index: BTreeMap<u64, u64>,
}

impl HardLinks {
    pub fn first_name(&self, file: &Status) -> Slot {
        let (mut records, key) = (self.0.lock(), key(file));
        if let Some((_, slot)) = records.recent.get(&key) {
            return Arc::clone(slot);
        }
        records.added += 1;
        if records.recent.len().min(records.added) >= MOST_IN_MEMORY {
            // Records that cannot be written stay in memory, which harms no copy.
            records.spill().ok();
            records.added = 0;
        }
        let earlier = records.spilled.as_ref().and_then(|spilled| spilled.find(key));
        let slot = Arc::new(Mutex::new(earlier));
        records.recent.insert(key, (0, Arc::clone(&slot)));
        slot
    }

    /// Counts one more name of `file` as copied.
    pub fn count(&self, file: &Status) {
        if let Entry::Occupied(mut known) = self.0.lock().recent.entry(key(file)) {
            known.get_mut().0 += 1;
            if known.get().0 >= file.names {
                known.remove();
            }
        }
    }
}

impl Records {
    /// Moves out each record that no thread is using.
    fn spill(&mut self) -> io::Result<()> {
        let spilled = match &mut self.spilled {
            Some(spilled) => spilled,
            none => {
                let file = tempfile::tempfile()?;
                none.insert(Spilled { file, length: 0, index: BTreeMap::new() })
            }
        };
        let (mut bytes, mut places) = (Vec::new(), Vec::new());
        for (key, (_, slot)) in self.recent.iter().filter(|(_, it)| Arc::strong_count(&it.1) == 1) {
            let Some(FirstName { path, draft_depth, copy }) = &*slot.lock() else { continue };
            places.push((*key, spilled.length + bytes.len() as u64));
            let path = path.as_os_str().as_bytes();
            let rest = [copy.device, copy.inode, *draft_depth as u64, path.len() as u64];
            bytes.extend(key.iter().chain(&rest).flat_map(|number| number.to_ne_bytes()));
            bytes.extend(path);
        }
        spilled.file.write_all_at(&bytes, spilled.length)?;
        spilled.length += bytes.len() as u64;
        for (key, place) in places {
            spilled.index.insert(digest(key), place);
            self.recent.remove(&key);
        }
        Ok(())
    }
}

impl Spilled {
    fn find(&self, wanted: Key) -> Option<FirstName> {
        let (place, mut numbers) = (*self.index.get(&digest(wanted))?, [[0; 8]; NUMBERS]);
        self.file.read_exact_at(numbers.as_flattened_mut(), place).ok()?;
        let [key @ .., device, inode, draft_depth, length] = numbers.map(u64::from_ne_bytes);
        let mut path = vec![0; length as usize];
        self.file.read_exact_at(&mut path, place + size_of_val(&numbers) as u64).ok()?;
        (key == wanted).then(|| FirstName {
            path: OsString::from_vec(path).into(),
            draft_depth: draft_depth as usize,
            copy: Identity { device, inode },
        })
    }
}

fn key(file: &Status) -> Key {
    let (Identity { device, inode }, time) = (file.identity, file.times.last_modification);
    [device, inode, file.length, time.tv_sec.cast_unsigned(), time.tv_nsec.cast_unsigned()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_first_name_is_found_again_after_it_has_left_memory() {
        let (links, any) =
            (HardLinks::default(), Status::of(tempfile::tempfile().unwrap()).unwrap());
        let identity = |inode| Identity { device: 1, inode };
        let file = |inode| Status { identity: identity(inode), names: 2, ..any.clone() };
        let first = |inode: u64| FirstName {
            path: format!("folder/{inode}").into(),
            draft_depth: inode as usize % 3,
            copy: identity(inode + 7),
        };
        let inodes = 0..3 * MOST_IN_MEMORY as u64;
        for inode in inodes.clone() {
            assert_eq!(links.first_name(&file(inode)).lock().replace(first(inode)), None);
            links.count(&file(inode));
            assert!(links.0.lock().recent.len() <= MOST_IN_MEMORY + 1);
        }
        for inode in inodes {
            assert_eq!(*links.first_name(&file(inode)).lock(), Some(first(inode)));
        }
    }
}
