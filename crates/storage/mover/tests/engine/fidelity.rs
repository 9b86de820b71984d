//! What a copy keeps.

use std::ffi::OsStr;
use std::fs::{self, File, FileTimes};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, chown, lchown};
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{FileType, XattrFlags, lgetxattr, lsetxattr, makedev};
use warren_mover::Totals;

use crate::support::{PROJECT_GROUP, Scratch, USER, as_user, lacks_root, noise};

pub fn set_xattr(scratch: &Scratch, path: &str, name: &str, value: &[u8]) {
    lsetxattr(scratch.at(path), name, value, XattrFlags::empty()).unwrap();
}

pub fn xattr(scratch: &Scratch, path: &str, name: &str) -> Option<Vec<u8>> {
    let mut value = [0; 4096];
    lgetxattr(scratch.at(path), name, &mut value).ok().map(|length| value[..length].to_vec())
}

/// Files of awkward lengths, with and without holes, in `folder`.
pub fn write_awkward_files(scratch: &Scratch, folder: &str) {
    for length in [0, 1, 4096, (1 << 20) + 1, (35 << 20) + 123] {
        scratch.write(format!("{folder}/dense-{length}"), noise(length));
    }
    let layouts: [(_, &[(u64, usize)], u64); 4] = [
        ("only-a-hole", &[], 3 << 20),
        ("hole-first", &[(5 << 20, 100)], (5 << 20) + 100),
        ("hole-last", &[(0, 100)], 500_000),
        ("islands", &[(4096, 5000), (9 << 20, 2 << 20), (30 << 20, 70_000)], (40 << 20) + 7),
    ];
    for (name, islands, length) in layouts {
        let file = File::create(scratch.at(folder).join(name)).unwrap();
        for &(offset, bytes) in islands {
            file.write_all_at(&noise(bytes), offset).unwrap();
        }
        file.set_len(length).unwrap();
    }
}

pub fn assert_holes_kept(scratch: &Scratch, folder: &str) {
    for name in ["only-a-hole", "hole-first", "hole-last", "islands"] {
        let copy = scratch.status(&format!("{folder}/{name}"));
        assert!(copy.blocks() * 512 < copy.len() / 4, "{name} takes {} blocks", copy.blocks());
    }
}

#[test]
fn modes_times_links_and_odd_names_survive_and_are_counted() {
    as_user(|| {
        let scratch = Scratch::with(&["from/sub/file", "from/empty/", "from/link -> nowhere"]);
        scratch.write(OsStr::from_bytes(b"from/\xff\xfe\n/\x80"), "odd");
        scratch.special("from/fifo", FileType::Fifo, 0);
        scratch.special("from/socket", FileType::Socket, 0);
        for (path, mode) in
            [("from/sub/file", 0o4751), ("from/empty", 0o3777), ("from/fifo", 0o666)]
        {
            scratch.chmod(path, mode);
        }
        let accessed = UNIX_EPOCH + Duration::new(1_000_000, 123);
        let times = FileTimes::new().set_accessed(accessed).set_modified(UNIX_EPOCH);
        for path in ["from/sub/file", "from/sub"] {
            File::open(scratch.at(path)).unwrap().set_times(times).unwrap();
        }

        let totals = scratch.copy("from", "to").unwrap();
        for path in ["to/from/sub/file", "to/from/sub"] {
            assert_eq!(scratch.status(path).accessed().unwrap(), accessed, "{path}");
        }
        scratch.assert_same("from", "to/from");
        let expected = Totals {
            directories: 4,
            files: 4,
            links: 1,
            up_to_date: 0,
            bytes_copied: 16,
            bytes_found: 16,
            is_listing: false,
        };
        assert_eq!(totals, expected);
    });
}

#[test]
fn data_and_holes_survive_at_every_length() {
    let scratch = Scratch::new();
    write_awkward_files(&scratch, "from");
    let totals = scratch.copy("from", "to").unwrap();
    scratch.assert_same("from", "to/from");
    assert_holes_kept(&scratch, "to/from");

    let length = |name: &String| scratch.status(&format!("from/{name}")).len();
    let bytes = scratch.leaves("from").iter().map(length).sum();
    assert_eq!((totals.bytes_copied, totals.bytes_found), (bytes, bytes));
}

