//! The volumes and claims of a LustreFileSystem, and containers that use them.

use serde_json::{Value, json};

use crate::containers::{CONTAINER, PROFILE, offer, start, variable};
use crate::support::{Cluster, assert_holds};

const FILE_SYSTEM: &str = "LustreFileSystem/default/lus";
const STEM: &str = "lus-default-readonlymany";

fn register(cluster: &Cluster, metadata: Value, namespaces: Value) {
    let spec =
        json!({ "name": "lus", "mgsNids": "a@tcp", "mountRoot": "/lus", "namespaces": namespaces });
    cluster.api.create(FILE_SYSTEM, json!({ "metadata": metadata, "spec": spec })).unwrap();
}

fn await_state(cluster: &Cluster, namespace: &str, state: &str) -> Value {
    let of = |it: &Value| it["status"]["namespaces"][namespace]["modes"]["ReadOnlyMany"].clone();
    of(&cluster.api.wait(FILE_SYSTEM, |it| of(it)["state"] == state))
}

/// Waits for both to be deleted, and does what the controllers that protect them would.
fn await_removal(cluster: &Cluster) {
    for path in [
        format!("PersistentVolumeClaim/default/{STEM}-pvc"),
        format!("PersistentVolume//{STEM}-pv"),
    ] {
        cluster.api.wait(&path, |it| it["metadata"]["deletionTimestamp"].is_string());
        cluster.api.patch(&path, json!({ "metadata": { "finalizers": null } })).unwrap();
    }
}

pub fn a_container_gets_its_folder_through_the_namespaces_claim(cluster: &Cluster) {
    let (api, reading) = (&cluster.api, json!({ "modes": ["ReadOnlyMany"] }));
    register(cluster, json!({}), json!({ "absent": reading }));
    let pending = await_state(cluster, "absent", "Pending");
    assert_eq!(pending["message"], "waiting for the Namespace absent to be made");
    cluster.blames(FILE_SYSTEM, ["LustreFileSystem/", "Namespace absent", "Make the namespace"]);
    offer(cluster, json!({ "storages": [{ "name": "DW_GLOBAL_in", "pvcMode": "ReadOnlyMany" }] }));
    let directive = format!("{CONTAINER} DW_GLOBAL_in='/lus/me/$(HOME)'");
    let job = start(cluster, &[&directive], &["compute-00"]);
    assert_holds(&job.fail("PreRun"), "does not give the namespace default the mode ReadOnlyMany");

    api.patch(FILE_SYSTEM, json!({ "spec": { "namespaces": { "default": reading } } })).unwrap();
    let pod = cluster.await_job("job-rabbit-0")["spec"]["template"]["spec"].take();
    let claim = format!("{STEM}-pvc");
    assert_eq!(await_state(cluster, "default", "Ready")["persistentVolumeClaimRef"]["name"], claim);
    assert_eq!(pod["volumes"][0]["persistentVolumeClaim"]["claimName"], claim);
    let mount = &pod["containers"][0]["volumeMounts"][0];
    assert_eq!([&mount["mountPath"], &mount["subPath"]], ["/lus/me", "me"]);
    assert_eq!(variable(&pod["containers"][0], "DW_GLOBAL_in"), "/lus/me/$$(HOME)");
    let volume = api.get(&format!("PersistentVolume//{STEM}-pv"))["spec"].take();
    assert_eq!(volume["hostPath"]["path"], "/lus");
    assert_eq!(volume["persistentVolumeReclaimPolicy"], "Retain");
    assert_eq!(volume["claimRef"]["name"], claim);
    job.finish();

    assert_eq!(api.get(FILE_SYSTEM)["metadata"]["finalizers"], Value::Null);
    api.delete(FILE_SYSTEM);
    await_removal(cluster);
    api.delete(PROFILE);
}

pub fn a_file_system_that_its_own_operator_holds_is_left_to_it(cluster: &Cluster) {
    let (api, namespaces) = (&cluster.api, json!({ "default": { "modes": ["ReadOnlyMany"] } }));
    let held = json!({ "finalizers": ["lus.cray.hpe.com/lustre_fs"] });
    register(cluster, held.clone(), namespaces);
    offer(cluster, json!({ "storages": [{ "name": "DW_GLOBAL_in", "pvcMode": "ReadOnlyMany" }] }));
    let job = start(cluster, &[&format!("{CONTAINER} DW_GLOBAL_in=/lus")], &["compute-00"]);
    job.hear(&format!("waiting for the claim default/{STEM}-pvc"));
    assert_eq!(api.get(FILE_SYSTEM)["status"], Value::Null);
    assert_eq!(["PersistentVolume", "PersistentVolumeClaim"].map(|it| api.list(it).len()), [0, 0]);
    let ready = json!({ "default": { "modes": { "ReadOnlyMany": { "state": "Ready" } } } });
    cluster.set_status(FILE_SYSTEM, json!({ "namespaces": ready }));
    cluster.await_job("job-rabbit-0");
    job.finish();

    // If that operator comes second, warren takes its own volume out of the way.
    let released = json!({ "metadata": { "finalizers": null } });
    api.patch(FILE_SYSTEM, released.clone()).unwrap();
    api.wait(&format!("PersistentVolumeClaim/default/{STEM}-pvc"), Value::is_object);
    api.patch(FILE_SYSTEM, json!({ "metadata": held })).unwrap();
    await_removal(cluster);
    api.start_deleting(FILE_SYSTEM);
    api.patch(FILE_SYSTEM, released).unwrap();
    api.delete(PROFILE);
}
