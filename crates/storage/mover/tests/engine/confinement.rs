//! `stage` stays beneath its roots.

use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use warren_mover::Staging;

use crate::support::{Scratch, stage};

#[test]
fn no_path_leads_out_of_a_root() {
    let scratch = Scratch::with(&["from/d/a", "from-other/a", "outside/a", "to/d/"]);
    for root in ["from", "to"] {
        symlink("../outside", scratch.at(root).join("relative")).unwrap();
        symlink("../from-other", scratch.at(root).join("similar")).unwrap();
        symlink(scratch.at("outside"), scratch.at(root).join("absolute")).unwrap();
    }
    let before = scratch.describe("");
    let ways_out =
        ["..", "../outside/", "d/../../outside/a", "relative/", "absolute/a", "similar/a"];
    let cases = ways_out.into_iter().flat_map(|out| [(out, "new/"), ("d/a", out), ("d/", out)]);
    for (source, destination) in cases.filter(|&(from, to)| from != "d/" || !to.ends_with('a')) {
        for create_destination in [true, false] {
            let staging = Staging { create_destination, ..scratch.staging(source, destination) };
            let error = stage(&staging).unwrap_err();
            assert!(error.to_string().starts_with("the path leads outside"), "{error}");
            assert!(error.is_invalid() && !error.is_source_missing(), "{error}");
            assert_eq!(scratch.describe(""), before, "{staging:?}");
        }
    }
}

#[test]
fn links_that_stay_inside_a_root_are_followed() {
    for way in ["relative", "absolute", "roundabout", "real/../real"] {
        let scratch = Scratch::with(&["from/real/d/a", "to/real/", "alias -> to"]);
        for root in ["from", "to"] {
            symlink("real", scratch.at(root).join("relative")).unwrap();
            symlink(scratch.at(root).join("real"), scratch.at(root).join("absolute")).unwrap();
            symlink(format!("../{root}/real"), scratch.at(root).join("roundabout")).unwrap();
        }
        let mut staging = scratch.staging(&format!("{way}/d"), way);
        staging.destination.root = scratch.at("alias");
        stage(&staging).unwrap();
        scratch.assert_same("from/real/d", "to/real/d");
    }
}

#[test]
fn links_at_the_destination_are_replaced_and_never_written_through() {
    let scratch = Scratch::with(&["from/d/file", "from/d/folder/a", "outside/file"]);
    scratch.make(&["to/d/file -> ../../outside/file", "to/d/folder -> ../../outside"]);
    scratch.make(&["to/single -> ../outside/file"]);
    let before = scratch.describe("outside");

    scratch.stage("d", "").unwrap();
    scratch.stage("d/file", "single").unwrap();
    scratch.assert_same("from/d", "to/d");
    scratch.assert_same("from/d/file", "to/single");
    assert_eq!(scratch.describe("outside"), before);
}

#[test]
fn links_swapped_in_during_a_copy_lead_nowhere() {
    let scratch = Scratch::with(&["outside/secret", "to/d/sub/"]);
    for n in 0..20 {
        scratch.write(format!("from/d/sub/{n}"), "data");
    }
    for link in ["from/link", "to/link"] {
        symlink(scratch.at("outside"), scratch.at(link)).unwrap();
    }
    let before = scratch.describe("outside");
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                for root in [scratch.at("from"), scratch.at("to")] {
                    let (folder, link) = (root.join("d/sub"), root.join("link"));
                    // The copy may be replacing the link at this moment.
                    let _ = renameat_with(CWD, &folder, CWD, &link, RenameFlags::EXCHANGE);
                    if !folder.is_symlink() && !link.is_symlink() {
                        let _ = fs::remove_dir_all(&link);
                        let _ = symlink(scratch.at("outside"), &link);
                    }
                }
            }
        });
        // Any of these may fail. What matters is where they read and write.
        for (source, destination) in
            [("d", ""), ("d/sub/", "d/sub/"), ("d/sub/", "kept")].repeat(25)
        {
            let _ = scratch.stage(source, destination);
        }
        done.store(true, Ordering::Relaxed);
    });
    assert_eq!(scratch.describe("outside"), before);
    assert!(!scratch.leaves("to").iter().any(|path| path.ends_with("secret")));
}

#[test]
fn another_program_is_given_no_path_whose_links_leave_the_root() {
    let scratch = Scratch::with(&["from/d/a", "from/in -> d", "from/out -> ../to", "to/secret"]);
    scratch.make(&["from/to-file -> ../to/secret", "from/dangling -> ../to/new"]);
    let cases = [
        ("in/a", Some(true)),
        ("d/new/deeper", Some(false)),
        ("out", None),
        ("out/new", None),
        ("to-file", None),
        ("dangling", None),
    ];
    for (path, expected) in cases {
        assert_eq!(scratch.staging(path, "").source.exists().ok(), expected, "{path}");
    }
}
