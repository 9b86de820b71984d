//! Users' containers, up to the pods that a kubelet would be given.

use std::path::Path;

use rustix::process::{getegid, geteuid};
use serde_json::{Value, json};

use crate::support::pods::{COMPLETE, FAILED, SUCCEEDING};
use crate::support::{Cluster, Job, SCRATCH, assert_holds};

pub const PROFILE: &str = "NnfContainerProfile/nnf-system/tool";
pub const CONTAINER: &str = "container name=tool profile=tool";
const PORT_MANAGER: &str = "NnfPortManager/nnf-system/nnf-port-manager";
const PORT_SOURCE: &str = "SystemConfiguration/nnf-system/ports";

fn user() -> u32 {
    if geteuid().is_root() { 4321 } else { geteuid().as_raw() }
}

pub fn pod() -> Value {
    json!({ "containers": [{ "name": "main", "image": "tool" }] })
}

/// The profile gets a pod if `data` has none.
pub fn offer(cluster: &Cluster, mut data: Value) {
    if data["spec"].is_null() && data["mpiSpec"].is_null() {
        data["spec"] = pod();
    }
    cluster.api.create(PROFILE, json!({ "data": data })).unwrap();
}

/// Lends the port manager one port, or with `None` gives it the cluster's own list again.
pub fn offer_port(cluster: &Cluster, port: Option<u16>) {
    let source = match port {
        Some(port) => {
            let spec = json!({ "ports": [port], "portsCooldownInSeconds": 0 });
            cluster.api.create(PORT_SOURCE, json!({ "spec": spec })).unwrap();
            json!({ "namespace": "nnf-system", "name": "ports" })
        }
        None => {
            cluster.api.delete(PORT_SOURCE);
            json!({ "namespace": "default", "name": "default" })
        }
    };
    cluster.api.patch(PORT_MANAGER, json!({ "spec": { "systemConfiguration": source } })).unwrap();
}

fn port_requests(manager: &Value) -> usize {
    manager["spec"]["allocations"].as_array().map_or(0, Vec::len)
}

pub fn submit<'a>(cluster: &'a Cluster, directives: &[&str]) -> Job<'a> {
    Job::submit_as(cluster, "job", user(), directives)
}

/// A job that has got as far as asking for PreRun.
pub fn start<'a>(cluster: &'a Cluster, directives: &[&str], computes: &[&str]) -> Job<'a> {
    let job = submit(cluster, directives);
    job.go(&["Proposal"]);
    job.run_on(computes);
    job.go(&["Setup", "DataIn"]);
    job.ask("PreRun");
    job
}

/// The workflow's one Job, whose name depends on this machine's.
pub fn only_job(cluster: &Cluster, job: &Job) -> (String, Value) {
    job.hear("to start (it has no pod");
    let [only] = cluster.api.list("Job").try_into().unwrap();
    let name = only["metadata"]["name"].as_str().unwrap();
    (name.into(), cluster.await_job(name))
}

pub fn variable<'a>(container: &'a Value, name: &str) -> &'a str {
    let found = container["env"].as_array().unwrap().iter().find(|it| it["name"] == name);
    found.unwrap()["value"].as_str().unwrap()
}

fn is_mounted(cluster: &Cluster, path: &Path) -> bool {
    let access = cluster.api.get("NnfAccess/default/job-0-computes");
    access["spec"]["desiredState"] == "mounted"
        && access["metadata"]["deletionTimestamp"].is_null()
        && path.join("file").exists()
}

