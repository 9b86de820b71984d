//! Moving the bytes of one file, with help from other threads if it is large.

use std::cell::RefCell;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use rustix::fs::{copy_file_range, ftruncate, ioctl_ficlone};
use rustix::io::{Errno, pread, pwrite, retry_on_intr};

use crate::failure::{Action, Cause, During, Fault};
use crate::file_system::FileSystem;
use crate::inode::{Status, Version};
use crate::progress::Progress;
use crate::ranges::{RANGE_BYTES, Ranges};
use crate::{checksum, clock, direct};

const BUFFER_BYTES: usize = 512 << 10;
const MAX_HELPERS: u64 = 7;

/// Asks for another thread to call [`Contents::take_ranges`] on a large file.
pub type AskHelp<'a> = &'a dyn Fn(Weak<Transfer>);

/// One open file and its copy.
pub struct Transfer {
    pub source: OwnedFd,
    pub destination: OwnedFd,
    /// How many bytes are to be moved.
    length: u64,
    /// False if other nodes are writing the rest of the file.
    is_whole: bool,
    version: Version,
    /// How many bytes the progress has counted.
    moved: AtomicU64,
    ranges: Mutex<Ranges>,
    fault: Mutex<Option<Fault>>,
    /// Read-locked by each thread that is moving a range.
    moving: RwLock<()>,
}

/// Moves bytes for one copy, and remembers whether the kernel will do that by itself.
pub struct Contents<'a> {
    pub progress: &'a Progress,
    destination: FileSystem,
    offload_refused: AtomicBool,
    /// Whether each range is read back. Its bytes then have to pass through this process.
    verifies: bool,
}

impl Transfer {
    /// `part` is the whole file, unless this is one node's slice of it.
    pub fn new(source: OwnedFd, status: &Status, copy: OwnedFd, part: Range<u64>) -> Arc<Self> {
        let length = part.end - part.start;
        Arc::new(Self {
            source,
            destination: copy,
            length,
            is_whole: length == status.length,
            version: status.version(),
            moved: AtomicU64::new(0),
            ranges: Mutex::new(Ranges::new(status, part)),
            fault: Mutex::new(None),
            moving: RwLock::new(()),
        })
    }

    fn is_large(&self) -> bool {
        self.length > RANGE_BYTES
    }
}

/// Waits until any further change to the bytes of `file`, which has this `status`, would show.
pub fn wait_until_stable(file: &OwnedFd, status: &Status) {
    const LONGEST_WRITE: Duration = Duration::from_secs(600);
    clock::wait_past(status.changed);
    // A write dates the file as it begins, and ext4 and tmpfs let reads overtake it, but not this.
    if clock::now() - clock::of_file(status.changed) < LONGEST_WRITE.as_nanos().cast_signed() {
        let _ = rustix::fs::seek(file, rustix::fs::SeekFrom::Data(0));
    }
}

impl<'a> Contents<'a> {
    pub fn new(progress: &'a Progress, destination: FileSystem, verifies: bool) -> Self {
        Self { progress, destination, offload_refused: AtomicBool::new(false), verifies }
    }

    /// Fills an empty destination, and returns when no thread is writing. It fails if the source
    /// has changed meanwhile.
    pub fn copy(&self, transfer: &Arc<Transfer>, ask_help: AskHelp<'_>) -> Result<(), Fault> {
        let copied = self.fill(transfer, ask_help).and_then(|()| {
            let version = Status::current_version(&transfer.source).during(Action::Read)?;
            (version == transfer.version).then_some(()).ok_or(Action::Read.because(Cause::Changed))
        });
        copied.inspect_err(|_| self.progress.lost(transfer.moved.load(Ordering::Relaxed)))
    }

    fn fill(&self, transfer: &Arc<Transfer>, ask_help: AskHelp<'_>) -> Result<(), Fault> {
        let length = transfer.length;
        if transfer.is_large() {
            let may_share = transfer.is_whole && !self.verifies;
            if may_share && ioctl_ficlone(&transfer.destination, &transfer.source).is_ok() {
                self.count(transfer, length);
                return Ok(());
            }
            for _ in 0..(length / RANGE_BYTES).min(MAX_HELPERS) {
                ask_help(Arc::downgrade(transfer));
            }
        }
        self.take_ranges(transfer);
        drop(transfer.moving.write());
        transfer.fault.lock().map_or(Ok(()), Err)
    }

    /// Moves ranges until none is left. A fault is left for the thread that owns the transfer.
    pub fn take_ranges(&self, transfer: &Transfer) {
        let _moving = transfer.moving.read();
        if let Err(fault) = self.move_ranges(transfer) {
            transfer.ranges.lock().abandon();
            transfer.fault.lock().get_or_insert(fault);
        }
    }

