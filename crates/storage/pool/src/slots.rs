//! A record on a bare device, for pools whose node may have no disk of its own.
//!
//! A device has no rename, so it holds two copies that are replaced one after the other. A write
//! that is cut short spoils one at most, and so does a block that goes bad later.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use sha2::{Digest, Sha256};
use warren_host::files::During;

use crate::Result;
use crate::device::zero;

/// The size of a device that holds a record.
pub const DEVICE_BYTES: u64 = 2 * SLOT_BYTES;
const SLOT_BYTES: u64 = 8 << 20;
/// A slot is this, the sequence number, the length, the checksum, and then the content.
const MAGIC: &[u8; 16] = b"warren record 1\n";
const HEADER_BYTES: usize = MAGIC.len() + 8 + 8 + 32;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Revision {
    /// Of two revisions, the later has the greater. That of a newly formatted device is 0.
    pub sequence: u64,
    pub content: Vec<u8>,
}

/// Makes a new device into one that holds the empty revision.
pub fn format(device: &Path) -> Result<()> {
    zero(device)?;
    Ok(write(device, &Revision::default()).during("write", device)?)
}

/// Goes by the first bytes alone. On a job's device those are LVM's or ZFS's, whereas the job
/// could put anything where the second copy would be.
pub fn is_formatted(device: &Path) -> io::Result<bool> {
    let mut start = [0; MAGIC.len()];
    File::open(device)?.read_exact_at(&mut start, 0)?;
    Ok(start == *MAGIC)
}

/// The latest whole revision.
pub fn read(device: &Path) -> io::Result<Revision> {
    let device = File::open(device)?;
    device.lock_shared()?;
    let (first, second) = (read_slot(&device, 0), read_slot(&device, 1));
    match (first, second) {
        (Ok(a), Ok(b)) => Ok(if a.sequence > b.sequence { a } else { b }),
        (a, b) => a.or(b),
    }
}

/// Returns once `revision` is on the device.
pub fn write(device: &Path, revision: &Revision) -> io::Result<()> {
    let Revision { sequence, content } = revision;
    if (HEADER_BYTES + content.len()) as u64 > SLOT_BYTES {
        return Err(io::Error::other("the record is full; release some allocations"));
    }
    let numbers = [sequence.to_le_bytes(), (content.len() as u64).to_le_bytes()].concat();
    let slot = [MAGIC, &numbers[..], &checksum(*sequence, content), content].concat();

    let device = File::options().read(true).write(true).open(device)?;
    device.lock()?;
    let sequence = |index| read_slot(&device, index).ok().map(|revision| revision.sequence);
    // The better copy goes last, in case it is the only good one.
    for index in if sequence(0) < sequence(1) { [0, 1] } else { [1, 0] } {
        device.write_all_at(&slot, index * SLOT_BYTES)?;
        device.sync_data()?;
    }
    Ok(())
}

fn read_slot(device: &File, index: u64) -> io::Result<Revision> {
    let damaged = || io::Error::other("the record is damaged");
    let mut header = [0; HEADER_BYTES];
    device.read_exact_at(&mut header, index * SLOT_BYTES)?;
    let rest = header.strip_prefix(MAGIC).ok_or_else(damaged)?;
    let (words, _) = rest.as_chunks::<8>();
    let (sequence, length) = (u64::from_le_bytes(words[0]), u64::from_le_bytes(words[1]));
    if length > SLOT_BYTES - HEADER_BYTES as u64 {
        return Err(damaged());
    }
    let mut content = vec![0; length as usize];
    device.read_exact_at(&mut content, index * SLOT_BYTES + HEADER_BYTES as u64)?;
    let is_whole = rest.ends_with(&checksum(sequence, &content));
    is_whole.then_some(Revision { sequence, content }).ok_or_else(damaged)
}

fn checksum(sequence: u64, content: &[u8]) -> [u8; 32] {
    Sha256::new().chain_update(sequence.to_le_bytes()).chain_update(content).finalize().into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tempfile::NamedTempFile;

    use super::*;

    fn device() -> NamedTempFile {
        let device = NamedTempFile::new().unwrap();
        device.as_file().set_len(DEVICE_BYTES).unwrap();
        device
    }

    fn revision(sequence: u64) -> Revision {
        Revision { sequence, content: format!("version {sequence}").into_bytes() }
    }

    fn spoil(device: &NamedTempFile, slot: u64, at: u64) {
        device.as_file().write_all_at(&[0xff], slot * SLOT_BYTES + at).unwrap();
    }

    #[test]
    fn damage_is_never_taken_for_a_new_pool() {
        let device = device();
        assert!(!is_formatted(device.path()).unwrap());
        write(device.path(), &revision(2)).unwrap();
        let huge = Revision { sequence: 3, content: vec![0; SLOT_BYTES as usize] };
        assert!(write(device.path(), &huge).unwrap_err().to_string().contains("full"));
        assert_eq!(read(device.path()).unwrap(), revision(2));

        [0, 1].into_iter().for_each(|slot| spoil(&device, slot, HEADER_BYTES as u64));
        assert!(read(device.path()).unwrap_err().to_string().contains("damaged"));
    }

    #[test]
    fn the_released_layout_stays_readable() {
        let device = device();
        let sum = Sha256::digest(b"\x07\0\0\0\0\0\0\0{}");
        let slot = [b"warren record 1\n\x07\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0", &sum[..], b"{}"];
        device.as_file().write_all_at(&slot.concat(), 8 << 20).unwrap();
        let expected = Revision { sequence: 7, content: b"{}".into() };
        assert_eq!(read(device.path()).unwrap(), expected);
        assert!(!is_formatted(device.path()).unwrap(), "a job could have written that");
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

        #[test]
        fn one_bad_copy_loses_nothing(damage in prop::collection::vec((0..2u64, 0..73u64), 1..4)) {
            let device = device();
            for (sequence, (slot, at)) in (1..).zip(damage) {
                write(device.path(), &revision(sequence))?;
                spoil(&device, slot, at);
                prop_assert_eq!(read(device.path())?, revision(sequence));
            }
        }
    }
}
