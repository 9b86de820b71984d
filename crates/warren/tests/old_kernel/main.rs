//! The command line and a compute's agent on Linux 4.18, and a storage node's refusal of it.
#![cfg(test)]

mod disguise;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use nix::sched::{CloneFlags, unshare};
use rustix::mount::{MountPropagationFlags, mount_change};
use tempfile::TempDir;
use warren_host::process::{Process, Signal};
use warren_pool::mount::may_mount;

use self::disguise::as_old_kernel;

const WARREN: &str = env!("CARGO_BIN_EXE_warren");

/// A folder to work in. A cluster that was started there is purged with it.
struct Place {
    folder: TempDir,
    /// The cluster's processes, which a failure on the old kernel could have warren lose track of.
    daemons: Vec<Process>,
}

impl Place {
    fn new() -> Self {
        Self { folder: tempfile::tempdir_in("/var/tmp").unwrap(), daemons: Vec::new() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn command(&self, program: &str, line: &str) -> Command {
        let mut command = Command::new(program);
        command.args(shlex::split(line).unwrap()).current_dir(&self.folder);
        command.env_remove("KUBECONFIG");
        command.env("WARREN_DIR", self.path("cluster")).env("XDG_STATE_HOME", self.path("state"));
        command
    }

    fn daemon(&self, name: &str) -> Process {
        let id = self.read(&format!("cluster/run/{name}.pid")).trim().parse().unwrap();
        Process::open(id).unwrap().unwrap()
    }

    fn on_old_kernel(&self, line: &str) -> String {
        output_of(as_old_kernel(&mut self.command(WARREN, line)))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.command(WARREN, "down --purge --yes").output().ok();
        self.daemons.iter().for_each(|daemon| drop(daemon.signal(Signal::KILL)));
    }
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_copy_of_many_files_does_without_syncfs() {
    let (place, names) = (Place::new(), Vec::from_iter((0..100).map(|it| format!("deep/{it}"))));
    names.iter().for_each(|name| place.write(&format!("from/{name}"), name));
    place.on_old_kernel("copy from to");
    names.iter().for_each(|name| assert_eq!(place.read(&format!("to/{name}")), *name));
}

#[test]
fn discovery_follows_links_inside_its_root() {
    let place = Place::new();
    place.write("usr/lib/os-release", "ID=elderly\n");
    fs::create_dir(place.path("etc")).unwrap();
    symlink("/usr/lib/os-release", place.path("etc/os-release")).unwrap();
    let labels = place.on_old_kernel("discover --root .");
    assert!(labels.contains("/system-os_release.ID=elderly\n"), "{labels}");
}

#[test]
fn a_storage_node_says_that_it_is_too_old_and_makes_no_pool() {
    let place = Place::new();
    let output = as_old_kernel(&mut place.command(WARREN, "up --pool dir:pool")).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(message.contains("2.6 is too old for a storage node, which needs 5.8"), "{message}");
    assert!(!output.status.success() && !place.path("pool/pool.json").exists());
}

#[test]
fn an_old_compute_runs_jobs_on_the_storage_of_a_newer_node() {
    if may_mount() {
        // As under systemd, but cut off from the machine.
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        for propagation in [MountPropagationFlags::PRIVATE, MountPropagationFlags::SHARED] {
            mount_change("/", propagation | MountPropagationFlags::REC).unwrap();
        }
    }
    let mut place = Place::new();
    let rack = "up --storage-nodes 1 --computes 1 --pool dir,size=100MiB --global data";
    place.write("data/input", "");
    output_of(&mut place.command(WARREN, rack));
    let others =
        ["etcd", "kube-apiserver", "kube-controller-manager", "operator", "agent-rabbit-0"];
    place.daemons = others.map(|name| place.daemon(name)).into();
    // A second `up` starts only what has stopped.
    let agent = place.daemon("agent-compute-00");
    agent.signal(Signal::KILL).unwrap();
    assert!(agent.ends_within(Duration::from_secs(10)));
    place.on_old_kernel("up");

    place.on_old_kernel("run --dw 'create_persistent type=xfs capacity=10MiB name=kept'");
    place.on_old_kernel(
        "run --dw 'persistentdw name=kept' --dw 'copy_out source=$DW_PERSISTENT_kept/result destination=data/ merge=true' \
         -- sh -c 'echo answer >$DW_PERSISTENT_kept/result'",
    );
    assert_eq!(place.read("data/result"), "answer\n");

    if may_mount() {
        // The job is in a namespace of its own, and so has only a copy of the agent's mount.
        let reader = format!(
            "--mount --propagation slave {} run --dw 'persistentdw name=kept readonly=true' \
             -- sh -c 'cd $DW_PERSISTENT_kept && cat result && ! LC_ALL=C touch result 2>&1'",
            shlex::try_quote(WARREN).unwrap()
        );
        let seen = output_of(as_old_kernel(&mut place.command("unshare", &reader)));
        assert!(seen.starts_with("answer\n") && seen.contains("Read-only file system"), "{seen}");
    }
    place.on_old_kernel("down");
}
