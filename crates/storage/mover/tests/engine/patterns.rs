//! Sources that are patterns, and sources that are missing.

use std::fs;

use warren_mover::{Progress, Staging};

use crate::support::{Scratch, as_user, assert_starts, lacks_root, moment_apart, stage};

fn matching(scratch: &Scratch, pattern: &str) -> Staging {
    Staging { pattern: pattern.into(), ..scratch.staging("", "D") }
}

#[test]
fn each_match_keeps_its_path_and_no_other_folder_is_made() {
    let cases: [(_, &[&str]); 7] = [
        ("*.h5", &["a.h5"]),
        ("run*/out.h5", &["run1/out.h5", "run3/out.h5"]),
        ("**/*.h5", &["a.h5", "deep/er/b.h5", "run1/out.h5", "store/out.h5"]),
        ("run[12]", &["run1/.hidden", "run1/out.h5", "run2/log"]),
        ("[de]*/", &["deep/er/b.h5", "empty"]),
        (".*", &[".git/c.h5", ".h.h5"]),
        (r"\*", &["*"]),
    ];
    for (pattern, expected) in cases {
        let scratch = Scratch::with(&["from/a.h5", "from/.h.h5", "from/.git/c.h5", "from/data"]);
        scratch.make(&["from/run1/out.h5", "from/run1/.hidden", "from/run2/log", "from/empty/"]);
        scratch.make(&["from/deep/er/b.h5", "from/*", "from/store/out.h5", "from/run3 -> store"]);
        scratch.make(&["outside/out.h5", "from/run4 -> ../outside"]);
        let staging = Staging { index_directory: Some("X".into()), ..matching(&scratch, pattern) };
        assert_eq!(stage(&staging).unwrap(), scratch.at("to/D/X"));
        assert_eq!(scratch.leaves("to/D/X"), expected, "{pattern}");
    }
}

#[test]
fn a_missing_source_creates_nothing_and_the_nearest_names_are_given() {
    let cases = [
        ("reslts", "", "no such file", r#"are "results", "#),
        ("reslts/a", "", "no such file", r#"are "results", "#),
        ("results/A", "", "no such file", r#"are "a"; "#),
        ("", "*.h5", "nothing matches", r#"are "a.hdf5", "#),
    ];
    let scratch = Scratch::with(&["from/results/a", "from/a.hdf5", "from/input", "from/logs/"]);
    for (source, pattern, cause, names) in cases {
        let staging = Staging { pattern: pattern.into(), ..scratch.staging(source, "D/") };
        let error = stage(&staging).unwrap_err();
        assert_starts(&error, cause, &scratch.at(format!("from/{source}{pattern}")));
        assert!(error.is_source_missing() && error.to_string().contains(names), "{error}");
        assert_eq!(scratch.leaves("to"), [""; 0]);
    }
}

#[test]
fn a_folder_that_cannot_be_searched_is_never_passed_over_in_silence() {
    if lacks_root() {
        return;
    }
    let scratch = Scratch::with(&["from/open/a", "from/closed/b"]);
    scratch.chmod("from/closed", 0o700);
    scratch.chmod("to", 0o777);
    as_user(|| {
        let progress = Progress::default();
        warren_mover::stage(&matching(&scratch, "*/?"), &progress).unwrap();
        assert!(progress.warnings()[0].contains(r#"closed" was not searched"#));
        let error = stage(&matching(&scratch, "*/b")).unwrap_err();
        assert!(error.is_denial() && !error.is_source_missing(), "{error}");
    });
}

#[test]
fn storage_counts_as_unwritten_only_if_that_is_certain() {
    as_user(|| {
        let scratch = Scratch::with(&["from/d/input", "from/d/link -> input", "to/a/b/", "to/own"]);
        let is_unwritten =
            |staged_at| scratch.staging("", "").destination.is_unwritten(staged_at, "own".as_ref());
        assert!(is_unwritten(None));
        moment_apart();
        scratch.stage("d", "").unwrap();
        let staged_at = Some(moment_apart());
        assert!(is_unwritten(staged_at) && !is_unwritten(None));

        for written in ["to/a/b/new", "to/a/own", "to/a/link -> b"] {
            scratch.make(&[written]);
            // The second is how it looks if the compute's clock is slow.
            assert!(!is_unwritten(staged_at) && !is_unwritten(Some(moment_apart())), "{written}");
            fs::remove_file(scratch.at(written.split(' ').next().unwrap())).unwrap();
        }
        scratch.chmod("to/a", 0);
        assert!(!is_unwritten(staged_at));
    });
}
