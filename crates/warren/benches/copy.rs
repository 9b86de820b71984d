//! `warren copy` beside other copiers. It needs root and `mkfs.xfs`, and takes the parts to run as
//! its arguments: `cargo bench -p warren --bench copy -- shapes again slow million`.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/e2e/support/fuse.rs"]
mod fuse;

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use fuse::{Fuse, Lookups};
use rustix::fs::syncfs;
use tempfile::TempDir;
use warren_host::process::Process;

const MIB: u64 = 1 << 20;
const ROUNDS: usize = 3;
const LATENCY: Duration = Duration::from_millis(2);

/// Each copies a folder into an existing one. Those that are not installed are left out.
const TOOLS: [&[&str]; 5] = [
    &[env!("CARGO_BIN_EXE_warren"), "copy"],
    &["cp", "-a"],
    &["rsync", "-aS"],
    &["xcp", "-r", "--no-progress"],
    &["cpz"],
];

struct Shape {
    name: &'static str,
    files: u64,
    per_folder: u64,
    bytes: u64,
    /// From the start of one MiB of data to the start of the next.
    stride: u64,
}

const fn dense(name: &'static str, files: u64, per_folder: u64, bytes: u64) -> Shape {
    Shape { name, files, per_folder, bytes, stride: MIB }
}

const SHAPES: [Shape; 6] = [
    dense("tree", 40_000, 100, 8 << 10),
    dense("flat", 40_000, 40_000, 8 << 10),
    dense("large", 4, 4, 384 * MIB),
    dense("single", 1, 1, 1536 * MIB),
    Shape { stride: 24 * MIB, ..dense("sparse", 2, 2, 32 * MIB) },
    dense("tiny", 10, 10, 64 << 10),
];

fn main() {
    let asked: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let parts: [(&str, fn()); 4] =
        [("shapes", shapes), ("again", again), ("slow", slow), ("million", million)];
    assert!(asked.iter().all(|word| parts.iter().any(|(name, _)| name == word)), "no such part");
    for (name, part) in parts {
        if asked.is_empty() || asked.iter().any(|word| word == name) {
            part();
        }
    }
}

fn shapes() {
    let is_installed = |tool: &&[&str]| Command::new(tool[0]).arg("--version").output().is_ok();
    let tools: Vec<_> = TOOLS.into_iter().filter(is_installed).collect();
    let names: Vec<_> = tools.iter().map(|tool| tool[0].rsplit('/').next().unwrap()).collect();
    println!("| Seconds | {} | Fastest other over warren |", names.join(" | "));
    for shape in &SHAPES {
        let home = tempfile::tempdir_in("/var/tmp").unwrap();
        let times = medians(&tools, &shape.make(home.path()), None);
        let best = times[1..].iter().copied().fold(f64::INFINITY, f64::min);
        let cells: Vec<_> = times.iter().map(|seconds| format!("{seconds:.3}")).collect();
        println!("| {} | {} | {:.2} |", shape.name, cells.join(" | "), best / times[0]);
    }
}

/// Over an earlier copy, whose files stay until the new ones are synced.
fn again() {
    for shape in &SHAPES[..3] {
        let home = tempfile::tempdir_in("/var/tmp").unwrap();
        let (source, mut times) = (shape.make(home.path()), [Vec::new(), Vec::new()]);
        for turn in 0..2 * ROUNDS {
            let destination = Xfs::new();
            measure_on(&destination, TOOLS[0], &source, &source);
            times[turn % 2].push(measure_on(&destination, TOOLS[turn % 2], &source, &source).0);
        }
        let [ours, theirs] = times.map(median);
        println!("{} again: warren {ours:.2} s, cp {theirs:.2} s", shape.name);
    }
}