    fn move_ranges(&self, transfer: &Transfer) -> Result<(), Fault> {
        loop {
            let claim = transfer.ranges.lock().claim(&transfer.source).during(Action::Read)?;
            let Some(claim) = claim else { return Ok(()) };
            if claim.data.is_empty() && transfer.is_whole {
                ftruncate(&transfer.destination, claim.data.end).during(Action::Write)?;
            }
            self.count(transfer, claim.hole_before);
            if self.verifies {
                let mut sum = checksum::usual();
                self.read_and_write(transfer, claim.data.clone(), |bytes| sum.update(bytes))?;
                checksum::read_back(&transfer.destination, claim.data, &sum)?;
                continue;
            }
            // The faster ways report no errors. The plain copy takes over what they leave, meets
            // a real error again, and knows which side it came from.
            let rest = self.write_directly(transfer, claim.data);
            let rest = self.offload(transfer, rest);
            self.read_and_write(transfer, rest, |_| {})?;
        }
    }

    /// Writes around the page cache where that pays, and returns what is left.
    fn write_directly(&self, transfer: &Transfer, mut range: Range<u64>) -> Range<u64> {
        if transfer.is_large()
            && !self.progress.is_stopped()
            && self.destination.favours_direct_writes()
        {
            let Transfer { source, destination, .. } = transfer;
            let _ = direct::write(source, destination, range.clone(), |moved| {
                self.advance(transfer, &mut range, moved);
                !self.progress.is_stopped()
            });
        }
        range
    }

    /// Lets the kernel or the file server copy what it will, and returns what is left.
    fn offload(&self, transfer: &Transfer, mut range: Range<u64>) -> Range<u64> {
        while !range.is_empty()
            && !self.offload_refused.load(Ordering::Relaxed)
            && !self.progress.is_stopped()
        {
            let (mut from, mut to) = (range.start, range.start);
            let Transfer { source, destination, .. } = transfer;
            let wanted = (range.end - range.start) as usize;
            match copy_file_range(source, Some(&mut from), destination, Some(&mut to), wanted) {
                Ok(moved @ 1..) => self.advance(transfer, &mut range, moved),
                Err(Errno::XDEV | Errno::NOSYS | Errno::NOTSUP | Errno::INVAL | Errno::PERM) => {
                    self.offload_refused.store(true, Ordering::Relaxed);
                }
                Ok(0) | Err(_) => break,
            }
        }
        range
    }

    fn read_and_write(
        &self,
        transfer: &Transfer,
        mut range: Range<u64>,
        mut show: impl FnMut(&[u8]),
    ) -> Result<(), Fault> {
        thread_local!(static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; BUFFER_BYTES]));
        BUFFER.with_borrow_mut(|buffer| {
            while !range.is_empty() {
                if self.progress.is_stopped() {
                    return Err(Action::Write.because(Errno::CANCELED));
                }
                let wanted = BUFFER_BYTES.min((range.end - range.start) as usize);
                let read =
                    retry_on_intr(|| pread(&transfer.source, &mut buffer[..wanted], range.start))
                        .during(Action::Read)?;
                if read == 0 {
                    return Err(Action::Read.because(Cause::Changed));
                }
                show(&buffer[..read]);
                write_all(&transfer.destination, &buffer[..read], range.start)
                    .during(Action::Write)?;
                self.advance(transfer, &mut range, read);
            }
            Ok(())
        })
    }

    fn advance(&self, transfer: &Transfer, range: &mut Range<u64>, moved: usize) {
        range.start += moved as u64;
        self.count(transfer, moved as u64);
    }

    fn count(&self, transfer: &Transfer, bytes: u64) {
        transfer.moved.fetch_add(bytes, Ordering::Relaxed);
        self.progress.copied(bytes);
    }
}

pub fn write_all(file: &OwnedFd, mut bytes: &[u8], mut offset: u64) -> Result<(), Errno> {
    while !bytes.is_empty() {
        let written = retry_on_intr(|| pwrite(file, bytes, offset))?;
        if written == 0 {
            return Err(Errno::IO);
        }
        bytes = &bytes[written..];
        offset += written as u64;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_that_shrinks_fails_on_every_route() {
        let cases = [("small", 5000, 5000), ("large", 17 << 20, 17 << 20), ("sparse", 0, 3 << 20)];
        for (name, data, length) in cases {
            let [source, destination] = [(); 2].map(|()| tempfile::tempfile().unwrap().into());
            write_all(&source, &vec![1; data], 0).unwrap();
            ftruncate(&source, length).unwrap();
            let status = Status::of(&source).unwrap();
            ftruncate(&source, length / 2).unwrap();

            let progress = Progress::default();
            let contents = Contents::new(&progress, FileSystem::of(&destination), false);
            let copied =
                contents.copy(&Transfer::new(source, &status, destination, 0..length), &|_| {});
            assert_eq!(copied, Err(Action::Read.because(Cause::Changed)), "{name}");
        }
    }
}