pub fn two_containers_share_a_port_and_the_storage_until_their_pod_ends(cluster: &Cluster) {
    let (api, node) = (&cluster.api, cluster.node());
    let containers = json!([{ "name": "a", "image": "tool" }, { "name": "b", "image": "tool" }]);
    let storages = json!([{ "name": "DW_JOB_work" }, { "name": "DW_GLOBAL_in", "optional": true }]);
    let spec = json!({ "containers": containers });
    offer(cluster, json!({ "spec": spec, "storages": storages, "numPorts": 1, "retryLimit": 2 }));
    offer_port(cluster, Some(5000));
    cluster.write("file", "staged");
    let container = format!("{CONTAINER} DW_JOB_work=scratch");
    let job = submit(
        cluster,
        &[SCRATCH, &container, "copy_in source=@/file destination=$DW_JOB_scratch/"],
    );
    job.go(&["Proposal"]);
    // From here on the job has its own copy.
    api.delete(PROFILE);
    assert_eq!(job.go(&["Setup"])["env"]["NNF_CONTAINER_PORTS"], "5000");
    job.go(&["DataIn"]);
    job.ask("PreRun");

    let (name, made) = only_job(cluster, &job);
    let (pod, scratch) = (&made["spec"]["template"]["spec"], job.mount(&node, "DW_JOB_scratch"));
    assert_eq!(made["spec"]["backoffLimit"], 2);
    assert_eq!(made["metadata"]["labels"]["nnf.cray.hpe.com/container"], "job");
    assert_eq!(pod["volumes"][0]["hostPath"]["path"], json!(scratch));
    assert_eq!(pod["containers"][0]["ports"][0]["hostPort"], 5000);
    for container in pod["containers"].as_array().unwrap() {
        assert_eq!(Path::new(variable(container, "DW_JOB_work")), scratch);
        assert_eq!(variable(container, "NNF_CONTAINER_PORTS"), "5000");
        let context = &container["securityContext"];
        assert_eq!([&context["runAsUser"], &context["runAsGroup"]], [user(), getegid().as_raw()]);
    }
    assert_eq!(api.get("Service/default/job")["spec"]["clusterIP"], "None");
    cluster.start_pod(&made, &node);
    job.go(&["PreRun"]);

    cluster.report_job(&name, SUCCEEDING, "CompletionsReached");
    job.ask("PostRun");
    assert_eq!(job.hear("to end")["status"], "DriverWait");
    cluster.report_job(&name, COMPLETE, "CompletionsReached");
    job.hear(&format!("the pod default/{name} on {node} to go"));
    assert!(is_mounted(cluster, &scratch));
    cluster.set_status(&format!("Pod/default/{name}"), json!({ "phase": "Succeeded" }));
    job.go(&["PostRun", "DataOut"]);
    assert_eq!(port_requests(&api.get(PORT_MANAGER)), 1);
    job.finish();
    assert_eq!(port_requests(&api.get(PORT_MANAGER)), 0);
    assert_eq!(["Job", "Pod"].map(|kind| api.list(kind).len()), [0, 0]);
    assert!(api.list("Service").iter().all(|service| service["metadata"]["name"] != "job"));
    offer_port(cluster, None);
}

pub fn a_deleted_job_keeps_its_storage_until_its_pod_has_gone(cluster: &Cluster) {
    let node = cluster.node();
    offer(cluster, json!({ "storages": [{ "name": "DW_JOB_work" }] }));
    let job = start(cluster, &[SCRATCH, &format!("{CONTAINER} DW_JOB_work=scratch")], &[&node]);
    let (name, made) = only_job(cluster, &job);
    cluster.start_pod(&made, &node);
    job.go(&["PreRun"]);
    let scratch = job.mount(&node, "DW_JOB_scratch");
    std::fs::write(scratch.join("file"), "").unwrap();

    cluster.api.start_deleting(&job.path);
    job.hear(&format!("Being deleted: waiting for the pod default/{name} on {node} to go"));
    cluster.blames(&job.path, ["Pod/default/", "to go", "kubelet"]);
    cluster.api.wait(&format!("Pod/default/{name}"), |pod| {
        pod["metadata"]["deletionTimestamp"].is_string()
    });
    assert!(is_mounted(cluster, &scratch));
    cluster.remove_pod(&name);
    cluster.api.wait(&job.path, Value::is_null);
    cluster.api.delete(PROFILE);
}