fn slow() {
    let cases =
        [("tree", 100, true), ("flat", 1000, true), ("tree", 100, false), ("flat", 1000, false)];
    for (name, per_folder, is_parallel) in cases {
        let home = tempfile::tempdir_in("/var/tmp").unwrap();
        let source = dense(name, 1000, per_folder, 8 << 10).make(home.path());
        let lookups = if is_parallel { Lookups::Parallel } else { Lookups::OneInEachFolder };
        let times = medians(&TOOLS[..2], &source, Some(lookups));
        let (ours, theirs) = (times[0], times[1]);
        println!(
            "slow {name}, {lookups:?}: warren {ours:.2} s, cp {theirs:.2} s, {:.1} times",
            theirs / ours
        );
    }
}

fn million() {
    for (name, per_folder) in [("tree", 1000), ("flat", u64::MAX)] {
        for files in [100_000, 1_000_000] {
            let home = Xfs::new();
            let source = dense(name, files, per_folder, 100).make(&home.top());
            // Otherwise the smaller source would be cached, and the larger only in part.
            call(Command::new("umount").arg(home.top()));
            home.mount();
            let (seconds, peak) = measure(TOOLS[0], &source, &source);
            let each = seconds * 1e6 / files as f64;
            println!("{name} of {files}: {seconds:.1} s, {each:.0} µs a file, {} MiB", peak / 1024);
        }
    }
}

/// The tools take turns, so that a change in the machine's load touches them all.
fn medians(tools: &[&[&str]], original: &Path, through_fuse: Option<Lookups>) -> Vec<f64> {
    let mut times = vec![Vec::new(); tools.len()];
    for turn in 0..ROUNDS * tools.len() {
        // Mounted afresh, so that nothing of it is cached.
        let view = original.with_file_name("view");
        let delay = |_: &str, _: &Path| std::thread::sleep(LATENCY);
        let mount = through_fuse.map(|lookups| Fuse::mount(original, &view, lookups, delay));
        let source = if mount.is_some() { &view } else { original };
        times[turn % tools.len()].push(measure(tools[turn % tools.len()], source, original).0);
    }
    times.into_iter().map(median).collect()
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// The seconds until the copy is synced, and the tool's peak resident memory in KiB.
fn measure(tool: &[&str], source: &Path, original: &Path) -> (f64, u64) {
    measure_on(&Xfs::new(), tool, source, original)
}

fn measure_on(destination: &Xfs, tool: &[&str], source: &Path, original: &Path) -> (f64, u64) {
    let mut command = Command::new(tool[0]);
    command.args(&tool[1..]).arg(source).arg(destination.top().join("")).stderr(Stdio::null());

    let began = Instant::now();
    let mut child = command.spawn().unwrap();
    let (process, mut peak) = (Process::open(child.id()).unwrap().unwrap(), 0);
    while !process.ends_within(Duration::from_millis(50)) {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let figure =
            status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next());
        peak = figure.map_or(peak, |figure| figure.parse().unwrap());
    }
    assert!(child.wait().unwrap().success(), "{command:?} failed");
    syncfs(File::open(destination.top()).unwrap()).unwrap();
    let seconds = began.elapsed().as_secs_f64();

    let copy = destination.top().join(source.file_name().unwrap());
    call(Command::new("diff").arg("-rq").args([original, &copy]));
    (seconds, peak)
}

impl Shape {
    fn make(&self, home: &Path) -> PathBuf {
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
struct Xfs(TempDir);

impl Xfs {
    fn new() -> Self {
        let xfs = Self(tempfile::tempdir_in("/dev/shm").unwrap());
        File::create(xfs.image()).unwrap().set_len(8 << 30).unwrap();
        fs::create_dir(xfs.top()).unwrap();
        call(Command::new("mkfs.xfs").arg("-q").arg(xfs.image()));
        xfs.mount();
        xfs
    }

    fn mount(&self) {
        call(Command::new("mount").arg("-oloop").args([self.image(), self.top()]));
    }

    fn image(&self) -> PathBuf {
        self.0.path().join("xfs.img")
    }

    fn top(&self) -> PathBuf {
        self.0.path().join("top")
    }
}

impl Drop for Xfs {
    fn drop(&mut self) {
        Command::new("umount").arg(self.top()).status().ok();
    }
}

fn call(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?} failed");
}
