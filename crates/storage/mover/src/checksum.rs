//! Checksums of what a file holds, and of what its drive or server really has.

use std::ops::Range;
use std::os::fd::OwnedFd;

use crc_fast::{CrcAlgorithm, Digest};
use rustix::fs::{Advice, Mode, OFlags, fadvise};
use rustix::io::{pread, retry_on_intr};

use crate::durability::sync;
use crate::failure::{Action, Cause, During, Fault};
use crate::inode::path_to;

const BUFFER_BYTES: u64 = 512 << 10;

/// The checksum that warren computes wherever the choice is its own. It is S3's default too.
pub fn usual() -> Digest {
    Digest::new(CrcAlgorithm::Crc64Nvme)
}

/// The checksum of some ranges together, from theirs in order.
pub fn joined(sums: Vec<Digest>) -> Digest {
    let join = |mut sum: Digest, next: Digest| {
        sum.combine(&next);
        sum
    };
    sums.into_iter().reduce(join).unwrap_or_else(usual)
}

/// Adds a `range` of `file` to `sum`, and gives the result.
pub fn of_range(file: &OwnedFd, mut range: Range<u64>, mut sum: Digest) -> Result<u64, Cause> {
    let mut buffer = vec![0; BUFFER_BYTES.min(range.end - range.start) as usize];
    while !range.is_empty() {
        let wanted = BUFFER_BYTES.min(range.end - range.start) as usize;
        match retry_on_intr(|| pread(file, &mut buffer[..wanted], range.start))? {
            0 => return Err(Cause::Changed),
            read => {
                sum.update(&buffer[..read]);
                range.start += read as u64;
            }
        }
    }
    Ok(sum.finalize())
}

/// Fails unless a `range` of `file` has the checksum `written`, when it is read past this machine's cache.
pub fn read_back(file: &OwnedFd, range: Range<u64>, written: &Digest) -> Result<(), Fault> {
    sync(file).during(Action::Sync)?;
    let flags = OFlags::RDONLY | OFlags::CLOEXEC;
    let reading = rustix::fs::open(path_to(file), flags, Mode::empty()).during(Action::Verify)?;
    fadvise(&reading, 0, None, Advice::DontNeed).during(Action::Verify)?;
    let mut sum = *written;
    sum.reset();
    match of_range(&reading, range, sum) {
        Ok(found) if found == written.finalize() => Ok(()),
        Ok(_) | Err(Cause::Changed) => Err(Action::Verify.because(Cause::Damaged)),
        Err(cause) => Err(Action::Verify.because(cause)),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn reading_back_notices_a_wrong_byte_and_a_missing_one() {
        let mut written = usual();
        written.update(b"abc");
        for (contents, is_sound) in [("-abc", true), ("-abd", false), ("-ab", false)] {
            let file = tempfile::tempfile().unwrap();
            file.write_all_at(contents.as_bytes(), 0).unwrap();
            let expected =
                if is_sound { Ok(()) } else { Err(Action::Verify.because(Cause::Damaged)) };
            assert_eq!(read_back(&file.into(), 1..4, &written), expected, "{contents}");
        }
    }
}
