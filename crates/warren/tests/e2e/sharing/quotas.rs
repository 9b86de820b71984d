//! Quotas, and `warren usage`. The planner's tests have the order of waiting jobs.

use rustix::process::geteuid;
use serde_json::{Value, json};

use crate::support::{Cluster, Job, SCRATCH, assert_holds};

const QUOTA: &str = "StorageQuota//default";

fn limit_users(cluster: &Cluster, limits: Value) {
    cluster.api.patch(QUOTA, json!({ "spec": { "eachUser": limits } })).unwrap();
}

pub fn a_job_waits_for_its_users_quota_or_hears_what_holds_it(cluster: &Cluster) {
    assert_eq!(cluster.api.get(QUOTA)["spec"], json!({}), "a local cluster has no limits");
    for (spec, complaint) in [
        (json!({ "eachUser": { "total": "10" } }), "spec.eachUser.total"),
        (json!({ "users": { "alice": {} } }), "numeric ID"),
    ] {
        assert_holds(&cluster.api.patch(QUOTA, json!({ "spec": spec })).unwrap_err(), complaint);
    }
    assert_holds(
        &cluster.api.create("StorageQuota//other", json!({})).unwrap_err(),
        "has to be default",
    );

    limit_users(cluster, json!({ "total": "1.5GiB", "lastingPerNode": "50%" }));
    let run = |line: &str| cluster.call(&["run", "--node", "compute-00", "--dw", line]);
    run("create_persistent type=raw capacity=600MiB name=corpus").ends(0);
    let refused = run("create_persistent type=raw capacity=600MiB name=more").ends(1);
    refused
        .says("allows 1.0 GiB of persistent and kept storage on rabbit-0, and 600.0 MiB of that is held by corpus")
        .says("`#DW destroy_persistent name=corpus`");
    run("jobdw type=raw capacity=1GiB name=large")
        .ends(1)
        .says("Proposal failed")
        .says("1.5 GiB in all");

    let [first, second] = ["first", "second"].map(|name| {
        let job = Job::submit(cluster, name, &["jobdw type=raw capacity=500MiB name=bare"]);
        job.go(&["Proposal"]);
        job.run_on(&["compute-02"]);
        job
    });
    first.go(&["Setup"]);
    second.ask("Setup");
    assert_eq!(second.hear("jobs such as first end")["reason"]["cause"], "AwaitingQuota");
    cluster.blames(&second.path, ["Workflow/default/second", "quota of user", "warren usage"]);

    let usage = cluster.report(&["usage"]);
    let [user] = &usage["users"].as_array().unwrap()[..] else { panic!("{usage:#}") };
    let figures =
        ["id", "jobBytes", "persistentBytes", "usedBytes", "waitingJobs"].map(|it| &user[it]);
    assert_eq!(figures, [geteuid().as_raw(), 500 << 20, 600 << 20, 1100 << 20, 1]);
    assert_eq!(
        [&user["limits"]["totalBytes"], &usage["nodes"][1]["freeBytes"]],
        [1536 << 20, 1548 << 20]
    );
    assert_holds(
        &cluster.call(&["usage", "--node", "rabbit-0"]).ends(0).stdout,
        "corpus  persistent storage",
    );

    first.finish();
    second.reach(&["Setup"]);
    second.finish();
    run("destroy_persistent name=corpus").ends(0);
    for nodes in [cluster.report(&["status"])["nodes"].take(), cluster.report(&["pool"])] {
        assert_eq!([&nodes[0]["usedBytes"], &nodes[1]["usedBytes"]], [0, 0]);
    }
    limit_users(cluster, Value::Null);
}

pub fn results_are_kept_and_saved_whatever_the_quota(cluster: &Cluster) {
    limit_users(cluster, json!({ "lasting": "0%" }));
    let misspelt = [SCRATCH, "copy_out source=$DW_JOB_scratch/reslt destination=@/out/"];
    cluster.run(&misspelt, "echo 1 >result").ends(1).says("the results are kept as");
    let user = cluster.report(&["usage"])["users"][0].take();
    let name = user["holdings"][0]["object"].as_str().unwrap().rsplit('/').next().unwrap();
    assert!(
        user["keptBytes"].as_u64() > Some(0) && user["keptBytes"] == user["usedBytes"],
        "{user}"
    );

    cluster
        .run(&misspelt, "true")
        .ends(1)
        .says("no new job with results")
        .says(&format!("save_kept name={name}"));
    cluster.run(&[SCRATCH], "true").ends(0);
    limit_users(cluster, json!({ "total": "0%", "job": "0%" }));
    cluster.call(&["release", name, "--to", &cluster.expand("@/saved")]).ends(0);
    assert_eq!(cluster.read(&format!("saved/{}-0/result", cluster.node())), "1\n");
    limit_users(cluster, Value::Null);
}
