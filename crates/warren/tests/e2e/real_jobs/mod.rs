//! What real jobs need beyond one copy in and one out: checkpoints, copies while they run, and a
//! turn at a full pool.

mod checkpoints;
mod offload;
mod recipes;
mod rounds;
mod space;

use std::fs;
use std::io::Write;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use libtest_mimic::Trial;
use serde_json::Value;
use warren_pool::obstacle_to_file_pool;

use crate::support::{Cluster, Ran, WARREN};
use crate::{on_rack, on_single};

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::from(trials![on_single;
        checkpoints::a_job_resumes_from_the_last_whole_state_however_it_ended,
        checkpoints::a_last_state_that_cannot_be_saved_is_kept,
        rounds::a_repeated_copy_keeps_its_place_and_leaves_a_file_that_is_being_written,
        offload::a_job_saves_its_own_data_and_nothing_else,
        recipes::each_runs_as_it_is_written,
    ]);
    trials.extend(trials![on_rack;
        checkpoints::each_rank_gets_its_own_state_back_on_other_nodes,
        rounds::merged_computes_lose_none_of_each_others_files,
        space::jobs_wait_their_turn_in_order,
        space::a_job_goes_where_there_is_space_and_says_who_holds_it,
    ]);
    let privileged = trials![on_single;
        offload::an_unfinished_copy_outlasts_its_job_and_its_agent,
        rounds::a_writer_is_seen_whatever_its_group,
        space::readers_share_persistent_storage_and_a_writer_waits,
        space::a_job_hears_how_much_it_used_and_that_its_input_is_too_large,
    ];
    let is_skipped = obstacle_to_file_pool().is_some();
    trials.extend(privileged.map(|trial| trial.with_ignored_flag(is_skipped)));
    trials
}

/// A `warren run` whose shell can `read` a line from the test, and call `$WARREN`.
struct Running(Child);

impl Running {
    fn start(cluster: &Cluster, options: &[&str], directives: &[&str], shell: &str) -> Self {
        let mut run = cluster.job(options, directives, &cluster.expand(shell));
        run.env("WARREN", WARREN)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        Self(run.spawn().unwrap())
    }

    fn go_on(&mut self) {
        self.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    /// Closes its input, and waits for its end.
    fn end(self) -> Ran {
        self.0.wait_with_output().unwrap().into()
    }
}

/// Waits until the file has `text`. Nothing in the cluster announces that.
#[track_caller]
fn await_file(cluster: &Cluster, path: &str, text: &str) {
    let began = Instant::now();
    while !fs::read_to_string(cluster.data(path)).is_ok_and(|found| found.trim() == text) {
        assert!(began.elapsed() < cluster.api.deadline, "{path} never had {text:?}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Waits until the rounds of a job's directive 1 are as wanted.
#[track_caller]
fn await_rounds(cluster: &Cluster, are_there: impl Fn(&Value) -> bool) -> Value {
    cluster.api.await_any("Workflow", |job| are_there(&job["status"]["warren"]["rounds"]["1"]))
}

fn names(cluster: &Cluster, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(cluster.data(folder)).unwrap();
    let mut names =
        Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}
