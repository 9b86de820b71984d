//! Flash over the network, between machines that each have a kernel of their own.

mod failures;
mod gfs2;
mod jobs;
mod kernels;
mod shared;

use libtest_mimic::Trial;
use parking_lot::Mutex;
use serde_json::Value;

use crate::results::kept;
use crate::support::Job;
use crate::support::machines::{COMPUTE, Lab};

const SCRATCH: &str = "jobdw type=xfs capacity=64MiB name=scratch";
const SAVE: &str = "copy_out source=$DW_JOB_scratch/out/ destination=@/saved merge=true";

static LAB: Mutex<Option<Lab>> = Mutex::new(None);

pub fn trials() -> Vec<Trial> {
    let trials = trials!["machines", on_lab;
        jobs::a_diskless_compute_runs_a_job_with_nothing_configured,
        jobs::an_export_admits_only_its_compute,
        jobs::persistent_storage_passes_from_machine_to_machine,
        gfs2::two_kernels_share_it_only_through_a_lock_manager,
        shared::it_is_closed_to_others_and_outlasts_its_masters_crash,
        failures::a_job_outlasts_its_link_its_agents_its_operator_and_its_storage_node,
        failures::a_frozen_compute_is_cut_off_but_one_with_a_silent_agent_is_not,
        failures::writes_that_a_crash_may_have_lost_are_never_taken_for_saved,
        failures::a_storage_node_that_is_given_up_holds_no_job_and_loses_no_data,
        kernels::tls_is_a_setting,
        kernels::rdma_is_a_setting,
        kernels::an_old_kernel_is_served_only_on_a_trusted_network,
    ];
    crate::guest::unless_imageless(trials, "several machines")
}

pub fn stop() {
    LAB.lock().take();
}

/// Gives `test` the lab to itself, and holds it to leaving nothing behind.
fn on_lab(test: fn(&Lab)) {
    let mut slot = LAB.lock();
    let lab = slot.take().unwrap_or_else(Lab::start);
    lab.await_order(&lab.cluster.api);
    test(&lab);
    assert_eq!(lab.cluster.api.job_objects(), [""; 0], "objects");
    assert_eq!(lab.holdings(), ["", "", ""]);
    // The folder itself is shared with the machines, and has to stay.
    lab.files.sh(&lab.cluster.expand("rm -rf @/*"));
    *slot = crate::lanes::has_more("machines").then_some(lab);
}

/// A job on the compute that has come as far as PreRun, and the path of its storage. Its scheduler
/// has placed its first directive on `node`.
#[track_caller]
fn running<'a>(lab: &'a Lab, name: &str, directives: &[&str], node: &str) -> (Job<'a>, String) {
    let job = Job::submit(&lab.cluster, name, directives);
    job.run_on_once_proposed(&[COMPUTE]);
    let label = ["raw", "gfs2"].into_iter().find(|it| directives[0].contains(it)).unwrap_or("xfs");
    job.place_in(&format!("{name}-0"), &[(label, 64 << 20, &[(node, 1)])]);
    job.reach(&["Setup", "DataIn", "PreRun"]);
    let path = variable(lab, &job, "DW_JOB_scratch");
    (job, path)
}

fn variable(lab: &Lab, job: &Job, name: &str) -> String {
    lab.cluster.api.get(&job.path)["status"]["env"][name].as_str().unwrap().into()
}

/// The compute's ClientMount for the first directive of the job `name`.
fn mount_of(name: &str) -> String {
    format!("ClientMount/{COMPUTE}/default-{name}-0-computes")
}

fn export_of(lab: &Lab, name: &str) -> Value {
    lab.cluster.api.get(&mount_of(name))["spec"]["mounts"][0]["device"]["export"].take()
}

/// Takes the job through whichever of its last states `states` are, and deletes it. Gives what it
/// said last.
#[track_caller]
fn end(lab: &Lab, job: &Job, states: &[&str]) -> String {
    job.reach(states);
    job.reach(&["Teardown"]);
    let message = lab.cluster.api.get(&job.path)["status"]["message"].take();
    lab.cluster.api.delete(&job.path);
    message.as_str().unwrap_or_default().into()
}

/// The name of the one piece of kept storage, which is kept for `reason`.
#[track_caller]
fn kept_for(lab: &Lab, reason: &str) -> String {
    let [kept] = <[Value; 1]>::try_from(kept(&lab.cluster)).unwrap();
    assert_eq!(kept["reason"], reason, "{kept}");
    kept["name"].as_str().unwrap().into()
}
