//! Storage that outlives its job.

use std::fs;
use std::process::Stdio;

use rustix::process::geteuid;
use serde_json::{Value, json};

use crate::support::{Cluster, Job, Ran, SCRATCH, assert_holds};

const CREATE: &str = "create_persistent type=xfs capacity=100MiB name=my-data";
const USE: &str = "persistentdw name=my-data";
const DESTROY: &str = "destroy_persistent name=my-data";
const INSTANCE: &str = "PersistentStorageInstance/default/my-data";
const VARIABLE: &str = "DW_PERSISTENT_my_data";

/// Runs a job that has no command.
#[track_caller]
pub fn run(cluster: &Cluster, directive: &str) {
    cluster.call(&["run", "--dw", directive]).ends(0);
}

/// A job that has got as far as asking for PreRun on `computes`.
fn start<'a>(cluster: &'a Cluster, name: &str, directives: &[&str], computes: &[&str]) -> Job<'a> {
    let job = Job::submit(cluster, name, directives);
    job.go(&["Proposal"]);
    job.run_on(computes);
    job.go(&["Setup", "DataIn"]);
    job.ask("PreRun");
    job
}

fn create_on_rabbit_1(cluster: &Cluster, label: &str, count: usize) {
    let job = Job::submit(cluster, "maker", &[&CREATE.replace("xfs", label)]);
    job.go(&["Proposal"]);
    let breakdown = cluster.api.get("DirectiveBreakdown/default/maker-0")["status"].take();
    assert_eq!(
        (
            &breakdown["storage"]["lifetime"],
            &breakdown["storage"]["reference"]["name"],
            &breakdown["compute"]
        ),
        (&json!("persistent"), &json!("my-data"), &Value::Null)
    );
    job.place_in("my-data", &[(label, 100 << 20, &[("rabbit-1", count)])]);
    job.go(&["Setup"]);
    job.finish();
    let instance = cluster.api.get(INSTANCE);
    assert_eq!(instance["status"]["state"], "Active");
    assert!(instance["metadata"]["ownerReferences"].is_null(), "{instance}");
}

pub fn each_compute_finds_its_own_data_again(cluster: &Cluster) {
    create_on_rabbit_1(cluster, "xfs", 2);
    let writer = start(cluster, "writer", &[USE, USE], &["compute-02", "compute-03"]);
    writer.go(&["PreRun"]);
    for compute in ["compute-02", "compute-03"] {
        fs::write(writer.mount(compute, VARIABLE).join("mine"), compute).unwrap();
    }
    let consumer = json!({ "kind": "Workflow", "name": "writer-0", "namespace": "default" });
    assert_eq!(cluster.api.get(INSTANCE)["spec"]["consumerReferences"], json!([consumer]));

    let copy = "copy_out source=$DW_PERSISTENT_my_data/mine destination=@/out/";
    let reader = start(cluster, "reader", &[USE, copy], &["compute-03"]);
    let waiting = reader.hear("waiting for the job writer to finish with my-data");
    assert_eq!(waiting["status"], "DriverWait");
    cluster.blames(&reader.path, ["Workflow/default/writer", "my-data", "has to finish"]);
    writer.go(&["PostRun"]);
    reader.go(&["PreRun"]);
    writer.finish();
    assert_eq!(fs::read(reader.mount("compute-03", VARIABLE).join("mine")).unwrap(), b"compute-03");

    // Nobody comes between a job and its stage-out.
    reader.go(&["PostRun"]);
    let next = start(cluster, "next", &[USE], &["compute-02"]);
    next.hear("waiting for the job reader");
    reader.go(&["DataOut"]);
    assert_eq!(cluster.read("out/rabbit-1-0/mine"), "compute-02");
    reader.finish();
    next.go(&["PreRun"]);
    next.finish();

    let elsewhere = cluster.call(&["run", "--node", "compute-00", "--dw", USE]);
    elsewhere.ends(1).says("Setup failed: DW Directive 0: WLM error: the compute compute-00");
    // Left to itself, `warren run` picks a compute that can reach it.
    let shell = "cat $DW_PERSISTENT_my_data/mine";
    let ran = cluster.call(&["run", "--dw", USE, "--", "sh", "-c", shell]).ends(0);
    assert_holds(&ran.stderr, &format!(" on {}", ran.stdout));
    run(cluster, DESTROY);
}

