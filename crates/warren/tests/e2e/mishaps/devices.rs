//! The agent's steps on devices: the programs that it runs, and the system calls that it makes.

use std::fs;
use std::io::{BufRead, BufReader, Lines};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use warren_host::process::Signal;

use super::case::{Case, Course, Fault, Sort};
use super::process::Handle;
use super::proxy::Shared;
use crate::support::Place;

const WRAPPER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/mishaps/device-step");
const PROGRAMS: [&str; 3] = ["mkfs.xfs", "mount", "umount"];
const CALLS: &str = "/^(fallocate|fsync|ioctl|(rename|unlink|mkdir|rmdir|f?chown|f?chmod)(at2?)?)$";
/// Holds the agent after each call, for long enough to be stopped before its next.
const HOLD: &str = "delay_exit=10ms";

pub struct Programs(PathBuf);

impl Programs {
    pub fn in_place(place: &Place) -> Self {
        let programs = Self(place.root.join("device-steps"));
        fs::create_dir_all(programs.bin()).unwrap();
        PROGRAMS.iter().for_each(|name| symlink(WRAPPER, programs.bin().join(name)).unwrap());
        programs.plan(None);
        programs
    }

    pub fn bin(&self) -> PathBuf {
        self.0.join("bin")
    }

    pub fn plan(&self, case: Option<&Case>) {
        fs::write(self.0.join("plan"), case.map(Case::to_string).unwrap_or_default()).unwrap();
        fs::write(self.0.join("log"), "").unwrap();
    }

    /// Adds those that have run since the plan was made.
    pub fn add_to(&self, course: &mut Course) {
        for program in fs::read_to_string(self.0.join("log")).unwrap().lines() {
            course.take(Sort::Program, format!("agent:run:{program}"));
        }
    }
}

/// Follows the agent's system calls with strace, until it is dropped or the fault has struck.
pub struct Tracer {
    strace: Arc<Mutex<Child>>,
    reader: Option<JoinHandle<()>>,
}

impl Tracer {
    pub fn start(agent: Handle, shared: Arc<Shared>) -> Self {
        let (strace, lines) = attach(&agent, HOLD);
        let strace = Arc::new(Mutex::new(strace));
        let current = strace.clone();
        let reader = std::thread::spawn(move || {
            let mut calls = lines.map_while(Result::ok).filter_map(|line| call_in(&line));
            let take = |call| shared.course.lock().take(Sort::Call, format!("agent:call:{call}"));
            match calls.find_map(take) {
                Some(Fault::Crash) => {
                    agent.kill();
                    detach(&mut current.lock());
                }
                Some(_) => fail_next(&agent, &current),
                None => {}
            }
        });
        Self { strace, reader: Some(reader) }
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        let reader = self.reader.take().unwrap();
        // It may be about to start its second strace.
        while !reader.is_finished() {
            detach(&mut self.strace.lock());
            std::thread::yield_now();
        }
        detach(&mut self.strace.lock());
    }
}

/// strace counts calls for each thread apart, so it cannot be told beforehand which one to fail.
fn fail_next(agent: &Handle, strace: &Mutex<Child>) {
    agent.signal(Signal::STOP);
    let mut current = strace.lock();
    detach(&mut current);
    let (failing, lines) = attach(agent, "error=EIO:when=1");
    *current = failing;
    drop(current);
    agent.signal(Signal::CONT);
    let mut lines = lines.map_while(Result::ok);
    if lines.any(|line| line.contains("(INJECTED)") && call_in(&line).is_some()) {
        detach(&mut strace.lock());
    }
}

fn attach(agent: &Handle, injection: &str) -> (Child, Lines<BufReader<ChildStderr>>) {
    let mut strace = Command::new("setpriv")
        .args(["--pdeathsig", "KILL", "strace"])
        .args(["--follow-forks", "--detach-on=execve", "--status=successful,failed"])
        .args(["--signal=none", "--attach", &agent.id().to_string()])
        .args([format!("--trace={CALLS}"), format!("--inject={CALLS}:{injection}")])
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(strace.stderr.take().unwrap()).lines();
    let first = lines.next().unwrap().unwrap();
    assert!(first.contains("attached"), "{first}");
    (strace, lines)
}

/// If it were only asked, strace would wait for ever on an agent that was killed while held.
fn detach(strace: &mut Child) {
    strace.kill().unwrap();
    strace.wait().unwrap();
}

/// The name of the call on one of strace's lines. Of the ioctls, only a loop device's count.
fn call_in(line: &str) -> Option<String> {
    let (before, arguments) = line.split_once('(')?;
    match before.rsplit(' ').next()? {
        "ioctl" => arguments.split([' ', ',', ')']).find(|it| it.starts_with("LOOP_")),
        name => Some(name),
    }
    .map(String::from)
}
