//! What the end-to-end tests and the benchmark share.

mod admin;
mod api;
mod cluster;
mod copies;
mod fuse;
pub mod google;
mod job;
pub mod machines;
mod minio;
pub mod pods;
mod slow_source;
mod stand_ins;
mod task;
mod why;

use std::process::{Command, Output};

pub use api::{Api, DEADLINE};
pub use cluster::{Cluster, Place};
pub use copies::Copies;
pub use fuse::{Fuse, Lookups};
pub use job::Job;
pub use minio::Minio;
pub use slow_source::SlowSource;
pub use task::Task;
use warren_pool::obstacle_to_file_pool;

pub const WARREN: &str = env!("CARGO_BIN_EXE_warren");
pub const SCRATCH: &str = "jobdw type=xfs capacity=100MiB name=scratch";

/// The best kind of pool that this machine allows, with a size that a test can exhaust.
pub fn pool() -> String {
    format!("{},size=2GiB", if obstacle_to_file_pool().is_none() { "file" } else { "dir" })
}

/// What a process has used, in user and system time together.
#[allow(dead_code, reason = "the benchmarks use it")]
pub fn cpu_seconds(id: u32) -> f64 {
    let stat = warren_host::process::stat(id).unwrap();
    (stat.utime + stat.stime) as f64 / 100.0
}

/// The median, and the range.
#[allow(dead_code, reason = "the benchmarks use it")]
pub fn spread(figures: impl Iterator<Item = f64>) -> String {
    let mut all = Vec::from_iter(figures);
    all.sort_by(f64::total_cmp);
    format!("{:.2} ({:.2} to {:.2})", all[all.len() / 2], all[0], all[all.len() - 1])
}

/// A line of the process's `status` or `smaps_rollup` in `/proc`, in MiB.
pub fn memory_of(id: u32, line: &str) -> f64 {
    let read = |file| std::fs::read_to_string(format!("/proc/{id}/{file}")).unwrap();
    let status = read("status") + &read("smaps_rollup");
    let figure = status.lines().find_map(|it| it.strip_prefix(line)?.strip_suffix("kB"));
    figure.unwrap()[1..].trim().parse::<f64>().unwrap() / 1024.0
}

#[track_caller]
pub fn assert_holds(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in: {text}");
}

/// How a program ended.
#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Ran {
    pub fn from_running(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn ends(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in:\n{}", self.stderr);
        self
    }
}
