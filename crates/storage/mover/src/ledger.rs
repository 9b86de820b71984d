//! Proof that a file is an unchanged copy of an unchanged original.
//!
//! A length and a time prove nothing, as other files can have the same. So a copy records which
//! version of which inode it turned into which inode, in eight bytes for each file.

use std::io::{self, Read, Write};
use std::os::fd::BorrowedFd;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use rustix::fs::FileType;

use crate::clock::{self, Clocks};
use crate::error::Error;
use crate::inode::{Identity, Status};
use crate::resume::looks_like;
use crate::split::digest;
use crate::writers::Writers;

/// The first of a ledger's numbers. When its copy ended comes next, and then the entries.
const VERSION: u64 = 1;
/// Further files are copied again each time.
const MOST_ENTRIES: usize = 1 << 21;

/// What one copy has made, for the next one from the same source.
#[derive(Default)]
pub struct Ledger {
    /// In order.
    earlier: Vec<u64>,
    ended: Duration,
    next: Mutex<Vec<u64>>,
    clocks: Clocks,
    writers: Option<Writers>,
}

/// One version of one file. A device's number does not outlast a mount, and is no part of it.
#[derive(Clone, Copy, Hash)]
pub struct Origin(u64);

impl Origin {
    pub fn of(file: &Status) -> Self {
        let (length, modified, changed) = file.version();
        Self(digest((file.identity.inode, length, [modified, changed].map(clock::of_file))))
    }
}

impl Ledger {
    /// The most that [`Self::write`] writes.
    pub const LARGEST: u64 = 8 * (2 + MOST_ENTRIES as u64);

    /// A record that cannot be read proves nothing, which is always safe.
    pub fn read(record: impl Read) -> Self {
        let (mut record, mut number) = (io::BufReader::new(record.take(Self::LARGEST)), [0; 8]);
        let mut numbers = std::iter::from_fn(|| {
            record.read_exact(&mut number).ok().map(|()| u64::from_le_bytes(number))
        });
        match (numbers.next(), numbers.next().map(Duration::from_nanos)) {
            (Some(VERSION), Some(ended)) => {
                Self { earlier: numbers.collect(), ended, ..Self::default() }
            }
            _ => Self::default(),
        }
    }

    /// The same, but it will vouch for no file that a process of this user may have open for writing,
    /// as a write through a memory mapping need not change a file's times.
    pub fn wary_of_writers(self) -> Result<Self, Error> {
        Ok(Self { writers: Some(Writers::now()?), ..self })
    }

    pub(crate) fn may_vouch_for(&self, original: &Status) -> bool {
        self.writers.as_ref().is_none_or(|it| !it.may_have_open(original))
    }

    /// Writes the record of a copy that has just succeeded.
    pub fn write(&self, record: impl Write) -> io::Result<()> {
        let (mut record, mut entries) = (io::BufWriter::new(record), self.next.lock());
        entries.sort_unstable();
        let mut numbers = [VERSION, clock::now() as u64].into_iter().chain(entries.iter().copied());
        numbers.try_for_each(|number| record.write_all(&number.to_le_bytes()))?;
        record.flush()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.earlier.is_empty()
    }

    pub(crate) fn note(&self, origin: Origin, copy: Identity) {
        let mut entries = self.next.lock();
        if entries.len() < MOST_ENTRIES {
            entries.push(digest((origin, copy.inode)));
        }
    }

    /// Whether the last copy made `copy` from `original` as that is now.
    pub(crate) fn has(&self, original: &Status, copy: &Status) -> bool {
        let entry = digest((Origin::of(original), copy.identity.inode));
        original.kind == FileType::RegularFile
            && looks_like(original, copy)
            && self.earlier.binary_search(&entry).is_ok()
    }

    /// Whether nothing has changed `copy`, which lies in `folder`, since the last copy ended.
    pub(crate) fn is_untouched(&self, copy: &Status, folder: BorrowedFd<'_>) -> bool {
        let ended: SystemTime = UNIX_EPOCH + self.ended;
        self.clocks.last_change(folder, copy).is_between(UNIX_EPOCH, Some(ended))
    }
}

impl std::fmt::Debug for Ledger {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Ledger of {} files", self.earlier.len())
    }
}
