//! The node that `scripts/kubelet-cluster` runs, and commands on it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use warren_local::Programs;

use super::programs;
use crate::support::{Place, Ran, WARREN};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/kubelet-cluster");
/// Never reached unless something is wrong.
const DEADLINE: Duration = Duration::from_secs(120);

/// The pods' logs are read from their files, since the API server may be down.
const REPORT: &str = "set +e; exec 2>&1; shopt -s nullglob
    kubectl --request-timeout=10s get pods --all-namespaces -o wide
    kubectl --request-timeout=10s get events --all-namespaces --sort-by=.lastTimestamp | tail -n 60
    cd /var/log
    tail -v -n 200 pods/*/*/*.log daemons/test-* </dev/null
    tail -v -n 30 daemons/kubelet";

pub struct Node {
    /// Removes the node when its input closes, so it also does if the tests are killed.
    keeper: Child,
    /// Its first process.
    init: u32,
    entrance: PathBuf,
}

/// A command that runs on the node until this is dropped.
pub struct Running<'a> {
    node: &'a Node,
    name: String,
}

impl Node {
    pub fn start(place: &Place) -> Self {
        Self::run(&place.root, None)
    }

    /// A second node of this one's cluster, which shares `folder` with this machine.
    pub fn start_another(&self, folder: &Path) -> Self {
        Self::run(folder, Some(self.init))
    }

    fn run(folder: &Path, first: Option<u32>) -> Self {
        let Programs { etcd, api_server, controller_manager, kubectl } =
            Programs::find(&mut |_| {}).unwrap();
        let bin = folder.join(if first.is_some() { "second/bin" } else { "cluster/bin" });
        fs::create_dir_all(&bin).unwrap();
        for (name, program) in [
            ("etcd", etcd),
            ("kube-apiserver", api_server),
            ("kube-controller-manager", controller_manager),
            ("kube-scheduler", programs::find(&programs::SCHEDULER)),
            ("kubelet", programs::find(&programs::NODE)),
            ("kubectl", kubectl),
            ("warren", WARREN.into()),
        ] {
            symlink(program, bin.join(name)).unwrap();
        }

        let mut keeper = Command::new(SCRIPT)
            .arg(folder)
            .args(first.map(|id| id.to_string()))
            .env("PATH", format!("{}:{}", bin.display(), std::env::var("PATH").unwrap()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(keeper.stdout.take().unwrap()).read_line(&mut line).unwrap();
        match line.trim().parse() {
            Ok(init) => Self { keeper, init, entrance: bin.join("on-node") },
            Err(_) => panic!("the node did not start: {}", keeper.wait().unwrap()),
        }
    }

    /// Moves this thread there for good.
    pub fn join_network(&self) {
        let network = File::open(format!("/proc/{}/ns/net", self.init)).unwrap();
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
    }

    /// One of the node's programs, run as root. They include warren, kubectl, curl, and the image's.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(&self.entrance);
        command.arg(program);
        command
    }

    /// Runs a bash script, which stops at the first failure.
    pub fn try_sh(&self, script: &str) -> Ran {
        Ran::from_running(self.command("bash").args(["-eo", "pipefail", "-c", script]))
    }

    /// The same for a script that has to succeed. Returns its output, less the final newline.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.try_sh(script).ends(0).stdout.trim_end().into()
    }

    /// The same, again and again until it succeeds.
    #[track_caller]
    pub fn wait_until(&self, script: &str) -> String {
        let began = Instant::now();
        loop {
            let ran = self.try_sh(script);
            if ran.status == Some(0) {
                return ran.stdout.trim_end().into();
            }
            assert!(began.elapsed() < DEADLINE, "gave up waiting on {script}: {ran:?}");
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    /// Starts a script and leaves it running.
    #[track_caller]
    pub fn spawn(&self, name: &str, script: &str) -> Running<'_> {
        let name = format!("test-{name}");
        self.sh(&format!(": >/var/log/daemons/{name}"));
        let arguments = ["start", &name, "bash", "-eo", "pipefail", "-c", script];
        Ran::from_running(self.command("kubelet-daemon").args(arguments)).ends(0);
        Running { node: self, name }
    }

    /// The loop devices whose files are on the node's disk, whichever pod attached them.
    pub fn loop_devices(&self) -> Vec<String> {
        let script = "losetup --noheadings --output NAME,BACK-MAJ:MIN |
            awk -v disk=$(mountpoint --fs-devno /var/lib) '$2 == disk { print $1 }'";
        self.sh(script).lines().map(String::from).collect()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let Ran { stdout, stderr, .. } = self.try_sh(REPORT);
            eprintln!("--- the node\n{stdout}{stderr}");
        }
        self.keeper.wait().unwrap();
    }
}

impl Running<'_> {
    /// Its output and errors so far.
    pub fn log(&self) -> String {
        self.node.sh(&format!("cat /var/log/daemons/{}", self.name))
    }

    /// Waits until its log holds `text`.
    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        let text = shlex::try_quote(text).unwrap();
        self.node.wait_until(&format!("grep -qF -- {text} /var/log/daemons/{}", self.name));
    }

    /// Sends its process group a signal, such as `TERM`.
    #[track_caller]
    pub fn signal(&self, signal: &str) {
        self.node.sh(&format!("kubelet-daemon signal {} {signal}", self.name));
    }

    /// Waits for its end. Both streams hold its whole log, and a signal's status is 128 and its number.
    #[track_caller]
    pub fn finish(self) -> Ran {
        let status = self.node.wait_until(&format!("kubelet-daemon status {}", self.name));
        Ran { status: Some(status.parse().unwrap()), stdout: self.log(), stderr: self.log() }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.node.try_sh(&format!("kubelet-daemon stop {}", self.name));
    }
}