pub fn jobs_that_share_a_device_do_not_detach_each_other(cluster: &Cluster) {
    create_on_rabbit_1(cluster, "raw", 1);
    let jobs = [("one", "compute-02"), ("two", "compute-03")].map(|(name, compute)| {
        let job = start(cluster, name, &[USE], &[compute]);
        job.go(&["PreRun"]);
        job
    });
    let attached = || {
        let block = cluster.api.get("NnfNodeBlockStorage/rabbit-1/default-my-data-raw-0");
        block["spec"]["allocations"][0]["access"].clone()
    };
    assert_eq!(attached(), json!(["rabbit-1", "compute-02", "compute-03"]));

    let [one, two] = jobs;
    let open = |path| fs::File::options().read(true).write(true).open(path).unwrap();
    std::io::Write::write_all(&mut open(one.mount("compute-02", VARIABLE)), b"shared").unwrap();
    one.finish();
    assert_eq!(attached(), json!(["rabbit-1", "compute-03"]));
    assert!(fs::read(two.mount("compute-03", VARIABLE)).unwrap().starts_with(b"shared\0"));
    two.finish();

    let copy = cluster.expand("copy_out source=$DW_PERSISTENT_my_data destination=@/out");
    cluster
        .call(&["run", "--dw", USE, "--dw", &copy])
        .ends(1)
        .says("Directive 1: User error: my-data is raw");
    run(cluster, DESTROY);
}

pub fn it_belongs_to_its_creator_until_it_is_shared(cluster: &Cluster) {
    cluster.call(&["run", "--dw", USE]).ends(1).says("no persistent storage called my-data");
    cluster.call(&["run", "--dw", CREATE, "--dw", SCRATCH]).ends(1).says("only directive");
    run(cluster, CREATE);
    let uid = cluster.api.get(INSTANCE)["metadata"]["uid"].take();
    run(cluster, CREATE);
    for different in [CREATE.replace("100", "200"), CREATE.replace("xfs", "raw")] {
        cluster
            .call(&["run", "--dw", &different])
            .ends(1)
            .says("exists already, as xfs of 100.0 MiB");
    }

    let refusal = format!(
        "User error: the persistent storage my-data belongs to user {}",
        geteuid().as_raw()
    );
    let is_refused = |directive| {
        let job = Job::submit_as(cluster, "stranger", 4321, &[directive]);
        let status = job.outcome("Proposal");
        job.finish();
        status["message"].as_str().is_some_and(|message| message.contains(&refusal))
    };
    assert_eq!([CREATE, USE, DESTROY].map(is_refused), [true; 3]);
    let sharing = json!({ "annotations": { "warren.internal/shared-with": "17, 4321" } });
    cluster.api.patch(INSTANCE, json!({ "metadata": sharing })).unwrap();
    // Meanwhile the annotation reaches the operator.
    run(cluster, USE);
    assert_eq!([CREATE, USE, DESTROY].map(is_refused), [true, false, true]);

    assert_eq!(cluster.api.get(INSTANCE)["metadata"]["uid"], uid);
    run(cluster, DESTROY);
    run(cluster, DESTROY);
}

pub fn only_a_destroy_job_that_runs_through_destroys(cluster: &Cluster) {
    run(cluster, CREATE);
    cluster.call(&["run", "--dw", DESTROY, "--", "false"]).ends(1).says("was not destroyed");

    let user = Job::submit(cluster, "user", &[USE]);
    user.go(&["Proposal", "Setup"]);
    cluster.call(&["run", "--dw", DESTROY]).ends(1).says("is in use by Workflow default/user-0");
    // A job that was refused does not go ahead once the storage is free.
    let refused = Job::submit(cluster, "refused", &[DESTROY]);
    refused.go(&Job::STATES[..6]);
    assert_holds(&refused.fail("Teardown"), "is in use by");
    cluster.blames(&refused.path, ["Workflow/default/user", "is in use by", "has to finish"]);
    user.finish();
    assert_eq!(refused.hear("It was in use, so my-data was not destroyed")["ready"], true);
    cluster.api.delete(&refused.path);
    assert_eq!(cluster.api.get(INSTANCE)["spec"]["state"], "Active");
    assert_eq!(cluster.volumes().len(), 1);
    run(cluster, DESTROY);
}

