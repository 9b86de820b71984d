//! Copies that leave something out: what is excluded, up to date, or being written.

use std::fs::File;
use std::time::{Duration, SystemTime};

use warren_mover::{Arrivals, CopyOptions, Progress, Results, Staging, copy_with, decide, preview};

use crate::support::{Scratch, Writer, moment_apart, stage};

/// Long enough for the files made so far not to count as just written.
pub fn settle() -> SystemTime {
    (0..4).for_each(|_| _ = moment_apart());
    moment_apart()
}

#[test]
fn what_is_excluded_is_not_copied_unless_a_link_needs_it() {
    let scratch =
        Scratch::with(&["from/a", "from/a.tmp", "from/d/cache/x", "from/d/b.tmp", "from/log"]);
    scratch.make(&["from/d/log", "from/link -> a.tmp"]);
    let excluded = ["*.tmp", "cache/", "/log"].map(String::from).into();
    let followed = warren_mover::Followed::Files;
    stage(&Staging { excluded, followed, ..scratch.staging("/", "D") }).unwrap();
    assert_eq!(scratch.leaves("to/D"), ["a", "d/log", "link"]);
    assert_eq!(scratch.read("to/D/link"), "from/a.tmp");
}

#[test]
fn an_update_copies_what_a_preview_lists_and_replaces_nothing_newer() {
    let scratch = Scratch::with(&["from/same", "from/changed", "from/edited", "from/x.tmp"]);
    let options =
        CopyOptions { excluded: vec!["*.tmp".into()], is_update: true, ..Default::default() };
    let (from, to) = (scratch.at("from/."), scratch.at("to"));
    copy_with(&from, &to, &options, &Progress::default()).unwrap();
    let before = (scratch.births("to"), moment_apart());
    scratch.make(&["from/new/file"]);
    scratch.write("from/changed", "again");
    scratch.write("to/edited", "mine");

    let (listed, untouched) = (Progress::default(), scratch.describe("to"));
    let paths = preview(&from, &to, &options, &listed).unwrap();
    assert_eq!(
        (paths, scratch.describe("to")),
        (vec![to.join("changed"), to.join("new/file")], untouched)
    );
    let copied = Progress::default();
    copy_with(&from, &to, &options, &copied).unwrap();
    assert_eq!((copied.totals(), copied.totals().up_to_date), (listed.totals(), 2));
    assert_eq!(scratch.births("to")["same"], before.0["same"]);
    assert_eq!([scratch.read("to/changed"), scratch.read("to/edited")], ["again", "mine"]);
}

#[test]
fn a_round_moves_only_what_changed_and_leaves_what_is_being_written() {
    let scratch = Scratch::with(&["from/same", "from/changed", "from/open"]);
    let first_round = settle();
    let round = |replaceable| {
        let diversion_folder = "job".into();
        let results = Results {
            diversion_folder,
            replaceable,
            first_round: Some(first_round),
            ..Results::default()
        };
        Staging { leaves_busy_files: true, results: Some(results), ..scratch.staging("/", "D") }
    };
    let writer = Writer::of(&scratch.at("from/open"));
    stage(&round(Vec::new())).unwrap();
    assert_eq!(scratch.leaves("to/D"), ["changed", "same"]);
    drop(writer);

    let before = scratch.births("to/D");
    let own =
        vec![Arrivals { from: Some(first_round), until: Some(settle()), ..Arrivals::default() }];
    // Neither its length nor its time shows this change.
    let time = scratch.status("from/changed").modified().unwrap();
    scratch.write("from/changed", "FROM/CHANGED");
    File::options()
        .write(true)
        .open(scratch.at("from/changed"))
        .unwrap()
        .set_modified(time)
        .unwrap();
    settle();
    stage(&round(own.clone())).unwrap();
    assert_eq!(scratch.births("to/D")["same"], before["same"]);
    assert_eq!(
        [scratch.read("to/D/changed"), scratch.read("to/D/open")],
        ["FROM/CHANGED", "from/open"]
    );

    std::thread::sleep(Duration::from_millis(20));
    scratch.write("to/D/same", "another job's");
    assert_eq!(decide(&round(own)).unwrap().diversion, 1);
}
