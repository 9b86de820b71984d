//! Going on with a copy that was cut short.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use warren_mover::{Progress, Staging};

use crate::support::{Scratch, moment_apart, stage};

#[test]
fn only_what_the_first_attempt_finished_is_spared() {
    let files = ["done", "sub/done", "absent", "cut", "sized", "edited", "stale", "locked"];
    let scratch = Scratch::new();
    files.iter().for_each(|name| scratch.write(format!("from/d/{name}"), "data"));
    fs::hard_link(scratch.at("from/d/done"), scratch.at("from/d/sub/linked")).unwrap();
    let date_like_original = |path: &str, name: &str| {
        let time = scratch.status(&format!("from/d/{name}")).modified().unwrap();
        File::open(scratch.at(path)).unwrap().set_modified(time).unwrap();
    };
    scratch.write("aside", "olds");
    date_like_original("aside", "stale");
    let since = moment_apart();

    scratch.stage("d", "").unwrap();
    fs::remove_file(scratch.at("to/d/absent")).unwrap();
    scratch.write("to/d/cut", "da");
    date_like_original("to/d/cut", "cut");
    scratch.write("to/d/sized", [0; 4]);
    scratch.write("from/d/edited", "news");
    scratch.chmod("from/d/locked", 0o600);
    fs::rename(scratch.at("aside"), scratch.at("to/d/stale")).unwrap();
    let before = scratch.births("to/d");
    moment_apart();

    let (staging, progress) = (scratch.staging("d", ""), Progress::default());
    warren_mover::stage(&Staging { resume: Some(since), ..staging }, &progress).unwrap();

    scratch.assert_same("from/d", "to/d");
    let mut after = scratch.births("to/d");
    after.retain(|name, birth| before.get(name) == Some(birth));
    assert_eq!(Vec::from_iter(after.keys()), ["done", "sub/done", "sub/linked"]);
    assert_eq!(scratch.status("to/d/done").nlink(), 2);
    let totals = progress.totals();
    assert_eq!((totals.files, totals.directories), (9, 2));
    assert_eq!((totals.bytes_copied, totals.bytes_found), (36, 36));
}

#[test]
fn a_folder_that_became_the_destination_does_not_land_inside_it_next_time() {
    let scratch = Scratch::with(&["from/d/a"]);
    let staging = Staging { create_destination: false, ..scratch.staging("d", "D") };
    assert!(!staging.destination.exists().unwrap());
    stage(&staging).unwrap();
    stage(&Staging { destination_was_absent: true, ..staging }).unwrap();
    assert_eq!(scratch.leaves("to"), ["D/a"]);
}

#[test]
fn a_copy_that_was_begun_under_its_final_names_is_mended() {
    let scratch = Scratch::with(&["from/d/sub/cut", "from/d/absent"]);
    let resume = Some(moment_apart());
    scratch.write("to/d/sub/cut", "fr");
    for (path, mode) in [("to/d", 0o700), ("to/d/sub", 0o700), ("to/d/sub/cut", 0o600)] {
        scratch.chmod(path, mode);
    }
    stage(&Staging { resume, inherits: true, ..scratch.staging("d", "") }).unwrap();
    scratch.assert_same("from/d", "to/d");
}
