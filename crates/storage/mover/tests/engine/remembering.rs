//! Copies that spare their source: repeated ones, replicas and datasets.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use warren_mover::dataset::{Readers, fill, survey};
use warren_mover::{CopyOptions, Ledger, Original, Progress, Staging, copy_with};

use crate::repeating::settle;
use crate::support::{Scratch, Writer, as_user, moment_apart, noise, stage};

/// Gives the file other contents, with its old length and time.
fn forge(scratch: &Scratch, path: &str) {
    let before = scratch.status(path);
    moment_apart();
    scratch.write(path, "!".repeat(before.len() as usize));
    File::open(scratch.at(path)).unwrap().set_modified(before.modified().unwrap()).unwrap();
}

#[test]
fn copying_again_skips_only_what_is_provably_unchanged() {
    let scratch = Scratch::with(&["from/d/same", "from/forged", "from/damaged", "from/lost"]);
    let mut record = Vec::new();
    let mut copy = |verifies| {
        settle();
        let (ledger, progress) =
            (Arc::new(Ledger::read(&record[..]).wary_of_writers().unwrap()), Progress::default());
        let options = CopyOptions { ledger: Some(ledger.clone()), verifies, ..Default::default() };
        copy_with(&scratch.at("from/."), &scratch.at("to"), &options, &progress).unwrap();
        moment_apart();
        record.clear();
        ledger.write(&mut record).unwrap();
        moment_apart();
        scratch.assert_same("from", "to");
        (progress.totals().files, progress.totals().up_to_date)
    };
    assert_eq!([copy(false), copy(false), copy(false)], [(4, 0), (0, 4), (0, 4)]);
    forge(&scratch, "from/forged");
    forge(&scratch, "to/damaged");
    fs::remove_file(scratch.at("to/lost")).unwrap();
    assert_eq!([copy(false), copy(true)], [(3, 1), (4, 0)]);

    // It might be writing through a mapping, which leaves no trace.
    let writer = Writer::of(&scratch.at("from/lost"));
    copy(true);
    drop(writer);
    assert_eq!([copy(false), copy(false)], [(1, 3), (0, 4)]);
}

#[test]
fn a_verified_copy_is_a_whole_one() {
    let scratch = Scratch::with(&["from/small"]);
    scratch.write("from/large", noise(40 << 20));
    File::create(scratch.at("from/hole")).unwrap().set_len(9 << 20).unwrap();
    stage(&Staging { verifies: true, ..scratch.staging("/", "D") }).unwrap();
    scratch.assert_same("from", "to/D");
    assert_eq!(scratch.status("to/D/hole").blocks(), 0);
}

#[test]
fn hard_links_stay_joined_however_many_wait_for_their_other_name() {
    const FILES: usize = 9000;
    let scratch = Scratch::with(&["from/a/", "from/b/"]);
    for name in 0..FILES {
        let [first, second] = ["a", "b"].map(|it| scratch.at(format!("from/{it}/{name}")));
        File::create(&first).and_then(|_| fs::hard_link(first, second)).unwrap();
    }
    scratch.copy("from/.", "to").unwrap();
    let inode = |path: String| scratch.status(&path).ino();
    assert!((0..FILES).all(|it| inode(format!("to/a/{it}")) == inode(format!("to/b/{it}"))));
}

#[test]
fn a_replica_has_what_its_original_brought_and_nothing_that_was_there_before() {
    let scratch = Scratch::with(&["from/d/a", "from/d/l -> a", "to/D/d/own", "other/"]);
    let (began, staging) = (settle(), scratch.staging("d", "D"));
    let original = Original { root: scratch.at("to"), landed: stage(&staging).unwrap(), began };
    fs::remove_dir_all(scratch.at("from/d")).unwrap();
    let mut again = staging;
    again.destination.root = scratch.at("other");
    assert_eq!(again.replicate(&original, &Progress::default()).unwrap(), scratch.at("other/D/d/"));
    assert_eq!(scratch.leaves("other"), ["D/d/a", "D/d/l"]);
    assert_eq!(scratch.read("other/D/d/l"), "from/d/a");
}

#[test]
fn a_listing_notices_every_change_to_what_a_dataset_would_hold_and_no_other() {
    let scratch =
        Scratch::with(&["from/d/a", "from/d/b", "from/elsewhere", "from/d/l -> ../elsewhere"]);
    let (excluded, followed) = (vec!["*.tmp".into()], warren_mover::Followed::Files);
    let staging = Staging { excluded, followed, ..scratch.staging("d", "") };
    let look = || survey(&staging, false, &Progress::default()).unwrap();
    let mut seen = vec![look().fingerprint];
    scratch.make(&["from/d/x.tmp", "from/beside"]);
    assert_eq!((look().fingerprint, look().files), (seen[0], 3));
    let changes: [&dyn Fn(); 6] = [
        &|| forge(&scratch, "from/d/a"),
        &|| forge(&scratch, "from/elsewhere"),
        &|| fs::rename(scratch.at("from/d/a"), scratch.at("from/d/c")).unwrap(),
        &|| scratch.chmod("from/d/b", 0o755),
        &|| scratch.make(&["from/d/empty/"]),
        &|| fs::remove_file(scratch.at("from/d/b")).unwrap(),
    ];
    for (index, change) in changes.into_iter().enumerate() {
        change();
        assert!(!seen.contains(&look().fingerprint), "change {index}");
        seen.push(look().fingerprint);
    }
}

#[test]
fn a_dataset_that_its_user_cannot_read_is_refused() {
    as_user(|| {
        let scratch = Scratch::with(&["from/d/open", "from/d/closed"]);
        scratch.chmod("from/d/closed", 0);
        let error = survey(&scratch.staging("d", ""), false, &Progress::default()).unwrap_err();
        assert!(error.to_string().contains("closed"), "{error}");
    });
}

#[test]
fn a_new_version_takes_only_unchanged_files_from_the_old_one() {
    let scratch = Scratch::with(&["from/d/same", "from/d/forged", "from/d/gone", "new/"]);
    let fill_at = |root: &str, previous: Option<&str>| {
        let mut staging = scratch.staging("d", "");
        staging.destination.root = scratch.at(root);
        let previous = previous.map(|it| scratch.at(it));
        fill(&staging, previous.as_deref(), Readers::default(), stage).unwrap().1
    };
    assert_eq!(fill_at("to", None), 3);
    // This marks the cached file, to show where the new one is from.
    forge(&scratch, "to/data/same");
    forge(&scratch, "from/d/forged");
    fs::remove_file(scratch.at("from/d/gone")).unwrap();
    assert_eq!(fill_at("new", Some("to")), 2);
    assert_eq!(scratch.leaves("new/data"), ["forged", "same"]);
    assert!(
        ["forged", "same"]
            .iter()
            .all(|it| scratch.read(&format!("new/data/{it}")).starts_with('!'))
    );
    assert_eq!(scratch.read("to/data/forged"), "from/d/forged");
}
