//! Symbolic links in a staged copy.

use std::fs;
use std::os::unix::fs::{chown, lchown};

use warren_mover::{Followed, Progress, Staging};

use crate::support::{Scratch, USER, as_user, assert_starts, lacks_root};

const POLICIES: [Followed; 3] = [Followed::Nothing, Followed::Files, Followed::FilesAndFolders];

/// Returns the warnings.
fn stage(staging: Staging, followed: Followed) -> Vec<String> {
    let progress = Progress::default();
    warren_mover::stage(&Staging { followed, ..staging }, &progress).unwrap();
    progress.warnings()
}

/// A link's text, or else `file` or `folder`.
fn sketch(scratch: &Scratch, path: &str) -> String {
    match fs::read_link(scratch.at(path)) {
        Ok(text) => text.to_str().unwrap().replace(scratch.at("").to_str().unwrap(), "@/"),
        Err(_) if scratch.status(path).is_dir() => "folder".into(),
        Err(_) => "file".into(),
    }
}

#[test]
fn a_link_is_kept_pointed_at_the_copy_or_followed() {
    // The text of `d/sub/link`, and what each policy makes of it. `=` keeps it, and `!` warns too.
    let cases = [
        ("../a", ["=", "=", "="]),
        ("..", ["=", "=", "="]),
        ("../alias", ["=", "=", "="]),
        ("../../blobs/3f9c", ["!", "file", "file"]),
        ("../../blobs/alias", ["!", "file", "file"]),
        ("@/from/blobs/3f9c", ["=", "file", "file"]),
        ("../../blobs", ["!", "!", "folder"]),
        ("@/from/d/a", ["=", "../a", "../a"]),
        ("../../d/a", ["!", "../a", "../a"]),
        ("../..", ["=", "=", "="]),
        ("@/from", ["=", "=", "!"]),
        ("../../../outside", ["=", "=", "="]),
        ("@/outside", ["=", "=", "="]),
        ("../../blobs/out", ["!", "!", "!"]),
        ("../../blobs/secret", ["!", "!", "!"]),
        ("absent", ["!", "!", "!"]),
        ("link", ["!", "!", "!"]),
    ];
    as_user(|| {
        for (text, outcomes) in cases {
            for (followed, outcome) in POLICIES.into_iter().zip(outcomes) {
                let scratch = Scratch::with(&["from/d/a", "from/d/alias -> a", "outside"]);
                scratch.make(&["from/blobs/3f9c", "from/blobs/alias -> 3f9c"]);
                if outcome != "folder" {
                    scratch.make(&["from/blobs/out -> ../../outside", "from/blobs/secret"]);
                    scratch.chmod("from/blobs/secret", 0);
                }
                let link = format!("from/d/sub/link -> {text}");
                scratch.make(&[&link.replace("@/", scratch.at("").to_str().unwrap())]);
                let warnings = stage(scratch.staging("d", ""), followed);

                let expected = if matches!(outcome, "=" | "!") { text } else { outcome };
                let found = (sketch(&scratch, "to/d/sub/link"), warnings.len());
                let expected = (expected.into(), usize::from(outcome == "!"));
                assert_eq!(found, expected, "{text}, {followed:?}: {warnings:?}");
                match outcome {
                    "file" => scratch.assert_same("from/blobs/3f9c", "to/d/sub/link"),
                    "folder" => scratch.assert_same("from/blobs", "to/d/sub/link"),
                    _ => {}
                }
            }
        }
    });
}

#[test]
fn folders_that_link_to_each_other_are_copied_once() {
    let scratch = Scratch::with(&["from/d/a -> ../a", "from/a/b -> ../b", "from/b/a -> ../a"]);
    scratch.make(&["from/b/top -> ../d", "from/b/file"]);
    assert_eq!(stage(scratch.staging("d", ""), Followed::FilesAndFolders), [""; 0]);
    assert_eq!(scratch.leaves("to/d"), ["a/b/a", "a/b/file", "a/b/top"]);
    assert_eq!(scratch.read("to/d/a/b/a/b/top/a/b/file"), "from/b/file");
}

#[test]
fn no_link_among_results_is_left_pointing_at_the_jobs_storage_in_silence() {
    for (followed, elsewhere, warned) in
        [(Followed::Nothing, "/job/kept", 2), (Followed::Files, "file", 1)]
    {
        let scratch = Scratch::with(&["from/run/a", "from/kept", "from/latest -> /job/run"]);
        scratch.make(&["from/run/inside -> /job/run/a", "from/run/elsewhere -> /job/kept"]);
        scratch.make(&["from/folder/", "from/run/folder -> /job/folder"]);
        for source in ["latest", "latest/"] {
            let staging =
                Staging { mounted_at: Some("/job".into()), ..scratch.staging(source, "") };
            assert_eq!(stage(staging, followed).len(), warned);
        }
        for copy in ["to", "to/latest"] {
            assert_eq!(sketch(&scratch, &format!("{copy}/inside")), "a");
            assert_eq!(sketch(&scratch, &format!("{copy}/elsewhere")), elsewhere);
        }
    }
}

