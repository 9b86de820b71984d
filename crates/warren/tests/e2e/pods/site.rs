//! A two-node cluster with warren installed, and a namespace whose pods are restricted.

use std::ops::Deref;

use serde_json::{Value, json};

use crate::kubelet::{BUSYBOX_IMAGE, Lab, NODE, Node, SECOND, USER};

pub const TEAM: &str = "team";
/// The global file system, which both nodes have.
pub const SHARE: &str = "/srv/share";
/// A script that lasts until [`Site::release`], or until it is told to stop.
pub const PAUSE: &str = "trap 'echo stopped >$DW_JOB_scratch/model; exit 0' TERM
    touch $DW_JOB_scratch/.paused; until [ -e $DW_JOB_scratch/.go ]; do sleep 0.1; done";

pub struct Site<'a> {
    lab: &'a Lab,
    pub second: &'a Node,
}

impl Deref for Site<'_> {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        self.lab
    }
}

/// A pod's template that passes the `restricted` level, with `directives` if there are any.
pub fn template(directives: &[&str], script: &str) -> Value {
    let context = json!({ "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } });
    let container = json!({
        "name": "work", "image": BUSYBOX_IMAGE, "command": ["sh", "-ec", script], "securityContext": context,
    });
    let context = json!({ "runAsUser": USER, "runAsNonRoot": true, "seccompProfile": { "type": "RuntimeDefault" } });
    let spec =
        json!({ "restartPolicy": "Never", "securityContext": context, "containers": [container] });
    let lines = String::from_iter(directives.iter().map(|line| format!("#DW {line}\n")));
    let annotations =
        if lines.is_empty() { json!({}) } else { json!({ "warren.internal/dw": lines }) };
    json!({ "metadata": { "annotations": annotations }, "spec": spec })
}

pub fn job(directives: &[&str], script: &str) -> Value {
    json!({ "apiVersion": "batch/v1", "kind": "Job", "spec": { "template": template(directives, script) } })
}

/// Has the pods of `job` mount `source` at `path`.
pub fn mounting(mut job: Value, path: &str, mut source: Value) -> Value {
    source["name"] = "data".into();
    let spec = &mut job["spec"]["template"]["spec"];
    spec["volumes"] = json!([source]);
    spec["containers"][0]["volumeMounts"] = json!([{ "name": "data", "mountPath": path }]);
    job
}

pub fn with_claim(job: Value, claim: &str) -> Value {
    mounting(job, "/data", json!({ "persistentVolumeClaim": { "claimName": claim } }))
}

pub fn on(node: &str, mut job: Value) -> Value {
    job["spec"]["template"]["spec"]["nodeSelector"] = json!({ "kubernetes.io/hostname": node });
    job
}

pub fn claim_spec(size: &str) -> Value {
    json!({ "storageClassName": "warren", "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": size } } })
}

pub fn holds(object: &Value, condition: &str) -> bool {
    let mut all = object["status"]["conditions"].as_array().into_iter().flatten();
    all.any(|it| it["type"] == condition && it["status"] == "True")
}

impl<'a> Site<'a> {
    pub fn on(lab: &'a Lab) -> Self {
        let site = Self { lab, second: lab.second_node() };
        for node in site.nodes() {
            node.sh(&format!("mkdir -p {SHARE}; mount --bind {} {SHARE}", site.data("").display()));
        }
        site.node.sh(&format!(
            "chmod 755 {SHARE}; install -d -o {USER} {SHARE}/out {SHARE}/in; echo input >{SHARE}/in/corpus"
        ));
        let spec = json!({ "name": "share", "mgsNids": "a@tcp", "mountRoot": SHARE });
        site.api.create("LustreFileSystem/default/share", json!({ "spec": spec })).unwrap();
        site.add_namespace(TEAM);
        let spec = json!({ "userIDs": [USER], "groupIDs": [USER], "fileSystems": [SHARE] });
        site.api.create(&format!("StorageGrant//{TEAM}"), json!({ "spec": spec })).unwrap();
        site
    }

    pub fn nodes(&self) -> [&Node; 2] {
        [&self.node, self.second]
    }

    /// The namespace stays, as deleting one takes ten seconds.
    pub fn add_namespace(&self, name: &str) {
        let labels = json!({ "pod-security.kubernetes.io/enforce": "restricted" });
        self.api
            .create(&format!("Namespace//{name}"), json!({ "metadata": { "labels": labels } }))
            .ok();
        self.api.wait(&format!("ServiceAccount/{name}/default"), Value::is_object);
    }

