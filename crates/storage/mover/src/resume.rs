//! Telling the files that an earlier attempt at the same copy finished from all others.
//!
//! A file gets its original's time last of all, so no record is needed. The rule errs towards
//! copying again.

use std::time::SystemTime;

use rustix::fs::FileType;
use rustix::process::geteuid;

use crate::clock::{self, Nanoseconds, of_file};
use crate::inode::Status;

#[derive(Clone, Copy)]
pub struct Resume {
    /// When the first attempt began.
    began: Nanoseconds,
    /// When this machine last started. What was not synced before then may have been lost.
    booted: Nanoseconds,
}

impl Resume {
    pub fn since(began: SystemTime) -> Self {
        Self { began: clock::of_machine(began), booted: clock::booted() }
    }

    /// Whether an earlier attempt finished `copy`. `is_synced_late` says that files there are marked
    /// as finished before they are synced.
    pub fn has_finished(self, original: &Status, copy: &Status, is_synced_late: bool) -> bool {
        let earliest = if is_synced_late { self.began.max(self.booted) } else { self.began };
        copy.kind == FileType::RegularFile
            && looks_like(original, copy)
            // An older file only happens to look the same.
            && of_file(copy.born) >= as_kept_by(copy, earliest)
            && original.changed < copy.born
            // No write can have given it this time.
            && copy.times.last_modification < copy.born
    }
}

/// Whether `copy` has the kind, owner, length and time that a copy of `original` would have.
pub fn looks_like(original: &Status, copy: &Status) -> bool {
    let (user, wanted) = (geteuid(), of_file(original.times.last_modification));
    copy.identity != original.identity
        && (copy.owner == user || user.is_root() && copy.owner == original.owner)
        && (copy.kind, copy.length) == (original.kind, original.length)
        && of_file(copy.times.last_modification) == as_kept_by(copy, wanted)
}

/// Whether `copy` is a file that is newer than `original`, or has its length and time.
pub fn is_up_to_date(original: &Status, copy: &Status) -> bool {
    let [wanted, found] = [original, copy].map(|it| of_file(it.times.last_modification));
    [original.kind, copy.kind] == [FileType::RegularFile; 2]
        && (found > wanted || found == as_kept_by(copy, wanted) && copy.length == original.length)
}

/// `time`, cut to what the file system of `file` keeps.
fn as_kept_by(file: &Status, time: Nanoseconds) -> Nanoseconds {
    time - time.rem_euclid(clock::unit(&[file.born, file.times.last_modification].map(of_file)))
}

#[cfg(test)]
mod tests {
    use rustix::fs::Timespec;

    use super::*;

    fn at(seconds: f64) -> Timespec {
        Timespec { tv_sec: seconds as _, tv_nsec: (seconds.fract() * 1e9) as _ }
    }

    #[test]
    fn only_what_this_copy_made_and_dated_counts_as_finished() {
        let files = [(); 2].map(|()| tempfile::tempfile().unwrap());
        let file = |index: usize, length, modified, born| {
            let mut status = Status::of(&files[index]).unwrap();
            status.times.last_modification = at(modified);
            Status { length, born: at(born), changed: at(modified), ..status }
        };
        // The copy began at 100.5. Each case has the original's time, and then the copy's figures.
        let cases = [
            ("finished", 7.5, (9, 7.5, 101.5), 50.0, true),
            ("dated in whole seconds", 7.5, (9, 7.0, 100.0), 50.0, true),
            ("too short", 7.5, (8, 7.5, 101.5), 50.0, false),
            ("at full length, and still being written", 7.5, (9, 102.5, 101.5), 50.0, false),
            ("written in the original's own second", 101.5, (9, 101.0, 101.0), 50.0, false),
            ("the original has changed since", 7.75, (9, 7.5, 101.5), 50.0, false),
            ("there before the copy began", 7.5, (9, 7.5, 100.25), 50.0, false),
            ("perhaps lost in a crash", 7.5, (9, 7.5, 101.5), 200.0, false),
        ];
        for (name, wanted, (length, modified, born), booted, expected) in cases {
            let resume = Resume { began: of_file(at(100.5)), booted: of_file(at(booted)) };
            let (original, copy) = (file(0, 9, wanted, 1.0), file(1, length, modified, born));
            assert_eq!(resume.has_finished(&original, &copy, true), expected, "{name}");
        }

        let rebooted = Resume { began: of_file(at(100.5)), booted: of_file(at(200.0)) };
        assert!(rebooted.has_finished(&file(0, 9, 7.5, 1.0), &file(1, 9, 7.5, 101.5), false));
        let strangers =
            Status { owner: rustix::fs::Uid::from_raw(61_234), ..file(1, 9, 7.5, 101.5) };
        assert!(!rebooted.has_finished(&file(0, 9, 7.5, 1.0), &strangers, false));
    }
}
