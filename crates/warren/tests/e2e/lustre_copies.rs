//! Copies that the storage nodes of a Lustre file system make together, and the manager's workers.

use std::fs;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::{Cluster, Job, Ran, SlowSource, assert_holds};

const NODES: [&str; 2] = ["rabbit-0", "rabbit-1"];
const CENTRAL: &str = "NnfDataMovement/nnf-dm-system/job-1";
const MANAGER: &str = "NnfDataMovementManager/nnf-dm-system/nnf-dm-manager-controller-manager";

/// A job with an object target on each node, and then `copies`.
fn set_up<'a>(cluster: &'a Cluster, copies: &[&str]) -> Job<'a> {
    let directives = [&["jobdw type=lustre capacity=1GiB name=scratch"], copies].concat();
    let job = Job::submit(cluster, "job", &directives);
    job.reach(&["Proposal"]);
    let everywhere = NODES.map(|node| (node, 1));
    job.place_in("job-0", &[("mgtmdt", 5 << 30, &everywhere[..1]), ("ost", 1 << 30, &everywhere)]);
    job.run_on(&["compute-00"]);
    job.go(&["Setup"]);
    job
}

fn assert_same(cluster: &Cluster, original: &str, copy: &str) {
    Ran::from_running(
        Command::new("diff").arg("-r").args([original, copy].map(|p| cluster.data(p))),
    )
    .ends(0);
}

pub fn a_copy_is_split_among_the_nodes_and_outlasts_one_of_them(cluster: &Cluster) {
    let source = SlowSource::new(cluster);
    let copies = [
        "copy_in source=@/slow/ destination=$DW_JOB_scratch/in",
        "copy_out source=$DW_JOB_scratch/in destination=@/out",
    ];
    let job = set_up(cluster, &copies);
    job.ask("DataIn");
    let is_moving =
        |copy: &Value| copy["status"]["commandStatus"]["bytesCopied"].as_u64() > Some(20);
    let share = |node, index| format!("NnfDataMovement/{node}/job-{index}-share");
    for copy in [share(NODES[0], 1), share(NODES[1], 1), CENTRAL.into()] {
        assert_eq!(cluster.api.wait(&copy, is_moving)["status"]["state"], "Running");
    }
    let shown = crate::inspecting::status(cluster)["jobs"][0]["copy"].take();
    assert!(shown["direction"] == "in" && shown["copiedBytes"].as_u64() > Some(20), "{shown}");
    cluster.restart("agent-rabbit-1", &[]);
    cluster.restart("operator", &[]);
    source.hurry();
    job.reach(&["DataIn"]);
    job.go(&Job::STATES[3..6]);
    assert_same(cluster, "behind", "out/in");

    let status = cluster.api.get(CENTRAL)["status"].take();
    let figures = ["progress", "files", "directories"].map(|name| &status["commandStatus"][name]);
    assert_eq!((figures == [100, 21, 1], &status["restarts"]), (true, &json!(1)), "{status}");
    let shares =
        NODES.map(|node| cluster.api.get(&share(node, 2))["status"]["commandStatus"].take());
    let mut megabytes = shares.each_ref().map(|share| share["bytesCopied"].as_u64().unwrap() >> 20);
    megabytes.sort();
    assert_eq!(megabytes, [16, 24]);
    assert_eq!(shares.map(|share| share["files"].as_u64().unwrap()).iter().sum::<u64>(), 20);
    job.finish();
}

pub fn the_parts_of_a_copy_keep_to_one_decision(cluster: &Cluster) {
    (0..40).for_each(|n| cluster.write(&format!("input/{}/{n}", n % 4), "data"));
    let job = set_up(cluster, &["copy_in source=@/input destination=$DW_JOB_scratch"]);
    job.go(&["DataIn"]);
    let mut spec = cluster.api.get(CENTRAL)["spec"].take();
    (spec["source"], spec["destination"]) = (spec["destination"].take(), spec["source"].take());
    let storage = spec["source"]["path"].as_str().unwrap().to_owned();
    spec["destination"]["path"] = json!(cluster.data("out"));
    spec["results"] = json!({ "diversionFolder": "job" });
    let mut save = |name: &str| {
        let path = "NnfDataMovement/nnf-dm-system/by-hand";
        spec["source"]["path"] = json!(format!("{storage}/{name}"));
        cluster.api.create(path, json!({ "spec": spec })).unwrap();
        let mut ended = cluster.api.wait(path, |copy| copy["status"]["state"] == "Finished");
        cluster.api.delete(path);
        ended["status"].take()
    };
    for (landing, cause) in
        [("out", None), ("out/job", Some("Collision")), ("out/job-2", Some("Collision"))]
    {
        let (status, landing) = (save("input"), format!("{landing}/input"));
        assert_eq!(status["copiedTo"], json!(cluster.data(&landing)), "{status}");
        assert_eq!(status["diversion"]["cause"].as_str(), cause);
        assert_same(cluster, "input", &landing);
    }
    assert_eq!(fs::read_dir(cluster.data("out")).unwrap().count(), 3);
    assert_eq!(save("absent")["sourceMissing"], true);
    job.finish();
}

