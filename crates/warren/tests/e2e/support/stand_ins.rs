//! Programs on `PATH` that stand in for those of Lustre and ZFS, where no real ones are at hand.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use super::Place;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/support/stand-in");
const NAMES: [&str; 8] = ["lctl", "lfs", "mkfs", "mkfs.lustre", "mount", "umount", "zfs", "zpool"];

impl Place {
    pub fn with_stand_ins() -> Self {
        let mut place = Self::new(None);
        let bin = place.stand_ins().join("bin");
        fs::create_dir_all(&bin).unwrap();
        NAMES.iter().for_each(|name| symlink(SCRIPT, bin.join(name)).unwrap());
        let path = format!("{}:{}", bin.display(), std::env::var("PATH").unwrap());
        place.environment.push(("PATH", path));
        place
    }

    fn stand_ins(&self) -> PathBuf {
        self.root.join("stand-ins")
    }

    /// The calls since the last time, each as `node: command`.
    pub fn take_calls(&self) -> Vec<String> {
        let log = self.stand_ins().join("log");
        let calls = fs::read_to_string(&log).unwrap_or_default();
        fs::write(log, "").unwrap();
        calls.lines().map(String::from).collect()
    }

    /// Makes each `umount` on `node` hang, until the result is dropped.
    pub fn hold_unmounts(&self, node: &str) -> File {
        let lock = File::create(self.stand_ins().join(format!("umount-{node}"))).unwrap();
        lock.lock().unwrap();
        lock
    }
}
