//! What cannot be copied is reported, and the rest is copied all the same.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::UNIX_EPOCH;

use rustix::fs::{FileType, makedev};
use warren_mover::Progress;

use crate::support::{Scratch, as_user, assert_starts, lacks_root};

#[test]
fn something_unreadable_fails_the_copy_and_spares_its_earlier_copy() {
    for locked in ["d/folder", "d/folder/file"] {
        as_user(|| {
            let scratch = Scratch::with(&["from/d/folder/file", "from/d/fine", "to/d/folder/file"]);
            scratch.chmod(&format!("from/{locked}"), 0);
            let error = scratch.stage("d", "").unwrap_err();
            assert_starts(
                &error,
                "permission denied: cannot read",
                &scratch.at("from").join(locked),
            );
            assert!(!error.is_invalid() && !error.is_source_missing());
            assert_eq!(scratch.read("to/d/fine"), "from/d/fine");
            assert_eq!(scratch.read("to/d/folder/file"), "to/d/folder/file");
        });
    }
}

#[test]
fn many_failures_make_a_short_message_with_a_count() {
    as_user(|| {
        let scratch = Scratch::new();
        let folder = format!("from/{}", format!("{}/", "n".repeat(200)).repeat(10));
        for n in 0..100 {
            scratch.make(&[&format!("{folder}{n}")]);
            scratch.chmod(&format!("{folder}{n}"), 0);
        }
        let message = scratch.copy("from", "to").unwrap_err().to_string();
        assert!(message.contains("; and 96 more") && message.len() < 2000, "{message}");
    });
}

#[test]
fn a_device_that_the_user_cannot_recreate_is_named() {
    if lacks_root() {
        return;
    }
    let scratch = Scratch::with(&["from/d/fine"]);
    scratch.special("from/d/device", FileType::CharacterDevice, makedev(240, 7));
    scratch.chmod("to", 0o777);
    let error = as_user(|| scratch.stage("d", "")).unwrap_err();
    assert_starts(&error, "operation not permitted: cannot create", &scratch.at("to/d/device"));
    assert_eq!(scratch.leaves("to"), ["d/fine"]);
}

#[test]
fn a_write_that_is_under_way_is_not_copied_in_part() {
    const LENGTH: usize = 192 << 20;
    let scratch = Scratch::new();
    let file = File::create(scratch.at("from/f")).unwrap();
    file.write_all_at(&vec![2; LENGTH], 0).unwrap();
    file.set_modified(UNIX_EPOCH).unwrap();
    let new = vec![1; LENGTH];
    thread::scope(|scope| {
        scope.spawn(|| file.write_all_at(&new, 0).unwrap());
        while scratch.status("from/f").modified().unwrap() == UNIX_EPOCH {
            thread::yield_now();
        }
        scratch.copy("from/f", "to").unwrap();
    });
    assert!(fs::read(scratch.at("to/f")).unwrap() == new, "the copy is torn");
}

#[test]
fn a_new_folder_that_is_stopped_halfway_gets_no_name() {
    let scratch = Scratch::with(&["from/d/0"]);
    (1..3000).for_each(|n| scratch.write(format!("from/d/{n}"), ""));
    let (progress, paths) = (Progress::default(), ["from/d", "to"].map(|it| scratch.at(it)));
    let outcome = thread::scope(|scope| {
        let copy = scope.spawn(|| warren_mover::copy(&paths[0], &paths[1], &progress));
        while fs::read_dir(&paths[1]).unwrap().next().is_none() && !copy.is_finished() {
            thread::yield_now();
        }
        progress.stop();
        copy.join().unwrap()
    });
    let left = scratch.leaves("to").len();
    assert!(left == 3000 || left == 0 && outcome.is_err(), "{left} are left");
}
