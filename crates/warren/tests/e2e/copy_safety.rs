//! `warren copy`, when it is ended halfway or its source does not hold still.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Fuse, Lookups, Place, SlowSource};

fn drafts(folder: &Path) -> usize {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().ends_with(".part")).count()
}

pub fn a_copy_that_is_ended_leaves_old_files_and_no_partial_one() {
    let place = Place::new(None);
    let source = SlowSource::new(&place);
    place.write("old/large", "good");
    let start = |to: &str, is_midway: &dyn Fn() -> bool| {
        let copy = place.warren(&["copy", "slow/.", to]).stderr(Stdio::null()).spawn().unwrap();
        let began = Instant::now();
        while !is_midway() {
            assert!(began.elapsed() < Duration::from_secs(120), "the copy to {to} did not begin");
            std::thread::sleep(Duration::from_millis(20));
        }
        copy
    };
    let mut copies = [
        start("new", &|| SlowSource::is_midway(&place, ".part")),
        start("old", &|| drafts(&place.data("old")) == 21),
    ];
    let all_drafts = || ["", "old"].map(|folder| drafts(&place.data(folder)));
    let copy_beside =
        || ["", "old"].map(|to| place.call(&["copy", "behind/0", &format!("./{to}")]).ends(0));
    copy_beside();
    assert_eq!(all_drafts(), [1, 21]);

    for copy in &mut copies {
        copy.kill().and_then(|()| copy.wait()).unwrap();
    }
    assert!(place.read("old/large") == "good" && !place.data("new").exists());
    copy_beside();
    assert_eq!(all_drafts(), [0, 0]);

    let mut copy = start("old", &|| drafts(&place.data("old")) == 21);
    kill_process(Pid::from_child(&copy), Signal::INT).unwrap();
    assert_eq!(copy.wait().unwrap().code(), Some(130));
    assert_eq!((place.read("old/large").as_str(), all_drafts()), ("good", [0, 0]));
    drop(source);
}

pub fn a_source_that_changes_is_copied_again_and_at_last_named() {
    for (changes, is_appended) in [(2, true), (2, false), (usize::MAX, true), (usize::MAX, false)] {
        let place = Place::new(None);
        place.write("behind/log", "first");
        place.write("copy/log", "good");
        let reads = AtomicUsize::new(0);
        let change = move |request: &str, path: &Path| {
            if request == "read" && reads.fetch_add(1, Ordering::Relaxed) < changes {
                let mut file = File::options().write(true).append(is_appended).open(path).unwrap();
                write!(file, "{}", reads.load(Ordering::Relaxed)).unwrap();
            }
        };
        let _mount =
            Fuse::mount(&place.data("behind"), &place.data("live"), Lookups::Parallel, change);
        let ran = place.call(&["copy", "live/.", "copy"]);
        if changes == usize::MAX {
            ran.ends(1).says(r#"the file kept changing during the copy: cannot read "live/./log""#);
            assert_eq!(place.read("copy/log"), "good");
        } else {
            ran.ends(0);
            assert_eq!(place.read("copy/log"), if is_appended { "first12" } else { "2irst" });
        }
        assert_eq!(drafts(&place.data("copy")), 0);
    }
}