#[test]
fn hard_links_stay_linked_across_many_folders() {
    let scratch = Scratch::with(&["from/file", "from/link -> file", "from/lone"]);
    fs::hard_link(scratch.at("from/lone"), scratch.at("elsewhere")).unwrap();
    for n in 0..200 {
        scratch.make(&[&format!("from/{n}/")]);
        for name in ["file", "link"] {
            fs::hard_link(scratch.at("from").join(name), scratch.at(format!("from/{n}/{name}")))
                .unwrap();
        }
    }
    for _ in ["fresh", "over the first copy"] {
        let totals = scratch.copy("from", "to").unwrap();
        scratch.assert_same("from", "to/from");
        let names =
            ["file", "link", "lone"].map(|name| scratch.status(&format!("to/from/{name}")).nlink());
        assert_eq!(names, [201, 201, 1]);
        assert_eq!((totals.files, totals.links), (202, 201));
        assert_eq!(totals.bytes_copied, totals.bytes_found);
    }
}

#[test]
fn extended_attributes_survive_on_read_only_files_with_access_lists() {
    // Version 2, then read permission for the owner, user 4242, the group, the mask and others.
    let mut access_list = 2_u32.to_le_bytes().to_vec();
    for (tag, id) in [(1_u16, !0_u32), (2, 4242), (4, !0), (16, !0), (32, !0)] {
        access_list.extend([&tag.to_le_bytes()[..], &[4, 0], &id.to_le_bytes()].concat());
    }
    as_user(|| {
        let scratch = Scratch::with(&["from/file"]);
        set_xattr(&scratch, "from/file", "system.posix_acl_access", &access_list);
        scratch.chmod("from/file", 0o644);
        let attributes = [
            ("from", "user.a", &b"1"[..]),
            ("from/file", "user.b", b"\0\xff"),
            ("from/file", "user.empty", b""),
        ];
        for (path, name, value) in attributes {
            set_xattr(&scratch, path, name, value);
        }
        scratch.chmod("from/file", 0o444);

        scratch.copy("from", "to").unwrap();
        for (path, name, value) in attributes {
            assert_eq!(xattr(&scratch, &format!("to/{path}"), name).as_deref(), Some(value));
        }
        assert_eq!(xattr(&scratch, "to/from/file", "system.posix_acl_access"), Some(access_list));
    });
}

#[test]
fn root_keeps_owners_devices_and_trusted_attributes() {
    if lacks_root() {
        return;
    }
    let scratch = Scratch::with(&["from/sub/file", "from/link -> sub/file"]);
    scratch.special("from/device", FileType::CharacterDevice, makedev(240, 7));
    for (path, id) in [("from/sub", 1), ("from/sub/file", 2), ("from/link", 3), ("from/device", 4)]
    {
        lchown(scratch.at(path), Some(USER + id), Some(USER - id)).unwrap();
    }
    scratch.chmod("from/sub/file", 0o6755);
    set_xattr(&scratch, "from/link", "trusted.note", b"on the link");
    set_xattr(&scratch, "from/sub/file", "trusted.lov", b"a layout");

    scratch.copy("from", "to").unwrap();
    scratch.assert_same("from", "to/from");
    assert_eq!(xattr(&scratch, "to/from/link", "trusted.note").unwrap(), b"on the link");
    assert_eq!(xattr(&scratch, "to/from/sub/file", "trusted.lov"), None);
}

#[test]
fn a_user_keeps_what_is_permitted_and_drops_set_id_bits() {
    if lacks_root() {
        return;
    }
    let scratch = Scratch::with(&["from/program", "from/project"]);
    chown(scratch.at("from/project"), None, Some(PROJECT_GROUP)).unwrap();
    scratch.chmod("from/project", 0o640);
    scratch.chmod("from/program", 0o6755);
    set_xattr(&scratch, "from/program", "security.note", b"privileged");
    scratch.chmod("to", 0o777);

    as_user(|| scratch.copy("from", "to")).unwrap();
    let summary =
        |path| (scratch.status(path).uid(), scratch.status(path).gid(), scratch.mode(path));
    assert_eq!(summary("to/from/program"), (USER, USER, 0o755));
    assert_eq!(summary("to/from/project"), (USER, PROJECT_GROUP, 0o640));
}

#[test]
fn a_wide_folder_arrives_whole() {
    let scratch = Scratch::new();
    for n in 0..2500 {
        scratch.make(&[&format!("from/{n}{}", if n % 10 == 0 { "/file" } else { "" })]);
    }
    let totals = scratch.copy("from", "to").unwrap();
    scratch.assert_same("from", "to/from");
    assert_eq!((totals.files, totals.directories), (2500, 251));
}