pub fn mistakes_are_named_in_proposal(cluster: &Cluster) {
    let optional = |name| json!({ "storages": [{ "name": name, "optional": true }] });
    let mut unnamed = json!({ "spec": pod() });
    unnamed["spec"]["containers"][0]["name"] = json!("Not Valid");
    let cases = [
        (json!({ "userID": 7 }), "", "User error: the profile is only for the user 7"),
        (json!({ "groupID": 7 }), "", "User error: the profile is only for the group 7"),
        (json!({}), "DW_JOB_work=scratch", "takes no storage called DW_JOB_work"),
        (json!({ "storages": [{ "name": "DW_JOB_work" }] }), "", "needs the storage DW_JOB_work"),
        (optional("DW_JOB_work"), "DW_JOB_work=device", "DW_JOB_work is raw storage"),
        (optional("DW_JOB_work"), "DW_JOB_work=scratch", "this cluster has no such node"),
        (optional("DW_GLOBAL_in"), "DW_GLOBAL_in=@-other", "outside every global file system"),
        (unnamed, "", "containers[0].name: Invalid value"),
        (json!({ "spec": { "containers": [{ "name": 5 }] } }), "", "tool cannot be run"),
        (
            json!({ "spec": { "containers": [{ "name": "a", "comand": [] }] } }),
            "",
            "[0].comand is not",
        ),
    ];
    let device = "jobdw type=raw capacity=1MiB name=device";
    for (data, keys, cause) in cases {
        offer(cluster, data);
        let job = submit(cluster, &[&format!("{CONTAINER} {keys}"), SCRATCH, device]);
        assert_holds(&job.fail("Proposal"), cause);
        cluster.api.delete(&job.path);
        cluster.api.delete(PROFILE);
    }
    offer(cluster, json!({}));
    let job = Job::submit_as(cluster, "job", 0, &[CONTAINER]);
    assert_holds(&job.fail("Proposal"), "User error: containers never run as root");
    job.finish();
    cluster.api.delete(PROFILE);
}

pub fn a_profile_is_checked_and_a_pinned_one_is_frozen(cluster: &Cluster) {
    let replica = json!({ "template": { "spec": pod() } });
    let mpi = |policy: Value| json!({ "mpiReplicaSpecs": { "Launcher": replica, "Worker": replica }, "runPolicy": policy });
    let mut timed = pod();
    timed["activeDeadlineSeconds"] = json!(5);
    let storages = json!([{ "name": "DW_JOB_x", "pvcMode": "ReadOnlyMany" }]);
    let cases = [
        (json!({}), "either spec or mpiSpec"),
        (json!({ "spec": pod(), "mpiSpec": mpi(json!({})) }), "either spec or mpiSpec"),
        (json!({ "spec": { "containers": [] } }), "data.spec must have a container"),
        (
            json!({ "mpiSpec": { "mpiReplicaSpecs": { "Launcher": replica } } }),
            "Worker.template.spec must have a container",
        ),
        (json!({ "spec": timed, "preRunTimeoutSeconds": 0 }), "spec.activeDeadlineSeconds may be"),
        (json!({ "mpiSpec": mpi(json!({ "activeDeadlineSeconds": 5 })) }), "Seconds are 0"),
        (json!({ "mpiSpec": mpi(json!({ "backoffLimit": 1 })) }), "along with retryLimit"),
        (json!({ "spec": pod(), "storages": storages }), "DW_JOB_x may not have a pvcMode"),
    ];
    for (data, reason) in cases {
        assert_holds(&cluster.api.create(PROFILE, json!({ "data": data })).unwrap_err(), reason);
    }
    let untimed = json!({ "preRunTimeoutSeconds": 0, "postRunTimeoutSeconds": 0, "spec": timed });
    offer(cluster, untimed);
    let edit = |path, data| cluster.api.patch(path, json!({ "data": data })).unwrap_err();
    assert_holds(&edit(PROFILE, json!({ "spec": null })), "either spec or mpiSpec");

    let job = submit(cluster, &[CONTAINER]);
    job.go(&["Proposal"]);
    let other_image = json!({ "spec": { "containers": [{ "name": "main", "image": "other" }] } });
    for change in [json!({ "numPorts": 1 }), other_image] {
        assert_holds(&edit("NnfContainerProfile/default/job-0", change), "may not be edited");
    }
    job.finish();
    cluster.api.delete(PROFILE);
}

pub fn a_refused_request_for_ports_is_withdrawn(cluster: &Cluster) {
    offer(cluster, json!({ "numPorts": 2 }));
    offer_port(cluster, Some(5000));
    let job = submit(cluster, &[CONTAINER]);
    job.go(&["Proposal"]);
    job.ask("Setup");
    job.hear("too few ports are free for the profile's numPorts of 2");
    cluster.api.wait(PORT_MANAGER, |manager| port_requests(manager) == 0);
    assert_eq!(job.outcome("Setup")["status"], "Error");
    cluster.blames(&job.path, ["Workflow/", "too few ports", "spec.ports"]);
    job.finish();

    // A derived SystemConfiguration has ports of its own.
    offer_port(cluster, None);
    let job = submit(cluster, &[CONTAINER]);
    job.go(&["Proposal", "Setup"]);
    cluster
        .api
        .wait(PORT_MANAGER, |manager| manager["status"].to_string().contains("[19000,19001]"));
    job.finish();
    cluster.api.delete(PROFILE);
}

