//! Cutting a file into the ranges that hold data.

use std::ops::Range;
use std::os::fd::OwnedFd;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use crate::failure::Cause;
use crate::inode::Status;

/// The most that one thread takes at a time.
pub const RANGE_BYTES: u64 = 16 << 20;

/// The part of a file that no thread has taken yet.
pub struct Ranges {
    position: u64,
    /// Everything from `position` to here is known to be data.
    data_end: u64,
    /// The end of the file, or of the part of it that is to be copied.
    end: u64,
}

/// A range to copy, which is empty at the end of a file that ends in a hole.
pub struct Claim {
    pub hole_before: u64,
    pub data: Range<u64>,
}

impl Ranges {
    pub fn new(file: &Status, Range { start, end }: Range<u64>) -> Self {
        // GPFS and ZFS have reported data as holes. A file whose blocks cover it is read whole.
        let probe = file.allocated < file.length;
        Self { position: start, data_end: if probe { start } else { end }, end }
    }

    pub fn claim(&mut self, file: &OwnedFd) -> Result<Option<Claim>, Cause> {
        let from = self.position;
        if from == self.end {
            return Ok(None);
        }
        let mut start = from;
        if start == self.data_end {
            Range { start, end: self.data_end } = self.next_data(file)?;
        }
        self.position = self.data_end.min(start.saturating_add(RANGE_BYTES));
        Ok(Some(Claim { hole_before: start - from, data: start..self.position }))
    }

    /// Leaves nothing more to claim.
    pub fn abandon(&mut self) {
        self.position = self.end;
    }

    fn next_data(&self, file: &OwnedFd) -> Result<Range<u64>, Cause> {
        let start = match seek(file, SeekFrom::Data(self.position)) {
            Ok(start) => start.clamp(self.position, self.end),
            // Only a hole remains, unless the end of the file has come closer.
            Err(Errno::NXIO) if Status::of(file)?.length < self.end => {
                return Err(Cause::Changed);
            }
            Err(Errno::NXIO) => self.end,
            // Where holes cannot be found, reading everything is still correct.
            Err(_) => return Ok(self.position..self.end),
        };
        let hole = seek(file, SeekFrom::Hole(start)).ok().filter(|&hole| hole > start);
        Ok(start..hole.map_or(self.end, |hole| hole.min(self.end)))
    }
}

#[cfg(test)]
mod tests {
    use rustix::fs::ftruncate;

    use super::*;

    #[test]
    fn holes_are_believed_only_of_a_file_that_has_too_few_blocks() {
        let (file, length) = (tempfile::tempfile().unwrap().into(), 3 << 20);
        ftruncate(&file, length).unwrap();
        for (allocated, expected) in [(length, 0..length), (length - 512, length..length)] {
            let status = Status { allocated, ..Status::of(&file).unwrap() };
            let claim = Ranges::new(&status, 0..length).claim(&file).unwrap().unwrap();
            assert_eq!(claim.data, expected);
        }
    }
}