pub fn a_split_copy_can_be_cancelled_refused_and_failed(cluster: &Cluster) {
    let _source = SlowSource::new(cluster);
    let job = set_up(cluster, &["copy_in source=@/slow/ destination=$DW_JOB_scratch"]);
    job.ask("DataIn");
    let mut spec =
        cluster.api.wait(CENTRAL, |copy| copy["status"]["state"] == "Running")["spec"].take();
    cluster.api.patch(CENTRAL, json!({ "spec": { "cancel": true } })).unwrap();
    assert_holds(&job.fail("DataIn"), "the copy was cancelled");
    cluster.blames(&job.path, ["NnfDataMovement/", "cancelled", "spec.cancel"]);
    let results: Vec<_> = cluster
        .api
        .list("NnfDataMovement")
        .into_iter()
        .map(|mut copy| copy["status"]["status"].take())
        .collect();
    assert_eq!(results, ["Cancelled"; 3]);

    let outcome = |spec: &Value| {
        let path = "NnfDataMovement/nnf-dm-system/by-hand";
        cluster.api.create(path, json!({ "spec": spec })).unwrap();
        let status =
            cluster.api.wait(path, |copy| copy["status"]["state"] == "Finished")["status"].take();
        cluster.api.delete(path);
        format!("{} {} {}", status["status"], status["sourceMissing"], status["message"])
    };
    spec["source"]["path"] = json!(cluster.data("absent"));
    assert_holds(&outcome(&spec), r#""Invalid" true "on rabbit-"#);
    cluster.write("clash/.nnf-servers.json/a", "");
    spec["source"]["path"] = json!(cluster.expand("@/clash/"));
    assert_holds(&outcome(&spec), ": a file is in the way: cannot create");

    let share = "LustreFileSystem/default/unmounted";
    let settings = json!({ "name": "bare", "mgsNids": "0@lo", "mountRoot": cluster.data("clash") });
    cluster.api.create(share, json!({ "spec": settings })).unwrap();
    spec["source"]["storageReference"] =
        json!({ "kind": "LustreFileSystem", "namespace": "default", "name": "unmounted" });
    assert_holds(&outcome(&spec), &cluster.expand("not mounted at @/clash on rabbit-"));
    cluster.api.delete(share);
    spec["destination"]["storageReference"]["name"] = json!("absent");
    assert_holds(
        &outcome(&spec),
        r#""Invalid" null "the NnfStorage default/absent does not exist"#,
    );
    job.finish();
}

fn kubectl(cluster: &Cluster, arguments: &[&str]) -> String {
    cluster.administer(&[&["-n", "nnf-dm-system"], arguments].concat())
}

fn get(cluster: &Cluster, object: &str) -> Value {
    serde_json::from_str(&kubectl(cluster, &["get", "-o", "json", object])).unwrap()
}

fn await_field(cluster: &Cluster, object: &str, condition: &str) {
    kubectl(cluster, &["wait", "--timeout=120s", "--for", condition, object]);
}

/// There is no kubelet, so the test plays its part and the DaemonSet controller's.
fn start_worker(cluster: &Cluster, node: &str, address: &str) {
    let template = get(cluster, "daemonset/nnf-dm-worker")["spec"]["template"].take();
    let spec =
        json!({ "metadata": template["metadata"], "spec": { "nodeName": node } }).to_string();
    kubectl(cluster, &["run", node, "--image=worker", "--overrides", &spec]);
    let status = json!({ "podIP": address, "conditions": [{ "type": "Ready", "status": "True" }] });
    cluster.set_status(&format!("pod/nnf-dm-system/{node}"), status);
}

pub fn a_manager_makes_workers_and_a_command_is_given_their_names(cluster: &Cluster) {
    let (api, set) = (&cluster.api, "daemonset/nnf-dm-worker");
    let profile = "NnfDataMovementProfile/nnf-system/hosts";
    // It lasts for as long as the test holds a lock.
    let command = cluster.expand("flock @/lock sort $HOSTFILE; set -- $OMPI_MCA_plm_rsh_args; test $# = 0 || ssh-keygen -yf $2");
    let data =
        json!({ "command": command, "createDestDir": false, "storeStdout": true, "slots": 2 });
    api.create(profile, json!({ "data": data })).unwrap();
    let job = set_up(cluster, &["copy_in source=@/ destination=$DW_JOB_scratch profile=hosts"]);
    job.go(&["DataIn"]);
    let first = api.get(CENTRAL);
    assert_eq!(first["status"]["message"], "rabbit-0 slots=2\nrabbit-1 slots=2\n");

    let spec = json!({
        "selector": { "matchLabels": { "cray.nnf.node": "true" } },
        "template": { "spec": { "containers": [{ "name": "worker", "image": "worker" }] } },
        "updateStrategy": { "type": "RollingUpdate" },
        "hostPath": "/mnt/nnf",
        "mountPath": "/mnt/inside",
    });
    api.create(MANAGER, json!({ "spec": spec })).unwrap();
    api.wait(MANAGER, |manager| manager["status"]["ready"] == false);
    assert_eq!(get(cluster, "service/dm")["spec"]["clusterIP"], "None");
    let pod = get(cluster, set)["spec"]["template"]["spec"].take();
    assert_eq!(pod["nodeSelector"], json!({ "cray.nnf.node": "true" }));
    let mounts = &pod["containers"][0]["volumeMounts"];
    assert_eq!(
        [&mounts[0]["mountPath"], &mounts[0]["mountPropagation"]],
        ["/mnt/inside", "HostToContainer"]
    );
    assert_eq!(
        [&mounts[1]["mountPath"], &pod["volumes"][1]["hostPath"]["path"]],
        [cluster.expand("@").as_str(); 2]
    );

    let keys = get(cluster, "secret/nnf-dm-manager-controller-manager")["data"].take();
    let public_key = BASE64_STANDARD.decode(keys["ssh-publickey"].as_str().unwrap()).unwrap();

    let counts = json!({ "observedGeneration": 1, "desiredNumberScheduled": 2, "updatedNumberScheduled": 2, "numberReady": 2 });
    cluster.set_status("daemonset/nnf-dm-system/nnf-dm-worker", counts);
    api.wait(MANAGER, |manager| manager["status"]["ready"] == true);

    kubectl(cluster, &["create", "serviceaccount", "default"]);
    let lock = fs::File::create(cluster.data("lock")).unwrap();
    lock.lock().unwrap();
    start_worker(cluster, NODES[0], "10.1.0.5");
    let second = "NnfDataMovement/nnf-dm-system/second";
    api.create(second, json!({ "spec": first["spec"] })).unwrap();
    api.wait(second, |copy| {
        copy["status"]["message"].as_str().is_some_and(|m| m.contains("worker on rabbit-1"))
    });
    start_worker(cluster, NODES[1], "10.1.1.5");
    api.wait(second, |copy| copy["status"]["state"] == "Running");

    // The pods are not replaced under a running copy.
    api.patch(MANAGER, json!({ "spec": { "mountPath": "/mnt/nnf" } })).unwrap();
    api.wait(MANAGER, |manager| manager["status"]["ready"] == false);
    assert_eq!(get(cluster, set)["metadata"]["generation"], 1);
    drop(lock);
    let hosts =
        api.wait(second, |copy| copy["status"]["state"] == "Finished")["status"]["message"].take();
    let names = "10-1-0-5.dm.nnf-dm-system slots=2\n10-1-1-5.dm.nnf-dm-system slots=2\n";
    assert_eq!(hosts, format!("{names}{}", String::from_utf8(public_key).unwrap()));
    await_field(cluster, set, "jsonpath={.metadata.generation}=2");
    assert_eq!(get(cluster, "secret/nnf-dm-manager-controller-manager")["data"], keys);

    // Nor does a copy begin in pods that are about to go.
    api.delete(second);
    api.create(second, json!({ "spec": first["spec"] })).unwrap();
    api.wait(second, |copy| copy["status"]["state"] == "Starting");

    [second, profile, MANAGER].iter().for_each(|path| api.delete(path));
    kubectl(cluster, &["delete", "pods", "--all", "--force"]);
    await_field(cluster, set, "delete");
    job.finish();
}
