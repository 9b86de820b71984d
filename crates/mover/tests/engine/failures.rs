//! What cannot be copied is reported, and the rest is copied all the same.

use rustix::fs::{FileType, makedev};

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
