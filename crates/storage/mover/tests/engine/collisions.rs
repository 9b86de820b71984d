//! Where a job's results land when something is there already.

use std::fs::{self, File};
use std::os::unix::fs::chown;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use warren_mover::{Arrivals, ObstacleKind, Results, Staging, check, decide};

use crate::support::{Scratch, USER, as_user, assert_starts, lacks_root, stage};

/// A time that no file's is too close to for telling which came first.
fn clear_moment() -> SystemTime {
    thread::sleep(Duration::from_millis(25));
    crate::support::moment_apart()
}

fn until(time: SystemTime) -> Vec<Arrivals> {
    vec![Arrivals { until: Some(time), ..Arrivals::default() }]
}

fn results(scratch: &Scratch, source: &str, to: &str, replaceable: Vec<Arrivals>) -> Staging {
    let results = Results { diversion_folder: "job".into(), replaceable, ..Results::default() };
    let (results, index_directory) = (Some(results), Some("X".into()));
    Staging { results, index_directory, ..scratch.staging(source, to) }
}

fn rules(staging: &mut Staging) -> &mut Results {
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
fn files_arrive_with_the_folder_that_is_moved_into_place() {
    for (from, to) in [("D", "D"), ("D/X", "D/X"), ("D/X/d", "D/X/d"), ("D/X/d/sub", "D/X/d/sub")] {
        let scratch = Scratch::with(&["from/d/sub/a", "to/aside/D/X/d/sub/a"]);
        fs::create_dir_all(scratch.at("to").join(to).parent().unwrap()).unwrap();
        let submitted = clear_moment();
        fs::rename(scratch.at("to/aside").join(from), scratch.at("to").join(to)).unwrap();
        assert_eq!(save(results(&scratch, "d", "D", until(submitted))), "D/job/X/d", "{to}");
        assert_eq!(save(results(&scratch, "d", "D", until(clear_moment()))), "D/X/d", "{to}");
    }
}

#[test]
fn jobs_that_share_folders_but_no_file_each_replace_their_own() {
    let scratch = Scratch::with(&["from/1/a", "from/1/logs/a", "from/2/b", "from/2/logs/b"]);
    for _ in 0..2 {
        let submitted = clear_moment();
        for source in ["1/", "2/"] {
            assert_eq!(save(results(&scratch, source, "D", until(submitted))), "D/X");
        }
    }
}

#[test]
fn replacing_one_name_of_a_file_is_no_reason_to_spare_the_others() {
    // More names than a copy gives out at once.
    const NAMES: usize = 17_000;
    let scratch = Scratch::with(&["from/d/0", "to/X/d/0"]);
    for (top, name) in ["from/d", "to/X/d"].iter().flat_map(|top| (1..NAMES).map(move |n| (top, n)))
    {
        fs::hard_link(scratch.at(format!("{top}/0")), scratch.at(format!("{top}/{name}"))).unwrap();
    }
    assert_eq!(save(results(&scratch, "d", "", until(clear_moment()))), "X/d");
    assert!((0..NAMES).all(|name| scratch.read(&format!("to/X/d/{name}")) == "from/d/0"));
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

#[test]
fn a_file_that_appears_after_the_decision_is_never_replaced_and_nothing_is_left_beside_it() {
    for earlier in [&[][..], &["to/X/d/a", "to/X/d/sub/b"]] {
        let scratch = Scratch::with(&["from/d/a", "from/d/sub/b", "from/d/new/c"]);
        scratch.make(earlier);
        let staging = results(&scratch, "d", "", until(clear_moment()));
        assert_eq!(decide(&staging).unwrap().diversion, 0);
        scratch.write("to/X/d/sub/b", "a rival's");
        let before = scratch.births("to");

        let error = stage(&staging).unwrap_err();
        assert_eq!(error.obstacle().unwrap().path, scratch.at("to/X/d/sub/b").to_str().unwrap());
        assert_eq!(scratch.births("to"), before);
    }
}

#[test]
fn a_copy_that_starts_again_knows_its_own_files_from_those_of_others() {
    let scratch = Scratch::with(&["from/d/a", "from/d/link -> a"]);
    let (began, mut staging) = (clear_moment(), results(&scratch, "d", "", Vec::new()));
    stage(&staging).unwrap();
    (staging.resume, rules(&mut staging).own_since) = (Some(began), Some(began));
    stage(&staging).unwrap();
    scratch.write("to/X/d/a", "a rival's");
    assert!(stage(&staging).unwrap_err().obstacle().is_some());
}

/// Five jobs save files of the same names and lengths at once, first to a new place and then over
/// what is there.
pub fn race(scratch: &Scratch) {
    let jobs = ["a", "b", "c", "d", "e"];
    for round in 0..2 {
        for (job, n) in jobs.iter().flat_map(|job| (0..40).map(move |n| (job, n))) {
            scratch.write(format!("from/{job}/{}/{n}", n % 4), format!("{job}{round}"));
        }
        // On a file server, doubt includes the time that it takes to answer.
        thread::sleep(Duration::from_millis(500 * round));
        let (submitted, start) = (clear_moment(), Barrier::new(jobs.len()));
        let run = |job: &str| {
            let mut staging = results(scratch, &format!("{job}/"), "", until(submitted));
            rules(&mut staging).diversion_folder = format!("job-{job}");
            start.wait();
            let landed = stage(&staging).or_else(|error| {
                assert!(error.obstacle().is_some(), "{error}");
                rules(&mut staging).diversion = 1 + round as u32;
                stage(&staging)
            });
            landed.unwrap().to_str().unwrap().to_owned()
        };
        let landings = thread::scope(|scope| {
            jobs.map(|job| scope.spawn(|| run(job))).map(|job| job.join().unwrap())
        });
        for (job, landing) in jobs.iter().zip(&landings) {
            let read = |top: &str, n| scratch.read(&format!("{top}/{}/{n}", n % 4));
            assert!((0..40).all(|n| read(landing, n) == format!("{job}{round}")), "{landing}");
        }
        assert_eq!(landings.iter().filter(|it| it.ends_with("to/X")).count(), 1, "{landings:?}");
        assert_eq!(scratch.leaves("to").len(), 40 * (5 + 4 * round as usize));
    }
}

#[test]
fn of_jobs_that_save_at_once_one_gets_the_usual_place_and_all_end_whole() {
    race(&Scratch::new());
}