#[test]
fn a_link_into_the_jobs_other_storage_fails_the_copy() {
    let cases = [
        ("from/d/l -> /mnt/other/f", "d", "", true),
        ("from/d/l -> ../../other/f", "d", "", true),
        ("from/d/l -> /mnt/job/next", "d", "", true),
        ("from/l -> /mnt/other", "l", "", true),
        ("from/l -> /mnt/other", "l/sub", "", true),
        ("from/l -> /mnt/other", "", "*/a", true),
        ("from/l -> /mnt/other", "d", "", false),
        ("from/d/l -> /mnt/otherwise/f", "d", "", false),
    ];
    for (link, source, pattern, fails) in cases {
        let scratch = Scratch::with(&["from/d/a", "from/next -> /mnt/other/f", link]);
        if !link.ends_with("next") {
            fs::remove_file(scratch.at("from/next")).unwrap();
        }
        let staging = Staging {
            mounted_at: Some("/mnt/job".into()),
            other_storage: vec!["/mnt/other".into()],
            pattern: pattern.into(),
            ..scratch.staging(source, "")
        };
        let error = crate::support::stage(&staging).err();
        let verdict = error.as_ref().map(|it| it.needs_other_storage() && !it.is_source_missing());
        assert_eq!(verdict, fails.then_some(true), "{link}, {source}{pattern}: {error:?}");
    }
}

#[test]
fn a_pattern_names_the_link_that_it_may_not_follow() {
    let scratch =
        Scratch::with(&["from/run1/o", "from/run2 -> ../away", "away/o", "from/run3 -> no"]);
    let staging = Staging { pattern: "run*/o".into(), ..scratch.staging("", "") };
    let [warning] = &stage(staging, Followed::Files)[..] else { panic!("not one warning") };
    assert!(warning.contains(r#"run2" was not searched"#), "{warning}");
    assert_eq!(scratch.leaves("to"), ["run1/o"]);
}

#[test]
fn a_link_to_what_a_pattern_leaves_out_is_followed() {
    let scratch =
        Scratch::with(&["from/a.h5", "from/b.h5 -> a.h5", "from/c.h5 -> raw", "from/raw"]);
    stage(Staging { pattern: "*.h5".into(), ..scratch.staging("", "") }, Followed::Files);
    assert_eq!(sketch(&scratch, "to/b.h5"), "a.h5");
    scratch.assert_same("from/raw", "to/c.h5");
}

#[test]
fn a_strangers_link_in_a_shared_folder_is_not_followed() {
    if lacks_root() {
        return;
    }
    let (colleague, stranger) = (USER + 7, USER + 8);
    // The folder's owner and mode, and who made the link to the colleague's file.
    let cases = [
        (USER, 0o777, stranger, false),
        (stranger, 0o755, stranger, false),
        (USER, 0o755, stranger, true),
        (stranger, 0o777, USER, true),
        (stranger, 0o775, colleague, true),
    ];
    for (owner, mode, maker, is_followed) in cases {
        let scratch = Scratch::with(&["from/file", "from/d/link -> ../file"]);
        chown(scratch.at("from/file"), Some(colleague), None).unwrap();
        chown(scratch.at("from/d"), Some(owner), None).unwrap();
        lchown(scratch.at("from/d/link"), Some(maker), None).unwrap();
        scratch.chmod("from/d", mode);
        scratch.chmod("to", 0o777);
        let warnings = as_user(|| stage(scratch.staging("d", ""), Followed::Files));
        assert_eq!(sketch(&scratch, "to/d/link"), if is_followed { "file" } else { "../file" });
        assert_eq!(warnings.is_empty(), is_followed);

        match as_user(|| scratch.stage("d/link", "")) {
            Ok(_) => assert!(is_followed && scratch.read("to/link") == "from/file"),
            Err(error) if is_followed => panic!("{error}"),
            Err(error) => assert_starts(&error, "a link in a folder", &scratch.at("from/d/link")),
        }
    }
}

#[test]
fn many_dangling_links_make_a_few_lines_and_a_count() {
    let scratch = Scratch::new();
    (0..40).for_each(|n| scratch.make(&[&format!("from/d/{n} -> gone")]));
    let warnings = stage(scratch.staging("d", ""), Followed::Files);
    assert!(
        warnings[0].ends_with(r#" -> "gone" is a dangling link: what it names does not exist"#)
    );
    assert_eq!(warnings[5..], ["and 35 more like these, of 40 in all"]);
}
