//! Copying over what is already there.

use std::sync::Barrier;
use std::{fs, thread};

use rustix::fs::FileType;
use warren_mover::Staging;

use crate::support::{Scratch, as_user, assert_starts, stage};

#[test]
fn a_read_only_tree_copies_over_its_earlier_copy() {
    as_user(|| {
        let scratch = Scratch::with(&["from/sub/file", "from/sub/link -> file"]);
        scratch.special("from/sub/fifo", FileType::Fifo, 0);
        for contents in ["the first, which is longer", "the second"] {
            scratch.chmod("from/sub/file", 0o600);
            scratch.write("from/sub/file", contents);
            for (path, mode) in [("from/sub/file", 0o400), ("from/sub", 0o500), ("from", 0o555)] {
                scratch.chmod(path, mode);
            }
            scratch.copy("from", "to").unwrap();
            scratch.assert_same("from", "to/from");
        }
    });
}

#[test]
fn folders_merge_and_stale_links_are_replaced() {
    let scratch = Scratch::with(&["from/link -> new", "from/was-a-file -> new"]);
    scratch.make(&["to/link -> old", "to/was-a-file", "to/unrelated"]);
    scratch.copy("from/.", "to").unwrap();
    scratch.assert_same("from/link", "to/link");
    scratch.assert_same("from/was-a-file", "to/was-a-file");
    assert_eq!(scratch.read("to/unrelated"), "to/unrelated");
}

#[test]
fn other_names_of_an_overwritten_file_keep_their_data() {
    let scratch = Scratch::with(&["from/file", "to/file"]);
    fs::hard_link(scratch.at("to/file"), scratch.at("snapshot")).unwrap();
    scratch.copy("from/file", "to").unwrap();
    assert_eq!(scratch.read("to/file"), "from/file");
    assert_eq!(scratch.read("snapshot"), "to/file");
}

#[test]
fn a_writable_file_in_a_read_only_folder_is_left_as_it_is() {
    as_user(|| {
        let scratch = Scratch::with(&["from/f", "to/a-longer-file"]);
        scratch.chmod("to", 0o555);
        let error = scratch.copy("from/f", "to/a-longer-file").unwrap_err();
        assert_starts(&error, "permission denied", &scratch.at("to/a-longer-file"));
        assert_eq!(scratch.read("to/a-longer-file"), "to/a-longer-file");
    });
}

#[test]
fn a_folder_that_its_owner_has_protected_is_not_opened_up() {
    as_user(|| {
        let scratch = Scratch::with(&["from/d/f", "to/d/f"]);
        for inherits in [true, false] {
            scratch.chmod("to/d", 0o555);
            let error = stage(&Staging { inherits, ..scratch.staging("d", "") }).unwrap_err();
            assert_starts(&error, "permission denied", &scratch.at("to/d/f"));
            assert_eq!(scratch.read("to/d/f"), "to/d/f");
        }
    });
}

#[test]
fn a_clash_fails_and_leaves_what_was_there() {
    let cases = [
        ("from/x", "to/x/kept", "a folder is in the way"),
        ("from/x", "to/x/", "a folder is in the way"),
        ("from/x -> y", "to/x/kept", "a folder is in the way"),
        ("from/x/a", "to/x", "a file is in the way"),
        ("from/x -> ../to/x", "to/x", "the source and the destination are the same file"),
    ];
    for (source, existing, cause) in cases {
        let scratch = Scratch::with(&[source, existing, "from/other"]);
        let before = scratch.describe("to/x");
        let error = scratch.copy("from/.", "to").unwrap_err();
        assert_starts(&error, cause, &scratch.at("to/x"));
        assert!(!error.is_invalid());
        assert_eq!(scratch.describe("to/x"), before, "{error}");
        assert_eq!(scratch.read("to/other"), "from/other");
    }
}

#[test]
fn a_file_replaces_neither_a_special_file_nor_its_own_other_name() {
    let scratch = Scratch::with(&["from/x", "to/stream -> x"]);
    scratch.special("to/x", FileType::Fifo, 0);
    for (source, destination, named) in
        [("from/.", "to", "to/x"), ("from/x", "to/stream", "to/stream")]
    {
        let error = scratch.copy(source, destination).unwrap_err();
        assert_starts(&error, "a FIFO, socket or device is in the way", &scratch.at(named));
    }

    fs::remove_file(scratch.at("to/x")).unwrap();
    fs::hard_link(scratch.at("from/x"), scratch.at("to/x")).unwrap();
    let error = scratch.copy("from/.", "to").unwrap_err();
    assert_starts(&error, "the source and the destination are the same", &scratch.at("to/x"));
    assert_eq!(scratch.read("from/x"), "from/x");
}

#[test]
fn copies_that_make_the_same_folder_at_once_all_arrive() {
    let scratch = Scratch::new();
    let names = ["a", "b", "c", "d"];
    for (name, n) in names.iter().flat_map(|name| (0..60).map(move |n| (name, n))) {
        scratch.make(&[&format!("from/{name}/{}/{name}{n}", n % 3)]);
    }
    let start = Barrier::new(names.len());
    thread::scope(|scope| {
        for name in &names {
            scope.spawn(|| {
                start.wait();
                scratch.stage(&format!("{}/", *name), "new").unwrap();
            });
        }
    });
    let leaves = scratch.leaves("to");
    assert!(leaves.len() == 240 && leaves.iter().all(|it| !it.contains(".part")), "{leaves:?}");
}
