//! Which files are being written, for a copy that is made while its job runs.

use std::collections::HashSet;

use rustix::fs::FileType;
use rustix::io::Errno;
use warren_host::process_table;

use crate::clock::{self, Nanoseconds};
use crate::error::Error;
use crate::failure::Action;
use crate::inode::Status;

/// What this machine's processes had open for writing at one moment. Without root, only the
/// processes of the caller's own user and group can be seen.
pub struct Writers {
    /// Devices and inode numbers.
    open: HashSet<(u64, u64)>,
    seen_at: Nanoseconds,
}

impl Writers {
    pub fn now() -> Result<Self, Error> {
        let seen_at = clock::now() - clock::lag();
        let all = process_table::scan(process_table::Entry::written_files).map_err(|error| {
            let errno = Errno::from_io_error(&error).unwrap_or(Errno::IO);
            Error::refused(Action::Read.because(errno), "/proc".as_ref())
        })?;
        Ok(Self { open: all.into_iter().flat_map(|(_, files)| files).collect(), seen_at })
    }

    pub fn had_open(&self, file: &Status) -> bool {
        file.kind == FileType::RegularFile
            && self.open.contains(&(file.identity.device, file.identity.inode))
    }

    /// Whether `file` may be open for writing now. One that has changed may have been opened since.
    pub fn may_have_open(&self, file: &Status) -> bool {
        self.had_open(file) || clock::of_file(file.changed) >= self.seen_at
    }
}
