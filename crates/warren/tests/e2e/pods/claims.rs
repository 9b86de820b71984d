//! The StorageClass.

use serde_json::{Value, json};

use super::site::{Site, TEAM, claim_spec, job, mounting, name_of, on, with_claim};
use crate::kubelet::{NODE, USER};
use crate::support::assert_holds;

const CLAIM: &str = "PersistentVolumeClaim/team/data";

fn lasting(job: Value) -> Value {
    let mut job = on(NODE, job);
    job["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 1.into();
    job
}

pub fn a_claim_lasts_and_grows(site: &Site) {
    site.api.create(CLAIM, json!({ "spec": claim_spec("200Mi") })).unwrap();
    let mut write =
        lasting(with_claim(job(&[], "echo lasting >/data/file; exec sleep 600"), "data"));
    write["spec"]["template"]["spec"]["securityContext"]["fsGroup"] = 2000.into();
    site.start("write", write);
    let pod = site.await_pod("write", |it| it["status"]["phase"] == "Running");
    let inside = |script: &str| {
        site.node
            .wait_until(&format!("kubectl -n {TEAM} exec {} -- sh -c '{script}'", name_of(&pod)))
    };
    assert_eq!(inside("stat -c %u:%g /data/file"), format!("{USER}:2000"));
    let free = || inside("stat -f -c %a /data").parse::<u64>().unwrap() * 4096;
    assert!((200 << 20..300 << 20).contains(&free()));
    assert_holds(&site.node.sh("warren usage"), "304.0 MiB");

    let resize = |size| site.api.patch(CLAIM, json!({ "spec": claim_spec(size) })).unwrap();
    resize("1Ti");
    assert_holds(
        &site.await_event("PersistentVolumeClaim", "data", "VolumeResizeFailed"),
        "of the 2.0 GiB on",
    );
    resize("600Mi");
    site.api.wait(CLAIM, |it| it["status"]["capacity"]["storage"] == "600Mi");
    assert!(free() >= 600 << 20, "{}", free());
    let summary = format!("kubectl get --raw /api/v1/nodes/{NODE}/proxy/metrics");
    site.node
        .wait_until(&format!("{summary} | grep 'kubelet_volume_stats_capacity_bytes.*\"data\"'"));
    site.kubectl("delete job write --cascade=foreground");

    // As after a reboot, nothing is mounted and no loop device is attached.
    site.node.wait_until("! grep -q kubernetes.io/csi /proc/mounts");
    site.node.sh(&format!("losetup --detach {}", site.node.loop_devices().join(" ")));
    let source = json!({ "persistentVolumeClaim": { "claimName": "data", "readOnly": true } });
    let read = mounting(job(&[], "! touch /data/other 2>&-; cat /data/file"), "/data", source);
    assert_eq!(site.run("read", read), "lasting");
}

pub fn volumes_are_ephemeral_block_or_retained(site: &Site) {
    let mut spec = claim_spec("16Mi");
    spec["volumeMode"] = "Block".into();
    let source = json!({ "ephemeral": { "volumeClaimTemplate": { "spec": spec } } });
    let mut block = mounting(
        job(&[], "echo bytes >/dev/flash; head -n 1 /dev/flash; wc -c </dev/flash"),
        "/",
        source,
    );
    // A container runtime gives a device to root, unless it is set up otherwise.
    let pod = &mut block["spec"]["template"]["spec"];
    (pod["securityContext"], pod["containers"][0]["volumeMounts"]) = (Value::Null, Value::Null);
    pod["containers"][0]["volumeDevices"] = json!([{ "name": "data", "devicePath": "/dev/flash" }]);
    site.api.create("Job/default/block", block).unwrap();

    let class = json!({
        "provisioner": "warren.internal", "volumeBindingMode": "WaitForFirstConsumer",
        "reclaimPolicy": "Retain", "mountOptions": ["noatime"],
    });
    site.api.create("StorageClass//lasting", class).unwrap();
    let mut spec = claim_spec("10Mi");
    spec["storageClassName"] = "lasting".into();
    site.api.create(CLAIM, json!({ "spec": spec })).unwrap();
    assert_holds(
        &site.run("write", with_claim(job(&[], "grep /data /proc/mounts"), "data")),
        "noatime",
    );
    let volume = site.api.get(CLAIM)["spec"]["volumeName"].as_str().unwrap().to_owned();
    site.kubectl("delete job/write pvc/data");
    site.api.delete(&format!("PersistentVolume//{volume}"));
    let storage = format!("NnfStorage/nnf-system/{volume}");
    assert_eq!(site.api.get(&storage)["metadata"]["deletionTimestamp"], Value::Null);
    site.api.delete(&storage);
    site.api.delete("StorageClass//lasting");

    spec = claim_spec("10Mi");
    spec["accessModes"] = json!(["ReadWriteMany"]);
    site.api
        .create(&format!("PersistentVolumeClaim/{TEAM}/many"), json!({ "spec": spec }))
        .unwrap();
    assert_holds(
        &site.await_event("PersistentVolumeClaim", "many", "ProvisioningFailed"),
        "cannot be ReadWriteMany",
    );

    site.api.wait("Job/default/block", |it| it["status"]["succeeded"] == 1);
    assert_eq!(site.node.sh("kubectl logs job/block"), format!("bytes\n{}", 16 << 20));
}
