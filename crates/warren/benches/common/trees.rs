//! What the benchmarks of copying share: trees to copy, file systems for them, and measuring.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rustix::fs::syncfs;
use tempfile::TempDir;
use warren_host::process::Process;

pub const MIB: u64 = 1 << 20;

pub struct Shape {
    pub name: &'static str,
    pub files: u64,
    pub per_folder: u64,
    pub bytes: u64,
    /// From the start of one MiB of data to the start of the next.
    pub stride: u64,
}

pub const fn dense(name: &'static str, files: u64, per_folder: u64, bytes: u64) -> Shape {
    Shape { name, files, per_folder, bytes, stride: MIB }
}

impl Shape {
    pub fn make(&self, home: &Path) -> PathBuf {
        let (top, mut random) = (home.join(self.name), fastrand::Rng::with_seed(1));
        let mut block = vec![0; MIB.min(self.bytes) as usize];
        for number in 0..self.files {
            let folder = top.join((number / self.per_folder).to_string());
            if number % self.per_folder == 0 {
                fs::create_dir_all(&folder).unwrap();
            }
            let file = File::create(folder.join(number.to_string())).unwrap();
            for index in 0..self.bytes.div_ceil(MIB) {
                random.fill(&mut block);
                file.write_all_at(&block, index * self.stride).unwrap();
            }
        }
        syncfs(File::open(home).unwrap()).unwrap();
        top
    }
}

/// An empty file system on a loop device in memory, so that no disk sets the pace.
pub struct Xfs(TempDir);

impl Xfs {
    pub fn new() -> Self {
        let xfs = Self(tempfile::tempdir_in("/dev/shm").unwrap());
        File::create(xfs.image()).unwrap().set_len(8 << 30).unwrap();
        fs::create_dir(xfs.top()).unwrap();
        call(Command::new("mkfs.xfs").arg("-q").arg(xfs.image()));
        xfs.mount();
        xfs
    }

    pub fn mount(&self) {
        call(Command::new("mount").arg("-oloop").args([self.image(), self.top()]));
    }

    fn image(&self) -> PathBuf {
        self.0.path().join("xfs.img")
    }

    pub fn top(&self) -> PathBuf {
        self.0.path().join("top")
    }
}

impl Drop for Xfs {
    fn drop(&mut self) {
        Command::new("umount").arg(self.top()).status().ok();
    }
}

pub fn call(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?} failed");
}

pub fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// Runs `command`, which has to succeed, and gives its peak resident memory in KiB.
pub fn peak_of(command: &mut Command) -> u64 {
    let mut child = command.spawn().unwrap();
    let (process, mut peak) = (Process::open(child.id()).unwrap().unwrap(), 0);
    while !process.ends_within(Duration::from_millis(50)) {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let figure =
            status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next());
        peak = figure.map_or(peak, |figure| figure.parse().unwrap());
    }
    assert!(child.wait().unwrap().success(), "{command:?} failed");
    peak
}

/// Runs those that the command line names, or else all.
pub fn run_parts(parts: &[(&str, fn())]) {
    let asked: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    assert!(asked.iter().all(|word| parts.iter().any(|(name, _)| name == word)), "no such part");
    for (name, part) in parts {
        if asked.is_empty() || asked.iter().any(|word| word == name) {
            part();
        }
    }
}
