//! A pod with directives, and an ordinary claim. This cluster has no kubelet, scheduler or volume
//! binder, so the scenario makes their writes and their calls to the agent.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use warren_node::csi::wire::{MountVolume, Publish, Stage, VolumeAt, VolumeCapability};
use warren_node::offload::Client;

use super::storage::{assert_holds_bytes, bytes, look};
use super::{Lab, Play, Run};
use crate::pods::site::{claim_spec, template};
use crate::support::{Cluster, SCRATCH, assert_holds};

const POD: &str = "Pod/default/train";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

pub fn kubelet_dir(cluster: &Cluster) -> PathBuf {
    cluster.root.join("kubelet")
}

/// A pod stages in, runs and stages out.
pub fn a_pods_life(lab: &Lab, sweep: &mut dyn FnMut(Play)) {
    let (cluster, api) = (lab.cluster, &lab.cluster.api);
    fs::write(cluster.data("input"), bytes(1)).unwrap();
    api.create("ServiceAccount/default/default", json!({})).ok();
    let ids = [crate::kubelet::USER];
    let spec = json!({ "userIDs": ids, "groupIDs": ids, "fileSystems": [cluster.data("")] });
    api.create("StorageGrant//default", json!({ "spec": spec })).unwrap();
    sweep(&|run| {
        fs::remove_dir_all(cluster.data("out")).ok();
        // A pod that a full disk has failed is replaced, as its Job would.
        while let Err(message) = live(cluster) {
            assert!(run.may_lack_room(), "{message}");
            assert_holds(&message, "has no room for");
        }
        assert_holds_bytes(&cluster.data("out/result"), 2);
        end(lab, run);
    });
    api.delete("StorageGrant//default");
}

fn live(cluster: &Cluster) -> Result<(), String> {
    let copies = [
        "copy_in source=@/input destination=$DW_JOB_scratch",
        "copy_out source=$DW_JOB_scratch/result destination=@/out/",
    ];
    let ([stage_in, stage_out], api) = (copies.map(|it| cluster.expand(it)), &cluster.api);
    let pod = api.create(POD, template(&[SCRATCH, &stage_in, &stage_out], ":")).unwrap();
    let volumes = pod["spec"]["volumes"].as_array().unwrap();
    let mut claim =
        volumes.iter().find_map(|it| it.pointer("/ephemeral/volumeClaimTemplate")).unwrap().clone();
    let uid = pod["metadata"]["uid"].as_str().unwrap();
    claim["metadata"]["ownerReferences"] =
        json!([{ "apiVersion": "v1", "kind": "Pod", "name": "train", "uid": uid }]);
    let volume = Volume::provision(cluster, "train-warren-dw", claim, "dw");
    let binding = json!({ "metadata": { "name": "train" }, "target": { "name": cluster.node() } });
    api.send("POST", "/api/v1/namespaces/default/pods/train/binding", binding).unwrap();

    let has_failed = || api.get(POD)["status"]["phase"] == "Failed";
    volume.publish(uid, has_failed);
    let outcome = if has_failed() {
        Err(api.get(POD)["status"]["message"].to_string())
    } else {
        assert_holds_bytes(&volume.target.join("scratch/input"), 1);
        fs::write(volume.target.join("scratch/result"), bytes(2)).unwrap();
        let state = json!({ "terminated": { "exitCode": 0 } });
        let ended = json!({ "name": "work", "state": state, "image": "a", "imageID": "", "ready": false, "restartCount": 0 });
        let status = json!({ "status": { "phase": "Running", "containerStatuses": [ended] } });
        api.send("PATCH", "/api/v1/namespaces/default/pods/train/status", status).unwrap();
        let told = |it: &Value| {
            it["metadata"]["annotations"]["warren.internal/outcome"].as_str().map(String::from)
        };
        assert_holds(
            &told(&api.wait(POD, |it| told(it).is_some())).unwrap(),
            "The results are safe",
        );
        Ok(())
    };
    volume.unpublish();
    api.send("DELETE", "/api/v1/namespaces/default/pods/train", json!({ "gracePeriodSeconds": 0 }))
        .unwrap();
    volume.release();
    outcome
}

/// A claim is made, written to, enlarged while it is mounted, and deleted.
pub fn a_claims_life(lab: &Lab, sweep: &mut dyn FnMut(Play)) {
    let (cluster, api) = (lab.cluster, &lab.cluster.api);
    let class = json!({ "provisioner": "warren.internal", "volumeBindingMode": "WaitForFirstConsumer", "allowVolumeExpansion": true });
    api.create("StorageClass//warren", class).unwrap();
    sweep(&|run| {
        let volume =
            Volume::provision(cluster, "data", json!({ "spec": claim_spec("10Mi") }), "pvc");
        volume.publish("", || false);
        fs::write(volume.target.join("data"), bytes(0)).unwrap();
        api.patch(
            &volume.claim,
            json!({ "spec": { "resources": claim_spec("300Mi")["resources"] } }),
        )
        .unwrap();
        api.wait(&volume.path(), |it| it["spec"]["capacity"]["storage"] == "300Mi");
        assert_eq!(api.get(&volume.claim)["status"]["capacity"]["storage"], "300Mi");
        let size = rustix::fs::statvfs(&volume.target).map(|it| it.f_blocks * it.f_frsize).unwrap();
        assert!(size > 300 << 20, "{size}");
        volume.unpublish();
        volume.publish("", || false);
        assert_holds_bytes(&volume.target.join("data"), 0);
        volume.unpublish();
        volume.release();
        end(lab, run);
    });
    api.delete("StorageClass//warren");
}

