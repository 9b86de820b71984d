//! One copy that several nodes make. Here each node is a call.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::thread;
use std::time::SystemTime;

use warren_mover::{Progress, Split, Staging, Totals};

use crate::support::{Scratch, lacks_root, moment_apart, noise, stage};

const SHARES: u32 = 3;
const LARGE: usize = (48 << 20) + 77;

fn run(scratch: &Scratch, source: &str, own: Option<u32>, since: SystemTime) -> Totals {
    let (split, progress) = (Some(Split { copy: 1, shares: SHARES, own }), Progress::default());
    let resume = own.is_none().then_some(since);
    let staging = Staging { split, resume, ..scratch.staging(source, "out/") };
    warren_mover::stage(&staging, &progress).unwrap();
    progress.totals()
}

fn drafts(scratch: &Scratch) -> Vec<String> {
    let names = fs::read_dir(scratch.at("to/out")).unwrap().map(|entry| entry.unwrap().file_name());
    names
        .map(|name| format!("to/out/{}", name.display()))
        .filter(|n| n.ends_with(".part"))
        .collect()
}

#[test]
fn the_shares_are_even_and_the_last_pass_adds_only_links_and_attributes() {
    let scratch = Scratch::with(&["from/d/link -> 0", "from/d/first", "from/d/empty/"]);
    (0..300).for_each(|n| scratch.write(format!("from/d/{}/same-name", n), "data"));
    fs::hard_link(scratch.at("from/d/first"), scratch.at("from/d/7/second")).unwrap();
    scratch.chmod("from/d/7", 0o555);
    let since = moment_apart();

    let shares = thread::scope(|scope| {
        let scratch = &scratch;
        [0, 1, 2]
            .map(|own| scope.spawn(move || run(scratch, "d", Some(own), since)))
            .map(|share| share.join().unwrap().files)
    });
    assert_eq!(shares.iter().sum::<u64>(), 300);
    assert!(shares.iter().all(|files| (70..130).contains(files)), "{shares:?}");

    let [draft] = &drafts(&scratch)[..] else { panic!("the shares have one draft") };
    assert!(!scratch.at("to/out/d").exists());
    let before = scratch.births(draft);
    moment_apart();
    let totals = run(&scratch, "d", None, since);
    scratch.assert_same("from/d", "to/out/d");
    let mut added = scratch.births("to/out/d");
    added.retain(|name, birth| before.get(name) != Some(birth));
    assert_eq!(Vec::from_iter(added.keys()), ["7/second", "first", "link"]);
    assert_eq!(scratch.status("to/out/d/first").nlink(), 2);
    assert_eq!((totals.files, totals.directories, totals.links), (302, 302, 1));
}

#[test]
fn a_large_file_is_sliced_and_has_its_name_only_when_it_is_whole() {
    let scratch = Scratch::with(&["to/out/large"]);
    scratch.write("from/large", noise(LARGE));
    let since = moment_apart();
    let slices = [0, 1, 2].map(|own| run(&scratch, "large", Some(own), since).bytes_copied);
    assert!(slices.iter().all(|bytes| bytes >> 20 == 16), "{slices:?}");
    assert_eq!(scratch.read("to/out/large"), "to/out/large");

    // What a node has vouched for is not copied again, which shows if it is spoilt.
    let draft = File::options().write(true).open(scratch.at(&drafts(&scratch)[0])).unwrap();
    draft.write_all_at(b"spoilt", 20 << 20).unwrap();
    assert_eq!(run(&scratch, "large", None, since).bytes_copied, LARGE as u64);
    let mut expected = noise(LARGE);
    expected[20 << 20..][..6].copy_from_slice(b"spoilt");
    assert!(fs::read(scratch.at("to/out/large")).unwrap() == expected);
    assert_eq!(scratch.leaves("to/out"), ["large"]);
}

#[test]
fn the_last_pass_makes_up_for_a_share_that_never_ran() {
    let scratch = Scratch::new();
    scratch.write("from/d/large", noise(LARGE));
    let sparse = File::create(scratch.at("from/d/sparse")).unwrap();
    sparse.write_all_at(b"data", 17 << 20).unwrap();
    sparse.set_len(100 << 20).unwrap();
    (0..30).for_each(|n| scratch.write(format!("from/d/{n}"), "data"));
    let since = moment_apart();
    for own in [Some(2), Some(0), None] {
        run(&scratch, "d/", own, since);
    }
    scratch.assert_same("from/d", "to/out");
    assert!(scratch.status("to/out/sparse").blocks() < 2048);
}

#[test]
fn slices_of_an_earlier_version_or_in_a_strangers_file_are_not_used() {
    if lacks_root() {
        return;
    }
    for is_edited in [true, false] {
        let scratch = Scratch::new();
        scratch.write("from/large", vec![1; LARGE]);
        let since = moment_apart();
        for own in 0..SHARES {
            run(&scratch, "large", Some(own), since);
        }
        let draft = scratch.at(&drafts(&scratch)[0]);
        let changed = if is_edited { scratch.at("from/large") } else { draft.clone() };
        File::options().write(true).open(changed).unwrap().write_all_at(b"other", 0).unwrap();
        if !is_edited {
            std::os::unix::fs::chown(draft, Some(crate::support::USER), None).unwrap();
        }
        run(&scratch, "large", None, since);
        scratch.assert_same("from/large", "to/out/large");
        assert_eq!(scratch.leaves("to/out"), ["large"]);
    }
}

