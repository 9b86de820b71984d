//! File systems that refuse a fast path, offer one, or fill up.

use std::ffi::CStr;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::fs::{FallocateFlags, fallocate, statvfs};
use rustix::mount::{MountFlags, UnmountFlags, mount, mount_bind, unmount};
use warren_mover::Staging;

use crate::fidelity::{assert_holes_kept, set_xattr, write_awkward_files, xattr};
use crate::support::{Scratch, assert_starts, lacks_root, moment_apart, noise, skip, stage};

struct Mounted(PathBuf);

impl Mounted {
    fn memory(scratch: &Scratch, at: &str, kind: &str, options: &CStr) -> Self {
        mount(kind, scratch.at(at), kind, MountFlags::empty(), options).unwrap();
        Self(scratch.at(at))
    }

    fn xfs(scratch: &Scratch, at: &str) -> Option<Self> {
        let image = scratch.at("image");
        File::create(&image).unwrap().set_len(320 << 20).unwrap();
        let Ok(made) = Command::new("mkfs.xfs").arg("-q").arg(&image).status() else {
            skip("it needs mkfs.xfs");
            return None;
        };
        assert!(made.success());
        Some(Self::image(scratch, "image", at))
    }

    /// `to` shows the folder `behind`.
    fn fuse(scratch: &Scratch) -> Option<Self> {
        let paths = ["behind", "to"].map(|path| scratch.at(path));
        let Ok(status) = Command::new("bindfs").args(paths).status() else {
            skip("it needs bindfs");
            return None;
        };
        assert!(status.success());
        Some(Self(scratch.at("to")))
    }

    fn image(scratch: &Scratch, image: &str, at: &str) -> Self {
        let paths = [scratch.at(image), scratch.at(at)];
        assert!(Command::new("mount").arg("-oloop,nouuid").args(paths).status().unwrap().success());
        Self(scratch.at(at))
    }

    fn free_bytes(&self) -> u64 {
        let status = statvfs(&self.0).unwrap();
        status.f_bfree * status.f_frsize
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        let _ = unmount(&self.0, UnmountFlags::DETACH);
    }
}

#[test]
fn data_and_holes_cross_between_file_systems_in_both_directions() {
    if lacks_root() {
        return;
    }
    let scratch = Scratch::new();
    let _memory = Mounted::memory(&scratch, "to", "tmpfs", c"size=128m");
    write_awkward_files(&scratch, "from");
    for (source, copy) in [("from", "to/there"), ("to/there", "back")] {
        scratch.copy(source, copy).unwrap();
        scratch.assert_same("from", copy);
        assert_holes_kept(&scratch, copy);
    }
}

#[test]
fn a_file_system_without_extended_attributes_or_hole_seeking_still_copies() {
    if lacks_root() {
        return;
    }
    let scratch = Scratch::new();
    let _memory = Mounted::memory(&scratch, "to", "ramfs", c"");
    write_awkward_files(&scratch, "from");
    set_xattr(&scratch, "from/dense-1", "user.note", b"dropped");
    for (source, copy) in [("from", "to/there"), ("to/there", "back")] {
        scratch.copy(source, copy).unwrap();
        scratch.assert_same("from", copy);
    }
    assert_eq!(xattr(&scratch, "back/dense-1", "user.note"), None);

    // Staging is stricter than `cp`, and resuming does not make it forget.
    let since = moment_apart();
    for resume in [None, Some(since)] {
        let error = stage(&Staging { resume, ..scratch.staging("dense-1", "") }).unwrap_err();
        assert_starts(&error, "the destination cannot hold extended", &scratch.at("to/dense-1"));
    }
}

#[test]
fn data_holes_and_attributes_cross_fuse_in_both_directions() {
    if lacks_root() {
        return;
    }
    let scratch = Scratch::with(&["behind/"]);
    let Some(_fuse) = Mounted::fuse(&scratch) else { return };
    write_awkward_files(&scratch, "from");
    set_xattr(&scratch, "from/dense-1", "user.note", b"kept");

    scratch.copy("from", "to/there").unwrap();
    scratch.assert_same("from", "behind/there");
    assert_holes_kept(&scratch, "behind/there");
    scratch.copy("to/there", "back").unwrap();
    scratch.assert_same("from", "back");
    assert_eq!(xattr(&scratch, "back/dense-1", "user.note").unwrap(), b"kept");
}

#[test]
fn xfs_takes_data_from_elsewhere_and_shares_blocks_within_itself() {
    if lacks_root() {
        return;
    }
    let scratch = Scratch::new();
    let Some(xfs) = Mounted::xfs(&scratch, "to") else { return };
    write_awkward_files(&scratch, "from");
    scratch.copy("from", "to/first").unwrap();
    scratch.assert_same("from", "to/first");
    assert_holes_kept(&scratch, "to/first");

    let free = xfs.free_bytes();
    scratch.copy("to/first", "to/second").unwrap();
    scratch.assert_same("from", "to/second");
    assert!(free.saturating_sub(xfs.free_bytes()) < 4 << 20);
}

#[test]
fn a_full_destination_says_so_first_and_keeps_no_partial_file() {
    if lacks_root() {
        return;
    }
    for length in [3 << 20, 40 << 20] {
        let scratch = Scratch::with(&["from/clash"]);
        let _memory = Mounted::memory(&scratch, "to", "tmpfs", c"size=2m");
        scratch.make(&["to/from/clash/"]);
        scratch.write("from/deeper/large", noise(length));
        let error = scratch.copy("from", "to").unwrap_err();
        assert_starts(&error, "no space", &scratch.at("to/from/deeper/large"));
        assert_eq!(scratch.leaves("to/from"), ["clash", "deeper"]);
    }
}