fn end(lab: &Lab, run: &Run) {
    until("the jobs' objects go", || lab.cluster.api.job_objects().is_empty());
    run.end(|| look(lab, run));
    assert_eq!(fs::read_dir(kubelet_dir(lab.cluster).join("pods")).unwrap().count(), 0);
}

#[track_caller]
fn until(what: &str, holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

struct Volume<'a> {
    cluster: &'a Cluster,
    claim: String,
    name: String,
    staging: PathBuf,
    target: PathBuf,
}

impl<'a> Volume<'a> {
    fn provision(cluster: &'a Cluster, name: &str, claim: Value, prefix: &str) -> Self {
        let (api, path) = (&cluster.api, format!("PersistentVolumeClaim/default/{name}"));
        let uid = api.create(&path, claim).unwrap()["metadata"]["uid"].take();
        let [staging, target] =
            ["pods/staging", "pods/target"].map(|it| kubelet_dir(cluster).join(it));
        let volume = Self {
            cluster,
            claim: path,
            name: format!("{prefix}-{}", uid.as_str().unwrap()),
            staging,
            target,
        };
        until("the claim has a volume", || {
            let chosen =
                json!({ "metadata": { "annotations": { SELECTED_NODE: cluster.node() } } });
            api.patch(&volume.claim, chosen).unwrap();
            api.list("PersistentVolume").iter().any(|it| it["metadata"]["name"] == volume.name)
        });
        api.patch(&volume.claim, json!({ "spec": { "volumeName": volume.name } })).unwrap();
        let status =
            json!({ "phase": "Bound", "capacity": api.get(&volume.path())["spec"]["capacity"] });
        let url = format!("/api/v1/namespaces/default/persistentvolumeclaims/{name}/status");
        api.send("PATCH", &url, json!({ "status": status })).unwrap();
        volume.set_phase("Bound");
        volume
    }

    fn path(&self) -> String {
        format!("PersistentVolume//{}", self.name)
    }

    fn set_phase(&self, phase: &str) {
        let url = format!("/api/v1/persistentvolumes/{}/status", self.name);
        self.cluster.api.send("PATCH", &url, json!({ "status": { "phase": phase } })).unwrap();
    }

    /// Like the kubelet, this calls again until it succeeds.
    fn call(
        &self,
        method: &str,
        asked: impl prost::Message + Clone + 'static,
        gives_up: impl Fn() -> bool,
    ) {
        let socket = warren_node::csi::socket_in(&kubelet_dir(self.cluster));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let attempt = async || {
            let client = Client::connect(socket.to_str().unwrap()).await?;
            client.call::<_, ()>(&format!("/csi.v1.Node/{method}"), asked.clone()).await
        };
        until(method, || gives_up() || runtime.block_on(attempt()).is_ok());
    }

    fn publish(&self, pod: &str, gives_up: impl Fn() -> bool) {
        let capability =
            Some(VolumeCapability { mount: Some(MountVolume::default()), block: None });
        let (volume, staging_path) = (self.name.clone(), text(&self.staging));
        let stage = Stage {
            volume: volume.clone(),
            staging_path: staging_path.clone(),
            capability: capability.clone(),
        };
        self.call("NodeStageVolume", stage, &gives_up);
        let context = [("csi.storage.k8s.io/pod.uid".into(), pod.into())].into();
        let publish = Publish {
            volume,
            staging_path,
            target_path: text(&self.target),
            capability,
            is_read_only: false,
            context,
        };
        self.call("NodePublishVolume", publish, gives_up);
    }

    fn unpublish(&self) {
        for (method, path) in
            [("NodeUnpublishVolume", &self.target), ("NodeUnstageVolume", &self.staging)]
        {
            self.call(method, VolumeAt { volume: self.name.clone(), path: text(path) }, || false);
        }
    }

    /// Deletes the claim, and takes off the finalizers that Kubernetes' own controllers would.
    fn release(&self) {
        let api = &self.cluster.api;
        api.patch(&self.claim, json!({ "metadata": { "finalizers": [] } })).unwrap();
        // The garbage collector takes a pod's claim.
        if self.name.starts_with("pvc-") {
            api.delete(&self.claim);
        }
        api.wait(&self.claim, Value::is_null);
        let unprotect = |volume: Value| {
            let mut finalizers = volume["metadata"]["finalizers"].as_array().unwrap().clone();
            finalizers.retain(|it| it != "kubernetes.io/pv-protection");
            json!({ "metadata": { "finalizers": finalizers } })
        };
        api.patch(&self.path(), unprotect(api.get(&self.path()))).unwrap();
        self.set_phase("Released");
        api.wait(&self.path(), Value::is_null);
    }
}

fn text(path: &Path) -> String {
    path.to_str().unwrap().into()
}
