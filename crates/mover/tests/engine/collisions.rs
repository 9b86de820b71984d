//! Where a job's results land when something is there already.

use std::fs::File;
use std::os::unix::fs::chown;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use warren_mover::{Arrivals, ObstacleKind, Results, Staging, check, decide};

use crate::support::{Scratch, USER, as_user, assert_starts, lacks_root, stage};

/// A time that no file's is too close to for telling which came first.
pub fn clear_moment() -> SystemTime {
    std::thread::sleep(Duration::from_millis(25));
    crate::support::moment_apart()
}

pub fn until(time: SystemTime) -> Vec<Arrivals> {
    vec![Arrivals { until: Some(time), ..Arrivals::default() }]
}

pub fn results(scratch: &Scratch, source: &str, to: &str, replaceable: Vec<Arrivals>) -> Staging {
    let results = Results { diversion_folder: "job".into(), replaceable, ..Results::default() };
    let (results, index_directory) = (Some(results), Some("X".into()));
    Staging { results, index_directory, ..scratch.staging(source, to) }
}

pub fn rules(staging: &mut Staging) -> &mut Results {
    staging.results.as_mut().unwrap()
}

/// Decides and copies, and gives the landing's path from the root.
fn save(mut staging: Staging) -> String {
    rules(&mut staging).diversion = decide(&staging).unwrap().diversion;
    let landed = stage(&staging).unwrap();
    landed.strip_prefix(&staging.destination.root).unwrap().display().to_string()
}

#[test]
fn the_whole_copy_goes_to_the_first_place_that_is_clear() {
    let cases: [(&[&str], _, _, _, _); 9] = [
        (&["to/D/X/d/other"], "d", "D", None, "D/X/d"),
        (&["to/D/X/d/sub/b"], "d", "D", None, "D/job/X/d"),
        (&["to/D/X/d/sub -> away"], "d", "D", None, "D/job/X/d"),
        (&["to/D/X/a", "to/D/job/X/other"], "d/", "D", None, "D/job/X"),
        (&["to/D/X/a", "to/D/job/X/a", "to/D/job-2"], "d/", "D", None, "D/job-3/X"),
        (&["to/D/X/n"], "d/a", "D/n", None, "D/job/X/n"),
        (&["to/D/X/n"], "d/a", "D/n", Some("task"), "D/task/X/n"),
        (&["to/D/task/X/n"], "d/a", "D/n", Some("task"), "D/task/job/X/n"),
        (&["to/D/X/d/a"], "", "D", None, "D/job/X"),
    ];
    for (existing, source, destination, subfolder, expected) in cases {
        let scratch = Scratch::with(&["from/d/a", "from/d/sub/b"]);
        scratch.make(existing);
        let before = scratch.births("to");
        let mut staging = results(&scratch, source, destination, Vec::new());
        rules(&mut staging).subfolder = subfolder.map(str::to_owned);
        assert_eq!(save(staging), expected, "{existing:?}");
        let after = scratch.births("to");
        assert!(before.iter().all(|(name, birth)| after.get(name) == Some(birth)), "{existing:?}");
    }
}

#[test]
fn a_file_is_replaced_by_where_it_lies_and_when_it_arrived() {
    let scratch = Scratch::with(&["from/d/a.h5"]);
    let before = clear_moment();
    clear_moment();
    scratch.make(&["to/D/X/d/a.h5"]);
    File::open(scratch.at("to/D/X/d/a.h5")).unwrap().set_modified(UNIX_EPOCH).unwrap();
    let after = clear_moment();
    let cases = [
        ("", "", None, Some(after), true),
        ("", "", None, Some(before), false),
        ("", "", Some(before), Some(after), true),
        ("", "", Some(clear_moment()), None, false),
        ("to/D/X/", "", None, None, true),
        ("to/D/X/d/a.h5", "", None, None, true),
        ("to/D/X/d/a", "", None, None, false),
        ("to/D", "*/d/*.h5", None, None, true),
        ("to/D", "*.h5", None, None, false),
    ];
    for (path, pattern, from, until, is_replaced) in cases {
        let path = if path.is_empty() { path.into() } else { scratch.at(path) };
        let arrivals = Arrivals { path, pattern: pattern.into(), from, until };
        let decision = decide(&results(&scratch, "d", "D", vec![arrivals.clone()])).unwrap();
        let obstacle = decision.obstacle.map(|obstacle| (obstacle.kind, obstacle.path.into()));
        let expected = (ObstacleKind::Collision, scratch.at("to/D/X/d/a.h5"));
        assert_eq!(obstacle, (!is_replaced).then_some(expected), "{arrivals:?}");
    }
}