pub fn jobs_that_want_the_same_two_take_turns(cluster: &Cluster) {
    let other = |directive: &str| directive.replace("my-data", "other");
    run(cluster, CREATE);
    run(cluster, &other(CREATE));
    let jobs =
        [[USE, &other(USE)], [&other(USE), USE], [USE, &other(USE)]].map(|[first, second]| {
            let mut job = cluster.warren(&["run", "--dw", first, "--dw", second]);
            job.stderr(Stdio::piped()).spawn().unwrap()
        });
    for job in jobs {
        Ran::from(job.wait_with_output().unwrap()).ends(0);
    }

    // Deleted in the foreground, it still outlasts the job that is using it.
    let user = Job::submit(cluster, "user", &[USE]);
    user.go(&["Proposal", "Setup"]);
    cluster.administer(&[
        "delete",
        "persistentstorageinstance/my-data",
        "--cascade=foreground",
        "--wait=false",
    ]);
    cluster
        .api
        .wait(INSTANCE, |it| !it["metadata"]["finalizers"].to_string().contains("foreground"));
    user.go(&["DataIn", "PreRun"]);
    assert_eq!(cluster.volumes().len(), 2);
    user.finish();
    cluster.api.wait(INSTANCE, Value::is_null);
    run(cluster, &other(DESTROY));
}

pub fn a_creation_that_fails_leaves_nothing(cluster: &Cluster) {
    let cases = [
        (CREATE.replace("100MiB", "1TiB"), "but the largest pool has"),
        (CREATE.replace(" capacity=100MiB", ""), "User error: capacity needs a value"),
        (CREATE.replace("my-data", "kept-0"), "are for results that could not be staged out"),
        (format!("{CREATE} profile=absent"), "is named \"absent\""),
    ];
    for (directive, cause) in cases {
        cluster.call(&["run", "--dw", &directive]).ends(1).says(cause);
        assert_eq!(cluster.api.list("PersistentStorageInstance"), [] as [Value; 0]);
    }
}

pub fn results_outlive_a_scheduler_that_goes_straight_to_teardown(cluster: &Cluster) {
    let copy = "copy_out source=$DW_JOB_scratch/result destination=@/file/out/";
    let job =
        Job::submit(cluster, "unlucky", &[SCRATCH, &SCRATCH.replace("scratch", "other"), copy]);
    job.go(&Job::STATES[..4]);
    cluster.write("file", "is in the way");
    fs::write(job.mount(&cluster.node(), "DW_JOB_scratch").join("result"), "precious").unwrap();
    job.go(&["PostRun"]);
    let message = job.fail("DataOut");
    let name = message.split_once("At Teardown the storage is kept as ").unwrap().1;
    assert_holds(
        job.go(&["Teardown"])["message"].as_str().unwrap(),
        &format!("kept as {name}, since"),
    );
    cluster.api.delete(&job.path);
    assert_eq!((cluster.volumes().len(), cluster.mounts().len()), (1, 0));

    // It is persistent storage like any other, with no expiry.
    let path = format!("PersistentStorageInstance/default/{name}");
    assert!(cluster.api.get(&path)["metadata"]["annotations"]["warren.internal/expires"].is_null());
    cluster.blames(&format!("persistent/{name}"), [name, "since a copy_out failed", "--stage-out"]);
    let variable = format!("$DW_PERSISTENT_{}", name.replace('-', "_"));
    let copy = cluster.expand(&format!("copy_out source={variable}/result destination=@/{name}/"));
    cluster.call(&["run", "--dw", &format!("persistentdw name={name}"), "--dw", &copy]).ends(0);
    assert_eq!(cluster.read(&format!("{name}/{}-0/result", cluster.node())), "precious");
    run(cluster, &format!("destroy_persistent name={name}"));
    cluster.api.wait(&path, Value::is_null);
}