/// A job with a Job on each of the rack's storage nodes.
fn start_on_both(cluster: &Cluster, data: Value) -> Job<'_> {
    offer(cluster, data);
    let job = start(cluster, &[CONTAINER], &["compute-00", "compute-01", "compute-02"]);
    cluster.api.delete(PROFILE);
    for name in BOTH {
        let pod = cluster.await_job(name)["spec"]["template"]["spec"].take();
        assert_eq!(pod["hostname"], name["job-".len()..]);
        assert_eq!(variable(&pod["containers"][0], "NNF_CONTAINER_HOSTNAMES"), "rabbit-0 rabbit-1");
    }
    job
}

const BOTH: [&str; 2] = ["job-rabbit-0", "job-rabbit-1"];

fn deadlines(cluster: &Cluster) -> [Value; 2] {
    let deadline = |job: &Value| job["spec"]["activeDeadlineSeconds"].clone();
    let has_one = |job: &Value| deadline(job).is_number();
    BOTH.map(|name| deadline(&cluster.api.wait(&format!("Job/default/{name}"), has_one)))
}

pub fn a_job_that_failed_passes_neither_pre_run_nor_post_run(cluster: &Cluster) {
    let job = start_on_both(cluster, json!({}));
    cluster.report_job(BOTH[0], &[], "");
    cluster.report_job(BOTH[1], FAILED, "BackoffLimitExceeded");
    let cause = "User error: the Job default/job-rabbit-1 on rabbit-1 failed: BackoffLimitExceeded";
    assert_holds(&job.fail("PreRun"), cause);
    cluster.blames(&job.path, ["Job/default/job-rabbit-1", "BackoffLimitExceeded", "kubectl logs"]);
    job.finish();

    let job = start_on_both(cluster, json!({}));
    BOTH.iter().for_each(|name| cluster.report_job(name, &[], ""));
    job.go(&["PreRun"]);
    job.ask("PostRun");
    // Both have their deadline while both still run.
    assert!(deadlines(cluster).iter().all(|seconds| seconds.as_u64() > Some(300)));
    cluster.report_job(BOTH[0], COMPLETE, "CompletionsReached");
    cluster.report_job(BOTH[1], FAILED, "BackoffLimitExceeded");
    assert_holds(&job.fail("PostRun"), cause);
    job.finish();
}

pub fn each_timeout_stops_every_job_and_says_what_was_awaited(cluster: &Cluster) {
    let job = start_on_both(cluster, json!({ "preRunTimeoutSeconds": 3 }));
    let cause =
        "timed out after 3 s (preRunTimeoutSeconds), waiting for the Job default/job-rabbit-0";
    assert_holds(&job.fail("PreRun"), cause);
    assert_eq!(deadlines(cluster), [1, 1]);
    job.finish();

    let job = start_on_both(cluster, json!({ "postRunTimeoutSeconds": 1 }));
    BOTH.iter().for_each(|name| cluster.report_job(name, &[], ""));
    job.go(&["PreRun"]);
    let cause =
        "(postRunTimeoutSeconds), waiting for the Job default/job-rabbit-0 on rabbit-0 and 1 more";
    assert_holds(&job.fail("PostRun"), cause);
    assert_eq!(deadlines(cluster), [1, 1]);
    job.finish();
}

pub fn lustre_is_lent_from_the_storage_nodes_mount(cluster: &Cluster) {
    offer(cluster, json!({ "storages": [{ "name": "DW_JOB_work" }] }));
    let lustre = "jobdw type=lustre capacity=1GiB name=scratch";
    let job =
        start(cluster, &[lustre, &format!("{CONTAINER} DW_JOB_work=scratch")], &["compute-00"]);
    let pod = cluster.await_job(BOTH[0])["spec"]["template"]["spec"].take();
    let servers = || cluster.api.get("NnfAccess/default/job-0-servers");
    assert_eq!(servers()["status"]["ready"], true);
    assert_eq!(pod["volumes"][0]["hostPath"]["path"], servers()["spec"]["mountPath"]);
    cluster.report_job(BOTH[0], &[], "");
    job.go(&["PreRun"]);

    job.ask("PostRun");
    cluster.api.wait("NnfAccess/default/job-0-computes", |it| it["status"]["state"] == "unmounted");
    job.hear("DW Directive 0: waiting for the Job");
    assert_eq!(servers()["spec"]["desiredState"], "mounted");
    cluster.report_job(BOTH[0], COMPLETE, "CompletionsReached");
    job.go(&["PostRun"]);
    job.finish();
    cluster.api.delete(PROFILE);
}

