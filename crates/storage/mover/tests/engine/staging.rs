//! Where `stage` puts things, and what it refuses.

use std::os::unix::fs::{MetadataExt, chown};
use std::sync::Barrier;
use std::thread;

use rustix::fs::FileType;
use warren_mover::Staging;

use crate::support::{Scratch, USER, as_user, assert_starts, lacks_root, stage};

const COLUMNS: [Option<&str>; 2] = [None, Some("X")];

fn in_column(scratch: &Scratch, source: &str, destination: &str, index: Option<&str>) -> Staging {
    Staging { index_directory: index.map(str::to_owned), ..scratch.staging(source, destination) }
}

#[test]
fn every_form_of_path_lands_where_documented() {
    // What exists beforehand, the source, the destinations, and where it lands in each column.
    let rows: [(&[&str], _, &[&str], _); 12] = [
        (&["to/D/"], "f", &["D", "D/"], ["D/f", "D/X/f"]),
        (&[], "f", &["P/Q/D/"], ["P/Q/D/f", "P/Q/D/X/f"]),
        (&[], "f", &["D/n"], ["D/n", "D/X/n"]),
        (&["to/D/n"], "f", &["D/n"], ["D/n", "D/X/n"]),
        (&[], "d", &["D", "D/"], ["D/d", "D/X/d"]),
        (&["to/D/"], "d", &["D", "D/"], ["D/d", "D/X/d"]),
        (&[], "d/", &["D", "D/"], ["D", "D/X"]),
        (&["to/D/"], "d/", &["D", "D/"], ["D", "D/X"]),
        (&[], "", &["D", "D/"], ["D/from", "D/X"]),
        (&[], "/", &["D", "D/"], ["D", "D/X"]),
        (&[], "f", &["", "/"], ["f", "X/f"]),
        (&[], "-rf;$(x)", &["-D;/"], ["-D;/-rf;$(x)", "-D;/X/-rf;$(x)"]),
    ];
    for (existing, source, destinations, landings) in rows {
        for destination in destinations {
            for (index, landing) in COLUMNS.into_iter().zip(landings) {
                let scratch = Scratch::with(&["from/f", "from/d/a", "from/-rf;$(x)"]);
                scratch.chmod("from/d", 0o751);
                scratch.make(existing);
                let staging = in_column(&scratch, source, destination, index);

                assert_eq!(stage(&staging).unwrap(), scratch.at("to").join(landing), "{staging:?}");
                scratch.assert_same(&format!("from/{source}"), &format!("to/{landing}"));
            }
        }
    }
}

#[test]
fn an_index_directory_spares_the_file_that_was_named() {
    let scratch = Scratch::with(&["from/f", "to/D/n"]);
    stage(&in_column(&scratch, "f", "D/n", Some("X"))).unwrap();
    assert_eq!(scratch.read("to/D/n"), "to/D/n");
}

#[test]
fn a_folder_cannot_land_on_a_file() {
    for source in ["d", "d/"] {
        for index in COLUMNS {
            let scratch = Scratch::with(&["from/d/a", "to/n"]);
            let error = stage(&in_column(&scratch, source, "n", index)).unwrap_err();
            assert_starts(&error, "a file is in the way", &scratch.at("to/n"));
            assert_eq!(error.is_invalid(), index.is_some());
            assert_eq!(scratch.read("to/n"), "to/n");
        }
    }
}

#[test]
fn a_source_that_cannot_be_staged_is_invalid_and_creates_nothing() {
    let cases = [
        ("absent", "no such file", true),
        ("absent/deeper/", "no such file", true),
        ("f/x", "not a directory", false),
        ("hidden/f", "permission denied", false),
        ("hidden/absent", "permission denied", false),
        ("broken/f", "a symbolic link on the path leads to no folder", false),
        ("broken", "a symbolic link leads to nothing", false),
        ("link", "the path leads outside", false),
        ("fifo", "only a file or a folder", false),
        ("socket", "only a file or a folder", false),
    ];
    as_user(|| {
        let scratch =
            Scratch::with(&["from/f", "from/hidden/f", "from/link -> ..", "from/broken -> absent"]);
        scratch.special("from/fifo", FileType::Fifo, 0);
        scratch.special("from/socket", FileType::Socket, 0);
        scratch.chmod("from/hidden", 0);
        for (source, cause, missing) in cases {
            for index in COLUMNS {
                let error = stage(&in_column(&scratch, source, "P/D/", index)).unwrap_err();
                assert_starts(
                    &error,
                    cause,
                    &scratch.at("from").join(source.trim_end_matches('/')),
                );
                assert!(error.is_invalid(), "{error}");
                assert_eq!(error.is_source_missing(), missing, "{error}");
                assert_eq!(scratch.leaves("to"), [""; 0], "{error}");
            }
        }
    });
}

#[test]
fn a_missing_root_is_neither_a_missing_source_nor_created() {
    let scratch = Scratch::with(&["from/f"]);
    let (mut no_source, mut no_destination) = (scratch.staging("f", ""), scratch.staging("f", ""));
    no_source.source.root = scratch.at("unmounted");
    no_destination.destination.root = scratch.at("unmounted");
    for staging in [no_source, no_destination] {
        let error = stage(&staging).unwrap_err();
        assert_starts(&error, "no such file", &scratch.at("unmounted"));
        assert!(!error.is_source_missing() && !scratch.at("unmounted").exists());
    }
}