    /// Runs kubectl in the namespace [`TEAM`].
    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        self.node.sh(&format!("kubectl -n {TEAM} {arguments}"))
    }

    #[track_caller]
    pub fn start(&self, name: &str, job: Value) {
        self.api.create(&format!("Job/{TEAM}/{name}"), job).unwrap();
    }

    /// Whether the Job is Complete, once it has ended.
    #[track_caller]
    pub fn completes(&self, name: &str) -> bool {
        let job = self
            .api
            .wait(&format!("Job/{TEAM}/{name}"), |it| holds(it, "Complete") || holds(it, "Failed"));
        holds(&job, "Complete")
    }

    /// Runs a Job that has to succeed, and returns its log.
    #[track_caller]
    pub fn run(&self, name: &str, job: Value) -> String {
        self.start(name, job);
        assert!(self.completes(name), "{name} has failed");
        self.log(name, "work")
    }

    #[track_caller]
    pub fn log(&self, job: &str, container: &str) -> String {
        let pod = self.pods_of(job).pop().unwrap();
        let path =
            format!("/api/v1/namespaces/{TEAM}/pods/{}/log?container={container}", name_of(&pod));
        self.api.send("GET", &path, Value::Null).unwrap().trim_end().into()
    }

    pub fn pods_of(&self, job: &str) -> Vec<Value> {
        let mut pods = self.api.list("Pod");
        pods.retain(|pod| pod["metadata"]["labels"]["job-name"] == job);
        pods
    }

    #[track_caller]
    pub fn await_pod(&self, job: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
        self.api
            .await_any("Pod", |pod| pod["metadata"]["labels"]["job-name"] == job && is_wanted(pod))
    }

    /// The Job's pod, once that has come to its [`PAUSE`].
    #[track_caller]
    pub fn await_pause(&self, job: &str) -> Value {
        let pod = self.await_pod(job, |it| {
            it["status"]["phase"] == "Running" && !it["metadata"]["deletionTimestamp"].is_string()
        });
        self.node_of(&pod).wait_until(&format!("test -e {}/.paused", self.scratch_of(&pod)));
        pod
    }

    #[track_caller]
    pub fn release(&self, pod: &Value) {
        self.node_of(pod).sh(&format!("touch {}/.go", self.scratch_of(pod)));
    }

    pub fn node_of(&self, pod: &Value) -> &Node {
        if pod["spec"]["nodeName"] == NODE { &self.node } else { self.second }
    }

    fn scratch_of(&self, pod: &Value) -> String {
        let workflow = pod["metadata"]["labels"]["warren.internal/workflow"].as_str().unwrap();
        let workflow = self.api.get(&format!("Workflow/{TEAM}/{workflow}"));
        workflow["status"]["env"]["DW_JOB_scratch"].as_str().unwrap().into()
    }

    /// The note of an Event with this reason about the object of this kind whose name begins so.
    #[track_caller]
    pub fn await_event(&self, kind: &str, name: &str, reason: &str) -> String {
        let event = self.api.await_any("Event", |it| {
            let about =
                &it[if it["regarding"].is_object() { "regarding" } else { "involvedObject" }];
            it["reason"] == reason
                && about["kind"] == kind
                && about["name"].as_str().unwrap().starts_with(name)
        });
        event["note"].as_str().or(event["message"].as_str()).unwrap().into()
    }

    /// Deletes the tests' Jobs and claims, after which nothing may be left of them on either node.
    pub fn clear(self) {
        self.node.sh(
            "kubectl delete jobs,pods,pvc,events -A --field-selector metadata.namespace!=warren-system --wait=false",
        );
        self.node.wait_until(
            r#"left=$(kubectl get pv,workflows,nnfstorages -A -o name); [ -z "$left" ]"#,
        );
        self.node
            .wait_until(r#"left=$(kubectl get pods -A -o name); ! grep -v pod/warren- <<<$left"#);
        self.api.delete(&format!("StorageGrant//{TEAM}"));
        self.api.delete("LustreFileSystem/default/share");
        for (name, node) in [NODE, SECOND].into_iter().zip(self.nodes()) {
            node.sh(&format!("umount {SHARE}"));
            let mounts = "grep -E ' /mnt/nnf/|kubernetes.io[~/]csi' /proc/mounts || true";
            assert_eq!((node.sh(mounts), node.loop_devices()), ("".into(), vec![]), "on {name}");
        }
        self.assert_clean();
    }
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}