/// The requests that the API server has had for `resources`, other than watches.
fn requests(cluster: &Cluster, resources: &[&str]) -> Vec<String> {
    let is_counted = |line: &&str| {
        line.starts_with("apiserver_request_total")
            && !line.contains("verb=\"WATCH\"")
            && !line.contains("verb=\"LIST\"")
            && resources.iter().any(|name| line.contains(&format!(",resource=\"{name}\"")))
    };
    cluster.api.metrics().lines().filter(is_counted).map(String::from).collect()
}

pub fn a_job_without_containers_asks_nothing_about_them(cluster: &Cluster) {
    let resources = ["jobs", "pods", "nnfcontainerprofiles", "nnfportmanagers"];
    // The operator has made the port manager, so there is something to count.
    cluster.api.wait(PORT_MANAGER, |manager| manager["status"]["status"] == "Ready");
    let before = requests(cluster, &resources);
    assert!(!before.is_empty());
    cluster.run(&[SCRATCH], "true").ends(0);
    assert_eq!(requests(cluster, &resources), before);
}

pub fn an_mpi_job_waits_for_its_definition_and_needs_none_to_go(cluster: &Cluster) {
    let log = || std::fs::read_to_string(cluster.dir().join("log/operator.log")).unwrap();
    let (api, computes, path) = (&cluster.api, ["compute-00", "compute-02"], "MPIJob/default/job");
    let replica = json!({ "template": { "spec": pod() } });
    let spec = json!({ "mpiReplicaSpecs": { "Launcher": replica, "Worker": replica } });
    offer(cluster, json!({ "mpiSpec": spec, "postRunTimeoutSeconds": 1 }));
    let job = start(cluster, &[CONTAINER], &computes);
    job.hear("waiting for mpi-operator to be installed");
    cluster.blames(&job.path, ["Workflow/", "mpi-operator", "Install"]);
    api.delete(&job.path);

    let job = start(cluster, &[CONTAINER], &computes);
    let schema = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": { "name": "mpijobs.kubeflow.org" },
        "spec": {
            "group": "kubeflow.org", "scope": "Namespaced",
            "names": { "kind": "MPIJob", "plural": "mpijobs" },
            "versions": [{
                "name": "v2beta1", "served": true, "storage": true,
                "schema": { "openAPIV3Schema": schema },
            }],
        },
    });
    cluster.write("definition.json", definition.to_string());
    cluster.administer(&["create", "-f", &cluster.expand("@/definition.json")]);
    job.hear("the MPIJob default/job to start");
    let replicas = api.get(path)["spec"]["mpiReplicaSpecs"].take();
    assert_eq!(replicas["Worker"]["replicas"], 2);
    ["Launcher", "Worker"].iter().for_each(|role| cluster.try_pod(&replicas[role]["template"]));
    let running = json!({ "conditions": [{ "type": "Running", "status": "True" }] });
    api.patch(path, json!({ "status": running })).unwrap();
    job.go(&["PreRun"]);
    assert_holds(&job.fail("PostRun"), "waiting for the MPIJob default/job to end");
    assert_eq!(api.get(path)["spec"]["runPolicy"]["suspend"], true);
    job.finish();
    assert_eq!(api.list("MPIJob").len(), 0);

    let job = start(cluster, &[CONTAINER], &computes);
    api.wait(path, Value::is_object);
    api.patch(path, json!({ "status": running })).unwrap();
    job.go(&["PreRun"]);
    cluster.administer(&["delete", "crd", "mpijobs.kubeflow.org"]);
    assert_holds(&job.fail("PostRun"), "has been deleted");
    job.finish();
    api.delete(PROFILE);
    assert!(!log().contains("MPIJob"), "{}", log());
}