#[test]
fn a_destination_that_cannot_be_created_is_invalid() {
    as_user(|| {
        let scratch = Scratch::with(&["from/f", "from/d/a", "to/locked/", "to/n", "to/l -> gone"]);
        scratch.chmod("to/locked", 0o555);
        for destination in ["locked/D/", "n/D/", "l/D/", "new/../D/"] {
            for source in ["f", "d", "d/"] {
                for index in COLUMNS {
                    let error =
                        stage(&in_column(&scratch, source, destination, index)).unwrap_err();
                    assert!(error.is_invalid() && !error.is_source_missing(), "{error}");
                    assert_eq!(scratch.leaves("to"), ["l", "locked", "n"], "{error}");
                }
            }
        }
    });
}

#[test]
fn without_create_destination_no_parent_is_made_and_mistakes_are_failures() {
    let cases = [
        ("d", "D", [Some("D/a"), Some("D/X/d/a")]),
        ("f", "D/", [Some("D"), Some("D/X/f")]),
        ("f", "n", [Some("n"), Some("X/n")]),
        ("link", "", [Some("link"), Some("X/link")]),
        ("f", "P/n", [None, None]),
        ("d", "P/D", [None, None]),
        ("absent", "D", [None, None]),
    ];
    for (source, destination, results) in cases {
        for (index, expected) in COLUMNS.into_iter().zip(results) {
            let scratch = Scratch::with(&["from/f", "from/d/a", "from/link -> f"]);
            let usual = in_column(&scratch, source, destination, index);
            let error = stage(&Staging { create_destination: false, ..usual }).err();

            assert_eq!(scratch.leaves("to"), expected.as_slice(), "{source} to {destination}");
            let verdict = error.map(|error| (error.is_invalid(), error.is_source_missing()));
            assert_eq!(verdict, expected.is_none().then_some((false, source == "absent")));
        }
    }
}

#[test]
fn the_destinations_root_keeps_its_attributes_by_any_name() {
    for destination in ["", "/", "sub/..", "back"] {
        let scratch = Scratch::with(&["from/d/a", "to/sub/", "to/back -> ."]);
        scratch.chmod("from/d", 0o500);
        scratch.chmod("to", 0o1777);
        scratch.stage("d/", destination).unwrap();
        assert_eq!(scratch.read("to/a"), "from/d/a");
        assert_eq!(scratch.mode("to"), 0o1777, "{destination}");
    }
}

#[test]
fn somebody_elses_folder_takes_the_data_and_stays_as_it_is() {
    if lacks_root() {
        return;
    }
    for mode in [0o777, 0o1733] {
        let scratch = Scratch::with(&["from/d/a", "to/shared/"]);
        chown(scratch.at("from/d"), Some(USER), None).unwrap();
        scratch.chmod("to/shared", mode);
        as_user(|| scratch.stage("d/", "shared")).unwrap();
        assert_eq!(scratch.read("to/shared/a"), "from/d/a");
        assert_eq!((scratch.mode("to/shared"), scratch.status("to/shared").uid()), (mode, 0));
    }
}

#[test]
fn many_computes_create_the_same_parents_at_once() {
    let scratch = Scratch::with(&["from/d/a"]);
    let indexes: Vec<_> = (10..26).map(|n| format!("node-{n}")).collect();
    let start = Barrier::new(indexes.len());
    thread::scope(|scope| {
        for index in &indexes {
            scope.spawn(|| {
                start.wait();
                stage(&in_column(&scratch, "d", "a/b/c/D", Some(index))).unwrap();
            });
        }
    });
    let expected: Vec<_> = indexes.iter().map(|index| format!("a/b/c/D/{index}/d/a")).collect();
    assert_eq!(scratch.leaves("to"), expected);
}

#[test]
fn staging_a_folder_into_itself_is_refused_before_parents_are_made() {
    let scratch = Scratch::with(&["from/d/a"]);
    let before = scratch.describe("from");
    for (source, destination) in [("d", "d/new/D"), ("d/", "d"), ("d", ""), ("d/a", "d/a")] {
        let mut staging = scratch.staging(source, destination);
        staging.destination.root = scratch.at("from");
        assert!(stage(&staging).unwrap_err().is_invalid(), "{staging:?}");
        assert_eq!(scratch.describe("from"), before, "{staging:?}");
    }
}

#[test]
fn a_dry_run_makes_the_way_and_copies_nothing() {
    let scratch = Scratch::with(&["from/f", "from/d/a"]);
    let rehearse = |source, to| stage(&Staging { dry_run: true, ..scratch.staging(source, to) });
    assert_eq!(rehearse("f", "P/n").unwrap(), scratch.at("to/P/n"));
    rehearse("d/", "Q").unwrap();
    assert!(rehearse("absent", "R/").unwrap_err().is_invalid());
    assert_eq!(scratch.leaves("to"), ["P", "Q"]);
    assert_eq!(scratch.mode("to/Q"), scratch.mode("to/P"));
}
