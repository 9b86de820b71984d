//! Jobs that a scheduler drives through the API.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::results;
use crate::support::{Cluster, Job, SCRATCH, assert_holds};

const SIZE: u64 = 100 << 20;
const COPY_IN: &str = "copy_in source=@/input/ destination=$DW_JOB_scratch";
const COPY_OUT: &str = "copy_out source=$DW_JOB_scratch destination=@/out";

pub fn a_scheduler_that_places_nothing_still_gets_storage(cluster: &Cluster) {
    let job = Job::submit(cluster, "unplaced", &[SCRATCH]);
    let status = job.go(&Job::STATES[..4]);
    assert_eq!(
        cluster.api.get("Computes/default/unplaced")["data"],
        json!([{ "name": cluster.node() }])
    );
    fs::write(Path::new(status["env"]["DW_JOB_scratch"].as_str().unwrap()).join("file"), "")
        .unwrap();
    job.finish();
}

pub fn a_workflow_can_be_deleted_in_any_state(cluster: &Cluster) {
    cluster.write("input/file", "data");
    for (reached, next) in Job::STATES.iter().enumerate() {
        let copy_out = "copy_out source=$DW_JOB_scratch/file destination=@/out/";
        let job = Job::submit(cluster, "doomed", &[SCRATCH, COPY_IN, copy_out]);
        job.go(&Job::STATES[..reached]);
        job.ask(next);
        cluster.api.delete(&job.path);
        // One that may have run, and has not staged out, leaves its storage to be released.
        let kept = results::kept(cluster).len();
        assert!(kept == usize::from(*next == "PostRun") || *next == "PreRun", "{next}: {kept}");
        if kept > 0 {
            cluster.call(&["release", "doomed"]).ends(0);
        }
        cluster.assert_nothing_left();
    }
}

pub fn a_share_that_is_not_mounted_stops_the_copy(cluster: &Cluster) {
    cluster.write("share/placeholder", "");
    let path = "LustreFileSystem/default/share";
    let spec = json!({ "name": "share", "mgsNids": "0@lo", "mountRoot": cluster.data("share") });
    cluster.api.create(path, json!({ "spec": spec })).unwrap();
    let directives = [SCRATCH, "copy_out source=$DW_JOB_scratch destination=@/share"];
    cluster.run(&directives, "true").ends(1).says("Setup failed").says("is not mounted");

    // The share goes away while the job runs.
    let mark = |value| json!({ "metadata": { "annotations": { "warren.internal/local": value } } });
    cluster.api.patch(path, mark("true")).unwrap();
    let job = Job::submit(cluster, "unshared", &directives);
    job.go(&Job::STATES[..5]);
    cluster.api.patch(path, mark("false")).unwrap();
    let message = job.fail("DataOut");
    assert!(
        message.contains(&format!("on {}: the global file system is not mounted", cluster.node())),
        "{message}"
    );
    assert_eq!(fs::read_dir(cluster.data("share")).unwrap().count(), 1);
    cluster.blames(&job.path, ["NnfDataMovement/", "is not mounted", "--stage-out"]);
    cluster.call(&["release", "unshared"]).ends(0);
    cluster.api.delete(path);
}

pub fn each_compute_has_its_own_copy_and_its_own_results(cluster: &Cluster) {
    cluster.write("input/file", "from ");
    let computes = ["compute-00", "compute-01", "compute-02"];
    let job = Job::submit(cluster, "wide", &[SCRATCH, COPY_IN, COPY_OUT]);
    job.go(&["Proposal"]);
    // As Flux may do it: one node listed twice, and the computes named only after Setup.
    job.place(SIZE, &[("rabbit-0", 1), ("rabbit-1", 1), ("rabbit-0", 1)]);
    job.go(&["Setup", "DataIn"]);
    job.run_on(&computes);
    job.go(&["PreRun"]);

    for compute in computes {
        let file = job.mount(compute, "DW_JOB_scratch").join("file");
        fs::write(&file, fs::read_to_string(&file).unwrap() + compute).unwrap();
    }
    job.go(&["PostRun", "DataOut"]);
    for (index_directory, compute) in
        ["rabbit-0-0", "rabbit-0-1", "rabbit-1-0"].into_iter().zip(computes)
    {
        assert_eq!(cluster.read(&format!("out/{index_directory}/file")), format!("from {compute}"));
    }
    let copy = cluster.api.get("NnfDataMovement/rabbit-0/wide-2-1")["status"].take();
    let totals = &copy["commandStatus"];
    assert_eq!(
        (&copy["status"], &totals["progress"], &totals["files"]),
        (&json!("Success"), &json!(100), &json!(1))
    );
    job.finish();
}

pub fn unplaced_jobs_are_spread_over_the_nodes(cluster: &Cluster) {
    // No node has room for both.
    let jobs = ["first", "second"].map(|name| {
        let job = Job::submit(cluster, name, &["jobdw type=xfs capacity=1200MiB name=scratch"]);
        job.go(&["Proposal", "Setup"]);
        job
    });
    assert_eq!(cluster.volumes().len(), 2);
    jobs.into_iter().for_each(Job::finish);
}

pub fn a_copy_that_the_running_job_asked_for_holds_post_run(cluster: &Cluster) {
    let job = Job::submit(cluster, "eager", &[SCRATCH]);
    job.go(&Job::STATES[..4]);
    let mut labels = cluster.api.get("NnfStorage/default/eager-0")["metadata"]["labels"].take();
    labels["nnf.cray.hpe.com/teardown_state"] = json!("PostRun");
    let path = format!("NnfDataMovement/{}/eager", warren_api::node_namespace(&cluster.node()));
    cluster.api.create(&path, json!({ "metadata": { "labels": labels }, "spec": {} })).unwrap();
    cluster.api.wait(&path, |copy| copy["status"]["state"] == "Finished");
    assert_holds(&job.fail("PostRun"), "each end of a copy needs a path");
    job.finish();
}