#[test]
fn without_room_for_both_versions_the_old_file_stays() {
    if lacks_root() {
        return;
    }
    let scratch = Scratch::new();
    let _memory = Mounted::memory(&scratch, "to", "tmpfs", c"size=4m");
    scratch.write("to/model.ckpt", noise(1 << 20));
    scratch.write("from/model.ckpt", vec![1; 8 << 20]);
    for source in ["from/model.ckpt", "from/."] {
        let error = scratch.copy(source, "to").unwrap_err();
        assert_starts(&error, "no space", &scratch.at("to/model.ckpt"));
        assert_eq!(scratch.leaves("to"), ["model.ckpt"]);
        assert!(std::fs::read(scratch.at("to/model.ckpt")).unwrap() == noise(1 << 20));
    }
}

#[test]
fn room_for_both_versions_of_one_file_at_a_time_is_enough() {
    if lacks_root() {
        return;
    }
    let scratch = Scratch::new();
    let _memory = Mounted::memory(&scratch, "to", "tmpfs", c"size=15m");
    for version in [1, 2] {
        (0..6).for_each(|n| scratch.write(format!("from/{n}"), vec![version; 2 << 20]));
        let totals = scratch.copy("from", "to").unwrap();
        scratch.assert_same("from", "to/from");
        assert_eq!((totals.files, totals.bytes_copied), (6, 12 << 20));
    }
}

#[test]
fn results_are_kept_apart_where_a_rename_takes_no_flags_and_the_clock_must_be_asked() {
    if lacks_root() {
        return;
    }
    let scratch = Scratch::with(&["behind/"]);
    let Some(_fuse) = Mounted::fuse(&scratch) else { return };
    crate::collisions::race(&scratch);
}

#[test]
fn a_read_only_file_system_is_no_destination() {
    if lacks_root() {
        return;
    }
    let scratch = Scratch::new();
    mount("tmpfs", scratch.at("to"), "tmpfs", MountFlags::RDONLY, c"").unwrap();
    let _memory = Mounted(scratch.at("to"));
    let error = scratch.staging("", "new/deeper").destination.check_writable().unwrap_err();
    assert_starts(&error, "read-only file system", &scratch.at("to"));
}

#[test]
fn hard_links_hold_when_a_long_copy_names_some_of_its_drafts_early() {
    if lacks_root() {
        return;
    }
    let scratch = Scratch::with(&["memory/"]);
    let _memory = Mounted::memory(&scratch, "memory", "tmpfs", c"size=64m");
    scratch.make(&["memory/from/new/file", "memory/from/file", "memory/to/file"]);
    for n in 0..17_000 {
        let first = scratch.at(["memory/from/file", "memory/from/new/file"][n % 2]);
        std::fs::hard_link(first, scratch.at(format!("memory/from/{n}"))).unwrap();
    }
    scratch.copy("memory/from/.", "memory/to").unwrap();
    for name in ["file", "new/file"] {
        assert_eq!(scratch.status(&format!("memory/to/{name}")).nlink(), 8501);
        assert_eq!(scratch.read(&format!("memory/to/{name}")), format!("memory/from/{name}"));
    }
    assert_eq!(std::fs::read_dir(scratch.at("memory/to")).unwrap().count(), 17_002);
}

#[test]
fn a_bind_mount_cannot_make_a_copy_feed_on_itself() {
    if lacks_root() {
        return;
    }
    let scratch = Scratch::with(&["from/file", "from/loop/"]);
    mount_bind(scratch.at("to"), scratch.at("from/loop")).unwrap();
    let _bound = Mounted(scratch.at("from/loop"));
    let error = scratch.copy("from", "to").unwrap_err();
    assert!(error.to_string().starts_with("a folder would be copied into itself"), "{error}");
    assert_eq!(scratch.leaves("to"), ["from/file", "from/loop"]);
}

#[test]
fn a_full_xfs_says_so_when_written_to_directly() {
    if lacks_root() {
        return;
    }
    let scratch = Scratch::new();
    let Some(xfs) = Mounted::xfs(&scratch, "to") else { return };
    let filler = File::create(scratch.at("to/filler")).unwrap();
    fallocate(filler, FallocateFlags::empty(), 0, xfs.free_bytes() - (24 << 20)).unwrap();
    scratch.write("from/large", noise(40 << 20));
    let error = scratch.copy("from/large", "to").unwrap_err();
    assert_starts(&error, "no space", &scratch.at("to/large"));
    assert_eq!(scratch.leaves("to"), ["filler"]);
}

#[test]
fn small_and_large_copies_are_on_the_device_when_they_return() {
    if lacks_root() {
        return;
    }
    for files in [3, 300] {
        let scratch = Scratch::with(&["from/d/link -> 0", "after-crash/"]);
        let Some(_xfs) = Mounted::xfs(&scratch, "to") else { return };
        for n in 0..files {
            scratch.make(&[&format!("from/d/{n}")]);
        }
        scratch.stage("d", "new/parents").unwrap();

        // The image of a mounted file system holds what a power cut would leave.
        scratch.copy("image", "snapshot").unwrap();
        let _recovered = Mounted::image(&scratch, "snapshot", "after-crash");
        scratch.assert_same("from/d", "after-crash/new/parents/d");
    }
}
