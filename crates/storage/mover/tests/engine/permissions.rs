//! What results take from the folder that they land in.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};

use warren_mover::Staging;

use crate::fidelity::{set_xattr, xattr};
use crate::support::{PROJECT_GROUP, Scratch, USER, as_user, lacks_root, stage};

const ACCESS: &str = "system.posix_acl_access";
const DEFAULT: &str = "system.posix_acl_default";

/// From text such as `u::7 u:42:5 g::5 m::7 o::0`.
fn acl(text: &str) -> Vec<u8> {
    let mut list = 2_u32.to_le_bytes().to_vec();
    for entry in text.split(' ') {
        let [class, id, permissions] = Vec::from_iter(entry.split(':'))[..] else {
            panic!("{entry}")
        };
        let tag: u16 = match (class, id) {
            ("u", "") => 1,
            ("u", _) => 2,
            ("g", "") => 4,
            ("g", _) => 8,
            ("m", _) => 16,
            _ => 32,
        };
        let (permissions, id) =
            (permissions.parse::<u16>().unwrap(), id.parse().unwrap_or(u32::MAX));
        list.extend(
            [&tag.to_le_bytes()[..], &permissions.to_le_bytes(), &id.to_le_bytes()].concat(),
        );
    }
    list
}

/// A job's private storage, and a project's setgid folder.
fn project() -> Scratch {
    let scratch = Scratch::with(&["to/project/"]);
    chown(scratch.at("from"), Some(USER), Some(USER)).unwrap();
    as_user(|| scratch.make(&["from/d/file", "from/d/key", "from/d/open", "from/d/link -> file"]));
    chown(scratch.at("to/project"), None, Some(PROJECT_GROUP)).unwrap();
    let modes =
        [("from", 0o700), ("from/d/key", 0o600), ("from/d/open", 0o666), ("to/project", 0o2770)];
    modes.into_iter().for_each(|(path, mode)| scratch.chmod(path, mode));
    scratch
}

fn save(scratch: &Scratch) {
    let (inherits, index_directory) = (true, Some("X".into()));
    let staging = Staging { inherits, index_directory, ..scratch.staging("", "project/run") };
    as_user(|| stage(&staging)).unwrap();
}

#[test]
fn results_take_the_projects_group_and_new_folders_stay_setgid() {
    if lacks_root() {
        return;
    }
    let scratch = project();
    for _ in ["new", "over the first copy"] {
        save(&scratch);
        let expected = [
            ("", 0o2755),
            ("d", 0o2755),
            ("d/file", 0o644),
            ("d/key", 0o600),
            ("d/open", 0o666),
            ("d/link", 0o777),
        ];
        for (name, mode) in expected {
            let path = format!("to/project/run/X/{name}");
            assert_eq!(
                (scratch.status(&path).gid(), scratch.mode(&path)),
                (PROJECT_GROUP, mode),
                "{name}"
            );
        }
    }
    as_user(|| scratch.copy("from/d", "to/project")).unwrap();
    scratch.assert_same("from/d", "to/project/d");
}

#[test]
fn results_have_the_access_list_of_a_file_that_was_written_there() {
    if lacks_root() {
        return;
    }
    let scratch = project();
    set_xattr(&scratch, "to/project", DEFAULT, &acl("u::7 g::5 g:42:7 m::7 o::0"));
    as_user(|| scratch.make(&["from/d/shared", "to/project/direct/file"]));
    set_xattr(&scratch, "from/d/shared", ACCESS, &acl("u::6 u:7:4 g::0 m::4 o::4"));
    set_xattr(&scratch, "from/d", DEFAULT, &acl("u::7 g::7 o::7"));
    for _ in ["new", "over the first copy"] {
        save(&scratch);
        let list = |name, kind| xattr(&scratch, &format!("to/project/{name}"), kind).unwrap();
        assert_eq!(list("run/X", ACCESS), list("direct", ACCESS));
        assert_eq!(list("run/X/d", DEFAULT), list("direct", DEFAULT));
        assert_eq!(list("run/X/d/open", ACCESS), list("direct/file", ACCESS));
        assert_eq!(list("run/X/d/file", ACCESS), acl("u::6 g::5 g:42:7 m::4 o::0"));
        assert_eq!(list("run/X/d/key", ACCESS), acl("u::6 g::5 g:42:7 m::0 o::0"));
        assert_eq!(list("run/X/d/shared", ACCESS), acl("u::6 u:7:4 g::0 g:42:7 m::4 o::0"));
    }
}

#[test]
fn a_folder_that_exists_stays_as_it_is_and_exposes_nothing_that_was_private() {
    if lacks_root() {
        return;
    }
    for owner in [USER, USER + 7] {
        let scratch = project();
        scratch.make(&["to/project/run/X/d/"]);
        chown(scratch.at("to/project/run/X/d"), Some(owner), None).unwrap();
        scratch.chmod("to/project/run/X/d", 0o2775);
        scratch.chmod("from/d", 0o750);
        save(&scratch);
        let modes = ["d", "d/file"].map(|name| scratch.mode(&format!("to/project/run/X/{name}")));
        assert_eq!(modes, [0o2775, 0o640]);
    }
}

#[test]
fn a_read_only_default_list_costs_no_attribute_however_often_it_is_copied_into() {
    as_user(|| {
        let scratch = Scratch::with(&["from/d/file"]);
        for path in ["from/d", "from/d/file"] {
            set_xattr(&scratch, path, "user.note", b"kept");
        }
        set_xattr(&scratch, "to", DEFAULT, &acl("u::5 g::5 o::5"));
        for _ in 0..2 {
            scratch.copy("from/d", "to").unwrap();
            scratch.copy("from/d/file", "to").unwrap();
            stage(&Staging { inherits: true, ..scratch.staging("d", "new/parents") }).unwrap();
            for path in ["to/d", "to/d/file", "to/file", "to/new/parents/d/file"] {
                assert_eq!(xattr(&scratch, path, "user.note").unwrap(), b"kept", "{path}");
                assert_eq!(
                    scratch.mode(path),
                    if fs::read(scratch.at(path)).is_ok() { 0o644 } else { 0o755 }
                );
            }
        }
    });
}