#[test]
fn two_users_share_a_destination() {
    if lacks_root() {
        return;
    }
    // The modes of the destination and of the first user's folder in it, and the second's landing.
    for (outer, inner, expected) in [
        (0o1777, 0o755, "job-2/X"),
        (0o1777, 0o777, "job-2/X"),
        (0o777, 0o700, "job-2/X"),
        (0o777, 0o777, "X"),
    ] {
        let scratch = Scratch::with(&["from/d/a", "to/X/other", "to/job/"]);
        chown(scratch.at("from/d"), Some(USER), None).unwrap();
        for (path, mode) in [("to", outer), ("to/X", inner), ("to/job", 0o777)] {
            scratch.chmod(path, mode);
        }
        let staging = results(&scratch, "d/", "", vec![Arrivals::default()]);
        let kind = as_user(|| decide(&staging)).unwrap().obstacle.map(|obstacle| obstacle.kind);
        assert_eq!(kind, (expected != "X").then_some(ObstacleKind::Foreign));
        assert_eq!(as_user(|| save(staging)), expected);
    }
}

#[test]
fn a_check_looks_at_the_peers_in_the_chosen_place_and_writes_nothing() {
    let cases: [(&[&str], _, _, _); 6] = [
        (&["to/D/Y/d/any"], "d", 0, true),
        (&["to/D/Y/beside", "to/D/Y/d/empty/"], "d", 0, false),
        (&["to/D/X/d/a", "to/D/Y/d/a"], "d", 1, false),
        (&["to/D/X/d/a", "to/D/job/Y/d/a"], "d", 1, true),
        (&["to/D/Y/absent/a"], "absent", 0, true),
        (&["to/Y/D"], "absent", 0, true),
    ];
    for (existing, source, diversion, peers_may_collide) in cases {
        let scratch = Scratch::with(&["from/d/a"]);
        scratch.make(existing);
        let before = scratch.describe("to");
        let mut staging = results(&scratch, source, "D", Vec::new());
        rules(&mut staging).peers = vec!["Y".into(), "Z".into()];
        let found = check(&staging).unwrap();
        let outcome = (found.decision.diversion, found.peers_may_collide, found.is_source_missing);
        assert_eq!(outcome, (diversion, peers_may_collide, source == "absent"), "{existing:?}");
        assert_eq!(scratch.describe("to"), before);

        rules(&mut staging).replaceable = vec![Arrivals::default()];
        assert!(!check(&staging).unwrap().peers_may_collide);
    }
}

#[test]
fn a_destination_is_judged_by_the_nearest_folder_that_exists() {
    as_user(|| {
        let scratch = Scratch::with(&["to/locked/file", "to/file", "to/out -> ../from"]);
        scratch.chmod("to/locked", 0o555);
        let before = scratch.describe("");
        let verdict = |path| scratch.staging("", path).destination.check_writable();
        for path in ["", "/", "new", "new/deeper/", "file"] {
            verdict(path).unwrap();
        }
        let refusals = [
            ("locked", "permission denied", "to/locked"),
            ("locked/new/deeper", "permission denied", "to/locked"),
            ("locked/file", "permission denied", "to/locked"),
            ("file/", "a file is in the way", "to/file"),
            ("file/new", "a file is in the way", "to/file"),
            ("out/new", "the path leads outside", "to/out/new"),
        ];
        for (path, cause, named) in refusals {
            let error = verdict(path).unwrap_err();
            assert_starts(&error, cause, &scratch.at(named));
            assert!(error.is_invalid());
        }
        assert_eq!(scratch.describe(""), before);
    });
}
