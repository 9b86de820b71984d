//! Keeping etcd working on a disk that a job has filled, since no job can be released without it.
//! All of this is a precaution: where the disk cannot reserve space, etcd is no worse off.

use std::fs::{self, File};
use std::io;

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};

use crate::Folder;

const DATABASE: &str = "etcd/member/snap/db";
const LOGS: &str = "etcd/member/wal";
const SPARE: &str = "run/etcd.spare";
/// The database is compacted twice a minute, so it grows only with the number of jobs at once.
const GROWTH: u64 = 32 << 20;
/// etcd keeps the next file of its log ready while it runs, and cannot start without room for it.
const LOG_FILE: u64 = 64_000_000;

/// Gives the database its blocks in advance, as etcd itself does for its log.
pub fn reserve_growth(folder: &Folder) -> io::Result<()> {
    let database = File::options().write(true).open(folder.join(DATABASE))?;
    let usage = fstatvfs(&database)?;
    // A request that fails keeps what it got, which would be the last of the disk.
    if usage.f_bavail * usage.f_frsize >= 2 * GROWTH {
        fallocate(&database, FallocateFlags::KEEP_SIZE, 0, database.metadata()?.len() + GROWTH)?;
    }
    Ok(())
}

/// Holds on to the space that etcd has just given up by stopping.
pub fn hold_for_next_start(folder: &Folder) -> io::Result<()> {
    let spare = File::options().append(true).create(true).open(folder.join(SPARE))?;
    Ok(fallocate(spare, FallocateFlags::empty(), 0, LOG_FILE)?)
}

/// Frees that space again, and the empty log file that etcd leaves if it is killed.
pub fn free_for_start(folder: &Folder) {
    let logs = fs::read_dir(folder.join(LOGS)).into_iter().flatten().flatten().map(|it| it.path());
    let unused = logs.filter(|path| path.extension().is_some_and(|it| it == "tmp"));
    unused.chain([folder.join(SPARE)]).for_each(|path| drop(fs::remove_file(path)));
}
