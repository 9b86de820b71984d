//! A job's results: however it ends, they arrive, or are kept, or were given up on purpose.

mod collisions;
mod endings;
mod paths;
mod unattended;

use std::fs;

use libtest_mimic::Trial;
use serde_json::{Value, json};

pub use self::endings::a_failed_copy_is_kept_until_it_is_saved;
use crate::support::{Cluster, Job, Ran, SCRATCH};
use crate::{on_rack, on_single};

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::from(trials![on_single;
        endings::a_copy_under_way_outlasts_teardown_and_deletion,
        endings::a_job_that_ran_keeps_what_it_never_copied,
        endings::only_a_hurry_gives_results_up,
        endings::a_misspelt_source_is_kept_and_saved_elsewhere,
        endings::results_on_the_jobs_other_storage_are_kept,
        endings::a_failed_copy_is_kept_until_it_is_saved,
        endings::an_expiry_is_exact_or_refused,
        unattended::a_killed_run_leaves_its_command_the_storage_and_keeps_the_results,
        unattended::a_job_whose_lease_runs_out_lets_go_of_persistent_storage,
        unattended::a_schedulers_signals_reach_the_command,
        collisions::jobs_that_copy_to_one_place_at_once_are_all_kept_whole,
        collisions::a_job_replaces_only_what_it_may,
        paths::they_read_as_in_a_shell,
        paths::another_scheduler_gets_what_admission_can_know,
        paths::a_wait_and_a_heap_of_mistakes_are_both_shown,
    ]);
    trials.extend(trials![on_rack; collisions::the_computes_of_a_job_stay_together]);
    trials
}

/// The one kept storage, as `warren kept` lists it.
#[track_caller]
fn only_kept(cluster: &Cluster) -> Value {
    let mut listed = kept(cluster);
    assert_eq!(listed.len(), 1, "{listed:?}");
    listed.remove(0)
}

pub fn kept(cluster: &Cluster) -> Vec<Value> {
    serde_json::from_str(&cluster.call(&["kept", "-o", "json"]).ends(0).stdout).unwrap()
}

/// Runs a `warren` command that has been given as advice, with `rescued` for its FOLDER.
fn follow(cluster: &Cluster, advice: &Value) -> Ran {
    let command = advice.as_str().unwrap().replace("FOLDER", "rescued");
    cluster.call(&Vec::from_iter(command.split(' ').skip(1)))
}

/// A job that has run, and has written `precious` to its file `result`.
fn ran<'a>(cluster: &'a Cluster, name: &str, copy_out: &str) -> Job<'a> {
    let job = Job::submit(cluster, name, &[SCRATCH, copy_out]);
    job.go(&Job::STATES[..4]);
    fs::write(job.mount(&cluster.node(), "DW_JOB_scratch").join("result"), "precious").unwrap();
    job
}

/// The profile `held`, whose copies do not end until there is a file `go` in the global file system.
pub struct HeldCopies<'a>(&'a Cluster);

impl<'a> HeldCopies<'a> {
    const PATH: &'static str = "NnfDataMovementProfile/nnf-system/held";

    pub fn new(cluster: &'a Cluster) -> Self {
        let command = cluster.expand("until [ -e @/go ]; do sleep 0.05; done; cp -a $SRC $DEST");
        let data = json!({ "command": command, "statCommand": "stat -c %F $PATH", "mkdirCommand": "mkdir -p $PATH" });
        cluster.api.create(Self::PATH, json!({ "data": data })).unwrap();
        Self(cluster)
    }

    pub fn await_running(&self) {
        self.0.api.await_any("NnfDataMovement", |copy| copy["status"]["state"] == "Running");
    }
}

impl Drop for HeldCopies<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.0.api.delete(Self::PATH);
        }
    }
}
