//! Sending a file's pages straight to the destination's device.
//!
//! The data has to be synced anyway, so a stop in the destination's page cache only costs a copy.
//! Buffered writes to one file also take turns, which these do not.

use std::ops::Range;
use std::os::fd::OwnedFd;

use rustix::fs::{FallocateFlags, Mode, OFlags, fallocate, open};
use rustix::io::{Errno, Result};
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};

use crate::inode::path_to;

/// The most that an unprivileged process may put in a pipe, and the least worth a direct write.
const WRITE_BYTES: usize = 1 << 20;
/// A multiple of every sector and page size, so that no page is written both ways.
const ALIGNMENT: u64 = 64 << 10;

/// Writes as much of the start of `range` as it can, and calls `written` with each amount, for as
/// long as that returns true. Whatever stops it, the caller can copy the rest in another way.
pub fn write(
    source: &OwnedFd,
    destination: &OwnedFd,
    range: Range<u64>,
    mut written: impl FnMut(usize) -> bool,
) -> Result<()> {
    let Range { start: mut position, end } = range;
    let end = end - end % ALIGNMENT;
    if position % ALIGNMENT != 0 || end.saturating_sub(position) < WRITE_BYTES as u64 {
        return Ok(());
    }
    let flags = OFlags::WRONLY | OFlags::DIRECT | OFlags::CLOEXEC;
    let device = open(path_to(destination), flags, Mode::empty())?;
    let (pipe_out, pipe_in) = pipe_with(PipeFlags::CLOEXEC)?;
    fcntl_setpipe_size(&pipe_in, WRITE_BYTES)?;
    // Writes that must allocate or lengthen the file would wait for one another.
    fallocate(&device, FallocateFlags::empty(), position, end - position)?;

    let plain = SpliceFlags::empty();
    while position < end {
        let (mut from, mut to) = (position, position);
        let wanted = WRITE_BYTES.min((end - position) as usize);
        let read = splice(source, Some(&mut from), &pipe_in, None, wanted, plain)?;
        if read == 0 || splice(&pipe_out, None, &device, Some(&mut to), read, plain)? != read {
            return Err(Errno::IO);
        }
        position += read as u64;
        if !written(read) {
            break;
        }
    }
    Ok(())
}
