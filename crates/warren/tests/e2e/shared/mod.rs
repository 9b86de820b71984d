//! `type=shared` in a simulated rack, with the real MooseFS.

mod files;
mod lives;

use std::path::{Path, PathBuf};
use std::process::Command;

use libtest_mimic::Trial;
use parking_lot::Mutex;
use serde_json::{Value, json};
use warren_host::command::is_installed;
use warren_pool::obstacle_to_file_pool;

use crate::support::{Cluster, Job, Place, Ran};

const SCRATCH: &str = "jobdw type=shared capacity=512MiB name=scratch";
const USER: u32 = 4321;

static RACK: Mutex<Vec<Cluster>> = Mutex::new(Vec::new());

pub fn trials() -> Vec<Trial> {
    let trials = trials!["shared", on_rack;
        files::ranks_share_one_scratch_that_is_staged_as_a_whole,
        files::two_computes_see_one_posix_file_system_and_other_users_see_none,
        files::it_holds_its_capacity_in_one_file_and_says_so,
        lives::a_job_outlasts_its_agents_and_its_servers_and_its_results_are_kept,
        lives::a_storage_node_that_is_given_up_takes_no_result_that_has_two_copies,
        lives::persistent_storage_has_two_copies_and_outlasts_its_cluster,
    ];
    let obstacle = obstacle();
    if let Some(obstacle) = obstacle {
        assert!(std::env::var_os("CI").is_none(), "no test may be skipped in CI, but {obstacle}");
        eprintln!("Skipping the tests of shared file systems: {obstacle}");
    }
    trials.into_iter().map(|trial| trial.with_ignored_flag(obstacle.is_some())).collect()
}

pub fn obstacle() -> Option<&'static str> {
    let lack =
        (!is_installed("mfsmaster")).then_some("there is no MooseFS; scripts/test unpacks it");
    obstacle_to_file_pool().or(lack)
}

pub fn stop() {
    RACK.lock().clear();
}

fn on_rack(test: fn(&Cluster)) {
    let start = || {
        let cluster = crate::start_rack(Place::new(None), "file,size=3GiB");
        for (name, settings) in [
            ("quick", json!({ "volatile": true })),
            ("twice", json!({ "copies": 2 })),
            ("wide", json!({ "volatile": true, "count": 4 })),
        ] {
            let profile = json!({ "data": { "sharedStorage": settings } });
            cluster.api.create(&format!("NnfStorageProfile/nnf-system/{name}"), profile).unwrap();
        }
        cluster
    };
    crate::share("shared", &RACK, start, |cluster: &Cluster| {
        test(cluster);
        let manager = cluster.api.list("NnfPortManager").remove(0);
        assert_eq!(manager["spec"]["allocations"], json!([]));
    });
}

/// A job of [`USER`]'s that has come as far as PreRun, and where each of its two computes has `variable`.
fn running<'a>(
    cluster: &'a Cluster,
    name: &str,
    directives: &[&str],
    variable: &str,
) -> (Job<'a>, [PathBuf; 2]) {
    let (job, all) = (Job::submit_as(cluster, name, USER, directives), cluster.computes());
    let computes = [&*all[0], &*all[3]];
    job.run_on_once_proposed(&computes);
    job.go(&["Setup", "DataIn", "PreRun"]);
    let paths = computes.map(|compute| job.mount(compute, variable));
    (job, paths)
}

/// Runs a bash script as `user`, with the two mounts in `$A` and `$B`.
fn shell(user: u32, [a, b]: &[PathBuf; 2], script: &str) -> Ran {
    let user = user.to_string();
    let mut shell = Command::new("setpriv");
    shell.args([
        "--reuid",
        &user,
        "--regid",
        &user,
        "--clear-groups",
        "bash",
        "-eo",
        "pipefail",
        "-c",
    ]);
    Ran::from_running(shell.arg(script).env("A", a).env("B", b).env("HOME", a).current_dir("/"))
}

/// Has MooseFS kill the process that holds the lock on `volume`.
fn kill(program: &str, volume: &Path) {
    Ran::from_running(
        Command::new(program).args(["-c", "settings.cfg", "kill"]).current_dir(volume),
    )
    .ends(0);
}

fn placement(cluster: &Cluster, servers: &str) -> Value {
    cluster.api.get(&format!("Servers/default/{servers}"))["spec"]["allocationSets"].take()
}