#[test]
fn two_copies_of_one_file_keep_their_drafts_apart() {
    let scratch = Scratch::new();
    scratch.write("from/large", vec![1; LARGE]);
    let split = Some(Split { copy: 2, shares: SHARES, own: Some(0) });
    stage(&Staging { split, ..scratch.staging("large", "out/") }).unwrap();
    let others = drafts(&scratch);
    for own in [Some(0), None] {
        run(&scratch, "large", own, moment_apart());
    }
    assert_eq!((others.len(), drafts(&scratch)), (1, others));
}

#[test]
fn nothing_partial_that_a_share_left_gets_a_name() {
    // Whether the folder exists from the start, or is made by somebody else during the copy.
    for (before, during) in [(false, false), (true, false), (false, true)] {
        let scratch = Scratch::new();
        let names = ["cut", "deleted", "whole", "sub/cut", "gone/deleted"];
        names.iter().for_each(|name| scratch.write(format!("from/d/{name}"), "data"));
        scratch.make(if before { &["to/out/d/"] } else { &[] });
        let since = moment_apart();
        (0..SHARES).for_each(|own| _ = run(&scratch, "d", Some(own), since));
        let written = scratch.leaves("to/out");
        assert!(written.len() == 5 && written.iter().all(|it| it.contains(".part")), "{written:?}");
        for path in written.iter().filter(|path| !path.ends_with("whole")) {
            scratch.write(format!("to/out/{path}"), "da");
        }
        fs::remove_file(scratch.at("from/d/deleted")).unwrap();
        fs::remove_dir_all(scratch.at("from/d/gone")).unwrap();
        scratch.make(if during { &["to/out/d/sub/"] } else { &[] });

        run(&scratch, "d", None, since);
        scratch.assert_same("from/d", "to/out/d");
        assert_eq!(scratch.leaves("to/out"), ["d/cut", "d/sub/cut", "d/whole"]);
    }
}

#[test]
fn a_share_that_is_stopped_or_never_begins_clears_the_drafts_of_all() {
    for has_begun in [true, false] {
        let scratch = Scratch::with(&["to/out/d/old/"]);
        (0..20)
            .for_each(|n| scratch.make(&[&format!("from/d/old/{n}"), &format!("from/d/new/{n}")]));
        scratch.write("from/d/large", vec![1; LARGE]);
        run(&scratch, "d", Some(0), moment_apart());
        let split = Some(Split { copy: 1, shares: SHARES, own: Some(1) });
        let (staging, progress) =
            (Staging { split, ..scratch.staging("d", "out/") }, Progress::default());
        progress.stop();
        match has_begun {
            true => drop(warren_mover::stage(&staging, &progress).unwrap_err()),
            false => warren_mover::discard(&staging).unwrap(),
        }
        assert_eq!(scratch.leaves("to/out"), ["d/old"]);
    }
}

#[test]
fn files_that_were_written_aside_arrive_when_their_folder_gets_its_name() {
    let scratch = Scratch::with(&["from/d/sub/a"]);
    let since = moment_apart();
    (0..SHARES).for_each(|own| _ = run(&scratch, "d", Some(own), since));
    let (before, later) = (scratch.births(&drafts(&scratch)[0]), moment_apart());
    let (split, resume) = (Some(Split { copy: 1, shares: SHARES, own: None }), Some(since));
    stage(&Staging { split, resume, inherits: true, ..scratch.staging("d", "out/") }).unwrap();

    let status = scratch.status("to/out/d/sub/a");
    let changed = std::time::Duration::new(status.ctime() as u64, status.ctime_nsec() as u32);
    assert!(SystemTime::UNIX_EPOCH + changed > later);
    assert_eq!(scratch.births("to/out/d"), before);
}

#[test]
fn a_rivals_file_is_not_taken_for_a_shares_however_alike_they_look() {
    let scratch = Scratch::with(&["from/d/a", "from/d/sub/b", "to/out/d/"]);
    let since = moment_apart();
    let part = |own: Option<u32>| Staging {
        split: Some(Split { copy: 1, shares: SHARES, own }),
        resume: own.is_none().then_some(since),
        results: Some(Default::default()),
        ..scratch.staging("d", "out/")
    };
    (0..SHARES).for_each(|own| drop(stage(&part(Some(own))).unwrap()));
    scratch.write("to/out/d/a", "a rivals");
    let time = scratch.status("from/d/a").modified().unwrap();
    File::open(scratch.at("to/out/d/a")).unwrap().set_modified(time).unwrap();

    assert!(stage(&part(None)).unwrap_err().obstacle().is_some());
    assert_eq!(scratch.leaves("to/out"), ["d/a"]);
    assert_eq!(scratch.read("to/out/d/a"), "a rivals");
}
