//! A job's storage stays in place for as long as the job has a process, under any scheduler.

use std::fs;

use rustix::process::geteuid;
use serde_json::{Value, json};

use crate::support::{Cluster, Job, SCRATCH, Task, assert_holds};

const COPY_OUT: &str = "copy_out source=$DW_JOB_scratch destination=@/out";
const USER: u32 = 54321;

/// `user` is the one whom the cluster serves.
pub fn outlasts_post_run_teardown_and_deletion(cluster: &Cluster, user: u32) {
    let job = Job::submit_as(cluster, "job", user, &[SCRATCH, COPY_OUT]);
    let variables = job.go(&Job::STATES[..4])["env"].take();
    let task = Task::start(user, &variables, "echo saved > $DW_JOB_scratch/checkpoint");
    job.ask("PostRun");
    let (status, node) = (job.hear(&task.name()), cluster.node());
    let expected = format!("waiting for the job's processes to end on {node}: {}", task.name());
    assert_holds(status["message"].as_str().unwrap(), &expected);
    assert_eq!(status["status"], "DriverWait");
    cluster.blames(&job.path, ["ClientMount/", &task.name(), "End the processes"]);
    task.finish();
    job.go(&["PostRun", "DataOut"]);
    assert_eq!(cluster.read(&format!("out/{node}-0/checkpoint")), "saved\n");
    job.finish();

    // What the first job left behind does not hold up the next one of its name.
    let _leftover = Task::start(user, &variables, "true");
    let directives = [SCRATCH, "jobdw type=raw capacity=1MiB name=disk"];
    let job = Job::submit_as(cluster, "job", user, &directives);
    let last_words =
        "touch $DW_JOB_scratch/file; echo | dd of=$DW_JOB_disk conv=nocreat,notrunc status=none";
    let task = Task::start(user, &job.go(&Job::STATES[..4])["env"], last_words);
    job.ask("Teardown");
    job.hear(&task.name());
    // By now Teardown has lost patience, and is removing whatever it can.
    cluster.api.wait("NnfStorage/default/job-1", |it| it["status"]["waitingFor"].is_string());
    cluster.api.start_deleting(&job.path);
    job.hear("Being deleted: waiting for the job's processes");
    task.finish();
    cluster.api.wait(&job.path, Value::is_null);
}

pub fn the_storage_outlasts_a_process_that_holds_nothing(cluster: &Cluster) {
    outlasts_post_run_teardown_and_deletion(cluster, geteuid().as_raw());
}

pub fn another_user_cannot_hold_a_job_up(cluster: &Cluster) {
    let job = Job::submit_as(cluster, "job", USER, &[SCRATCH]);
    let _impostor = Task::start(USER + 1, &job.go(&Job::STATES[..4])["env"], "true");
    job.go(&["PostRun"]);
    job.finish();
}

pub fn only_an_administrator_takes_storage_from_a_live_process(cluster: &Cluster) {
    let job = Job::submit_as(cluster, "job", USER, &[SCRATCH]);
    job.reach(&["Proposal"]);
    job.run_on(&["compute-00"]);
    job.reach(&["Setup", "DataIn", "PreRun"]);
    let mount = job.mount("compute-00", "DW_JOB_scratch");
    let task = Task::start(USER, &cluster.api.get(&job.path)["status"]["env"], "true");
    job.ask("PostRun");
    job.hear(&task.name());

    // The scheduler's word that the node is out of service does not end the wait.
    let statuses = "SystemStatus/default/default";
    let disabled = json!({ "data": { "nodes": { "compute-00": "Disabled" } } });
    cluster
        .api
        .create(statuses, disabled.clone())
        .or_else(|_| cluster.api.patch(statuses, disabled))
        .unwrap();
    let status = job.hear("waited 4 s for the job's processes to end on compute-00");
    assert_eq!(status["status"], "TransientCondition");
    cluster.blames(&job.path, ["ClientMount/", &task.name(), "End the processes"]);
    cluster.restart("agent-compute-00", &[]);
    fs::write(mount.join("file"), "still there").unwrap();

    cluster.call(&["abandon", "compute-00"]).ends(0).says("cut off from the storage of: job");
    job.reach(&["PostRun", "Teardown"]);
    cluster.api.delete(&job.path);
    cluster.api.wait("ClientMount/compute-00/default-job-0-computes", Value::is_null);
    cluster.api.patch(statuses, json!({ "data": { "nodes": { "compute-00": null } } })).unwrap();
    task.finish();
}
