//! NnfSystemStorage, with real mounts on the simulated rack.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::inventory::{SYSTEM, derive_again};
use crate::support::Cluster;

const PATH: &str = "NnfSystemStorage/default/site";
const PROFILE: &str = "NnfStorageProfile/default/frozen";
const CAPACITY: u64 = 100 << 20;

fn create(cluster: &Cluster, mut spec: Value) {
    cluster.api.create(PROFILE, json!({ "data": { "pinned": true } })).unwrap();
    spec["storageProfile"] = json!({ "name": "frozen" });
    spec["capacity"] = json!(CAPACITY);
    cluster.api.create(PATH, json!({ "spec": spec })).unwrap();
}

fn edit(cluster: &Cluster, spec: Value) {
    cluster.api.patch(PATH, json!({ "spec": spec })).unwrap();
}

fn delete(cluster: &Cluster) {
    cluster.api.delete(PROFILE);
    cluster.api.delete(PATH);
}

fn switch(cluster: &Cluster, node: &str, state: &str) {
    let spec = json!({ "spec": { "state": state } });
    cluster.api.patch(&format!("Storage/default/{node}"), spec).unwrap();
}

#[track_caller]
fn complains(cluster: &Cluster, reason: &str) {
    let is_told = |system: &Value| system["status"]["error"].to_string().contains(reason);
    assert_eq!(cluster.api.wait(PATH, is_told)["status"]["ready"], false);
    cluster.blames(PATH, ["", reason, "kubectl edit"]);
}

/// Waits until exactly these computes have it mounted, and returns where.
#[track_caller]
fn mounted_on<const N: usize>(cluster: &Cluster, computes: [usize; N]) -> [PathBuf; N] {
    let name = |number| format!("compute-{number:02}");
    for number in 0..4 {
        cluster.api.wait(&format!("ClientMount/{}/default-site", name(number)), |client| {
            match computes.contains(&number) {
                true => client["status"]["allReady"] == true,
                false => client.is_null(),
            }
        });
    }
    cluster.api.wait(PATH, |system| system["status"] == json!({ "ready": true }));
    let table = fs::read_to_string("/proc/self/mountinfo").unwrap();
    let path = cluster.api.get("NnfAccess/default/site")["spec"]["mountPath"].take();
    let last = path.as_str().unwrap().rsplit('/').next().unwrap();
    let points = table.lines().map(|line| line.split(' ').nth(4).unwrap());
    let points: Vec<_> = points.filter(|point| point.ends_with(last)).collect();
    assert_eq!(points.len(), N, "{points:?}");
    computes.map(|number| points.iter().find(|point| point.contains(&name(number))).unwrap().into())
}

fn shares(cluster: &Cluster) -> String {
    let storage = cluster.api.get("NnfStorage/default/site");
    let nodes = storage["spec"]["allocationSets"][0]["nodes"].as_array().unwrap().iter();
    let each = nodes.map(|node| format!("{}={}", node["name"].as_str().unwrap(), node["count"]));
    each.collect::<Vec<_>>().join(" ")
}

pub fn each_chosen_compute_keeps_its_own_as_nodes_come_and_go(cluster: &Cluster) {
    // By position, `odd` would be the other compute of each node.
    let index = |node, at, index| json!({ "op": "add", "path": format!("/spec/storageNodes/{node}/computesAccess/{at}/index"), "value": index });
    let layout = json!([index(0, 0, 21), index(0, 1, 4), index(1, 0, 7), index(1, 1, 2)]);
    cluster.api.patch(SYSTEM, layout).unwrap();
    switch(cluster, "rabbit-1", "Disabled");
    cluster.api.wait("Storage/default/rabbit-1", |s| s["status"]["status"] == "Disabled");
    let spec = json!({
        "type": "xfs", "shared": false, "computesTarget": "odd",
        "excludeDisabledRabbits": true, "makeClientMounts": true,
    });
    create(cluster, spec);
    let [first] = mounted_on(cluster, [0]);
    fs::write(first.join("owner"), "0").unwrap();
    assert_eq!(shares(cluster), "rabbit-0=1");

    switch(cluster, "rabbit-1", "Enabled");
    edit(cluster, json!({ "computesTarget": "all" }));
    let read =
        |mounts: [PathBuf; 4]| mounts.map(|at| fs::read_to_string(at.join("owner")).unwrap());
    let mounts = mounted_on(cluster, [0, 1, 2, 3]);
    for (number, mount) in mounts.iter().enumerate().skip(1) {
        assert!(!mount.join("owner").exists());
        fs::write(mount.join("owner"), number.to_string()).unwrap();
    }
    assert_eq!(cluster.volumes().len(), 4);

    switch(cluster, "rabbit-0", "Disabled");
    mounted_on(cluster, [2, 3]);
    assert!(!shares(cluster).contains("rabbit-0"));
    assert_eq!(cluster.volumes().len(), 4, "a dropped node keeps its data");
    cluster.restart("operator", &[]);
    switch(cluster, "rabbit-0", "Enabled");
    assert_eq!(read(mounted_on(cluster, [0, 1, 2, 3])), ["0", "1", "2", "3"]);

    edit(cluster, json!({ "capacity": 1 }));
    complains(
        cluster,
        &format!("capacity cannot change once the storage is made; set it back to {CAPACITY}"),
    );
    let moved = format!("/mnt/nnf/moved-{}", fastrand::u64(..));
    edit(cluster, json!({ "capacity": CAPACITY, "clientMountPath": moved }));
    cluster.api.wait("NnfAccess/default/site", |access| access["spec"]["mountPath"] == *moved);
    assert_eq!(read(mounted_on(cluster, [0, 1, 2, 3])), ["0", "1", "2", "3"]);

    switch(cluster, "rabbit-1", "Disabled");
    mounted_on(cluster, [0, 1]);
    delete(cluster);
    switch(cluster, "rabbit-1", "Enabled");
    cluster.api.wait("Storage/default/rabbit-1", |it| it["metadata"]["ownerReferences"].is_array());
    derive_again(cluster);
}

