//! Which files are being written, for a copy that is made while its job runs.

use std::collections::HashSet;
use std::io;
use std::sync::OnceLock;

use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::process::getuid;
use warren_host::process_table;

use crate::clock::{self, Nanoseconds};
use crate::error::Error;
use crate::failure::Action;
use crate::inode::Status;

/// The devices and inode numbers of files that are open for writing.
pub type WrittenFiles = HashSet<(u64, u64)>;
type Lookout = Box<dyn Fn() -> io::Result<WrittenFiles> + Send + Sync>;

static LOOKOUT: OnceLock<Lookout> = OnceLock::new();

/// Those of the processes of `user`. Without root, one that has another group cannot be seen into.
pub fn files_written_by(user: u32) -> io::Result<WrittenFiles> {
    let all = process_table::scan(|it| it.belongs_to(user).then(|| it.written_files()))?;
    Ok(all.into_iter().filter_map(|(_, files)| files).flatten().collect())
}

/// Has this process, which is about to give up root, ask `lookout` for the files that are written.
pub fn set_lookout(lookout: Lookout) {
    LOOKOUT.get_or_init(|| lookout);
}

/// What this user's processes had open for writing at one moment.
pub struct Writers {
    open: WrittenFiles,
    seen_at: Nanoseconds,
}

impl Writers {
    pub fn now() -> Result<Self, Error> {
        let seen_at = clock::now() - clock::lag();
        let open = LOOKOUT.get().map_or_else(|| files_written_by(getuid().as_raw()), |it| it());
        let open = open.map_err(|error| {
            let errno = Errno::from_io_error(&error).unwrap_or(Errno::IO);
            Error::refused(Action::Read.because(errno), "/proc".as_ref())
        })?;
        Ok(Self { open, seen_at })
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
