//! Jobs whose `warren run` is killed.

use serde_json::{Value, json};
use warren_host::process::Signal;

use super::only_kept;
use crate::interruptions::Background;
use crate::persistent;
use crate::run::{COPY_OUT, result};
use crate::support::{Cluster, Job, SCRATCH};

pub fn a_killed_run_leaves_its_command_the_storage_and_keeps_the_results(cluster: &Cluster) {
    // Between its two writes it has nothing open.
    let shell =
        "echo early > result; cd /; echo running as $DW_WORKFLOW_NAME >&2; read -r _ || true
                 echo late >> $DW_JOB_scratch/result";
    let mut job = Background::start(&mut cluster.job(&[], &[SCRATCH, COPY_OUT], shell));
    let name = job.hear("running as").rsplit(' ').next().unwrap().to_owned();
    job.signal(Signal::KILL);
    Job::existing(cluster, &name).hear("Being deleted");
    cluster.call(&["release", &name, "--stage-out"]).ends(1).says("is still running");

    job.finish();
    cluster.api.wait(&format!("Workflow/default/{name}"), Value::is_null);
    assert_eq!(only_kept(cluster)["reason"], "NeverCopied");
    cluster.call(&["release", &name, "--stage-out"]).ends(0).says("its files may be unfinished");
    assert_eq!(result(cluster), "early\nlate\n");
}

/// As after a reboot, when nothing of `warren run` is left to end the job.
pub fn a_job_whose_lease_runs_out_lets_go_of_persistent_storage(cluster: &Cluster) {
    persistent::run(cluster, "create_persistent type=xfs capacity=1MiB name=shared");
    let job = Job::submit(cluster, "orphan", &["persistentdw name=shared"]);
    job.go(&Job::STATES[..4]);
    let uid = cluster.api.get(&job.path)["metadata"]["uid"].take();
    let metadata = json!({ "labels": { "dataworkflowservices.github.io/workflow.uid": uid } });
    let lease = json!({ "metadata": metadata, "spec": { "leaseDurationSeconds": 1 } });
    cluster.api.create("Lease/default/orphan", lease).unwrap();
    cluster.api.wait(&job.path, Value::is_null);
    cluster.api.delete("Lease/default/orphan");

    let shell = "echo running as $DW_WORKFLOW_NAME >&2; read -r _ || true";
    let mut next =
        Background::start(&mut cluster.job(&[], &[SCRATCH, "persistentdw name=shared"], shell));
    let lease = format!("Lease/default/{}", next.hear("running as").rsplit(' ').next().unwrap());
    assert_eq!(cluster.api.get(&lease)["spec"]["holderIdentity"], "warren-run");
    next.finish().ends(0);
    cluster.api.wait(&lease, Value::is_null);
    persistent::run(cluster, "destroy_persistent name=shared");
}

pub fn a_schedulers_signals_reach_the_command(cluster: &Cluster) {
    let shell =
        "trap 'echo warned >> result; echo heard >&2' USR1; trap 'echo quit >> result; exit' QUIT
                 echo running >&2; while :; do sleep 0.05; done";
    let mut job = Background::start(&mut cluster.job(&[], &[SCRATCH, COPY_OUT], shell));
    job.hear("running");
    job.signal(Signal::USR1);
    job.hear("heard");
    job.signal(Signal::QUIT);
    job.finish().ends(0);
    assert_eq!(result(cluster), "warned\nquit\n");
}