pub fn a_shared_device_is_attached_and_then_mounted(cluster: &Cluster) {
    create(cluster, json!({ "excludeComputes": ["compute-03"] }));
    mounted_on(cluster, []);
    assert_eq!(shares(cluster), "rabbit-0=1 rabbit-1=1");
    let block = cluster.api.get("NnfNodeBlockStorage/rabbit-0/default-site-system-storage-0");
    let hosts = json!(["rabbit-0", "compute-00", "compute-01"]);
    assert_eq!(block["spec"]["allocations"], json!([{ "capacity": CAPACITY, "access": hosts }]));
    cluster.api.wait("Servers/default/site", |servers| servers["status"]["ready"] == true);
    for kind in ["Servers", "Computes", "NnfStorage", "NnfAccess"] {
        let labels = cluster.api.get(&format!("{kind}/default/site"))["metadata"]["labels"].take();
        assert_eq!(labels["nnf.cray.hpe.com/directive_index"], "0");
        assert_eq!(labels["dataworkflowservices.github.io/owner.kind"], "NnfSystemStorage");
    }

    edit(cluster, json!({ "makeClientMounts": true, "ignoreOfflineComputes": true }));
    let devices = mounted_on(cluster, [0, 1, 2]);
    assert_eq!(cluster.api.get("NnfAccess/default/site")["spec"]["ignoreOfflineComputes"], true);
    assert!(fs::metadata(&devices[0]).unwrap().file_type().is_block_device());
    fs::write(&devices[0], "shared").unwrap();
    let start = |device| {
        let mut bytes = [0; 6];
        std::io::Read::read_exact(&mut fs::File::open(device).unwrap(), &mut bytes).unwrap();
        bytes
    };
    assert_eq!(devices.map(start), [*b"shared", *b"shared", [0; 6]]);
    delete(cluster);
}

pub fn a_spec_that_cannot_be_met_says_why_and_makes_nothing(cluster: &Cluster) {
    create(cluster, json!({ "includeRabbits": ["rabbit-9"] }));
    complains(cluster, "rabbit-9 is not a storage node");
    let cases = [
        (json!({ "excludeRabbits": ["rabbit-0", "rabbit-1"] }), "but not both"),
        (json!({ "includeRabbits": null }), "no storage node is left"),
        (json!({ "systemConfiguration": { "name": "other" } }), "default/other does not exist"),
        (json!({ "storageProfile": { "name": "default" } }), "default/default does not exist"),
        (json!({ "storageProfile": { "namespace": "nnf-system" } }), "is not pinned"),
        (json!({ "storageProfile": { "name": null } }), "must name a pinned"),
        (json!({ "clientMountPath": "scratch" }), "must be an absolute path"),
    ];
    for (spec, reason) in cases {
        edit(cluster, spec);
        complains(cluster, reason);
    }
    assert_eq!(cluster.api.job_objects(), [""; 0]);
    delete(cluster);
}

pub fn removing_its_definition_destroys_nothing(cluster: &Cluster) {
    let spec = json!({ "type": "xfs", "includeRabbits": ["rabbit-1"], "makeClientMounts": true });
    create(cluster, spec);
    let [one, other] = mounted_on(cluster, [2, 3]);
    fs::write(one.join("kept"), "data").unwrap();
    cluster.administer(&["delete", "--timeout=120s", "crd/nnfsystemstorages.nnf.cray.hpe.com"]);
    cluster.restart("operator", &[]);

    assert_eq!(fs::read_to_string(other.join("kept")).unwrap(), "data");
    for kind in ["NnfAccess", "NnfStorage", "Computes", "Servers"] {
        let path = format!("{kind}/default/site");
        let metadata = cluster.api.get(&path)["metadata"].take();
        assert!(metadata["ownerReferences"].is_null() && metadata["deletionTimestamp"].is_null());
        cluster.api.delete(&path);
    }
    cluster.api.delete(PROFILE);
}
