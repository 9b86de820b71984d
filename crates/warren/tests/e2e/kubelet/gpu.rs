//! NVIDIA's programs wait for each other, with stand-ins in their images' place.

use serde_json::{Value, json};

use super::features::FEATURE_FILES;
use super::{Lab, NODE};
use crate::features::DISCOVERY;
use crate::gpu::{NAMESPACE, POLICY, edit, reason};

const IMAGE: &str = "localhost/nvidia:test";
const MARKS: &str = "/run/nvidia/validations";
const PROGRAMS: &str = "driver-manager nvidia-driver nvidia-smi nvidia-validator nvidia-toolkit \
                        nvidia-device-plugin gpu-feature-discovery nvidia-mig-manager";
const GATED: [&str; 4] = [
    "nvidia-device-plugin-daemonset",
    "gpu-feature-discovery",
    "nvidia-dcgm",
    "nvidia-dcgm-exporter",
];
const TOOLKIT: &str = "nvidia-container-toolkit-daemonset";
const VALIDATOR: &str = "nvidia-operator-validator";

pub fn each_program_waits_for_the_one_before(lab: &Lab) {
    lab.install();
    lab.write("stand-in", include_str!("nvidia-stand-in"));
    // The pods name paths in /dev that this node lacks, and that would be made in the machine's.
    lab.node.sh(&lab.expand(&format!(
        r#"cd $(mktemp -d); mkdir bin dev; install @/stand-in bin/
        for name in {PROGRAMS}; do ln -s stand-in bin/$name; done; tar -cf nvidia.tar bin
        echo '{{"Env": ["PATH=/bin"], "Entrypoint": ["stand-in"]}}' >config
        kubelet-import nvidia config /image/busybox $PWD/nvidia
        . /etc/os-release; ctr -n k8s.io images tag {IMAGE} {IMAGE}-$ID$VERSION_ID
        cp -a /dev/{{null,zero,full,random,urandom,tty,fd}} dev; mount -t tmpfs dev /dev; cp -a dev/* /dev; mkdir /dev/shm
        mkdir -p {FEATURE_FILES}; echo pci-10de.present=true >{FEATURE_FILES}/gpu"#
    )));
    let (api, image) = (&lab.api, json!({ "image": IMAGE }));
    let probe = json!({ "initialDelaySeconds": 0, "periodSeconds": 1 });
    let mut spec = json!({ "driver": { "image": IMAGE, "manager": image, "startupProbe": probe } });
    for name in
        ["toolkit", "validator", "devicePlugin", "gfd", "dcgm", "dcgmExporter", "migManager"]
    {
        spec[name] = image.clone();
    }
    api.create(DISCOVERY, json!({ "spec": { "prunerOnDelete": true } })).unwrap();
    api.create(POLICY, json!({ "spec": spec })).unwrap();

    let await_running = |app: &str, container: &str| {
        let pod = api.await_any("Pod", |pod| {
            pod["metadata"]["labels"]["app"] == app
                && running(pod).is_some_and(|it| it.contains(container))
        });
        pod["metadata"]["name"].as_str().unwrap().to_owned()
    };
    let is_held =
        |pod: &String| api.get(&format!("Pod/{NAMESPACE}/{pod}"))["status"]["phase"] == "Pending";
    let gated = GATED.map(|app| await_running(app, "toolkit-validation"));
    let checking = [TOOLKIT, VALIDATOR].map(|app| await_running(app, "driver-validation"));
    await_running("nvidia-driver-daemonset", "nvidia-driver-ctr");
    api.await_any("Event", |it| {
        it["message"].as_str().is_some_and(|it| it.contains("/sys/module/nvidia/refcnt"))
    });
    assert!(gated.iter().chain(&checking).all(is_held));

    lab.node.sh(&format!("touch {MARKS}/go-driver"));
    assert_eq!(
        lab.node.wait_until(&format!("grep . {MARKS}/toolkit-started")),
        "/where/the/check/says"
    );
    await_running(VALIDATOR, "toolkit-validation");
    assert!(gated.iter().all(is_held));
    assert_eq!(reason(&api.get(POLICY)), "OperandNotReady");

    lab.node.sh(&format!("touch {MARKS}/go-toolkit"));
    for pod in &gated {
        api.wait(&format!("Pod/{NAMESPACE}/{pod}"), |it| it["status"]["phase"] == "Running");
    }
    await_running("nvidia-mig-manager", "nvidia-mig-manager");
    // Nothing answers these two's probes.
    edit(api, json!({ "dcgm": { "enabled": false }, "dcgmExporter": { "enabled": false } }));
    api.wait(POLICY, |it| it["status"]["state"] == "ready");

    let refused = lab.node.try_sh("kubectl delete crd clusterpolicies.nvidia.com --dry-run=server");
    refused.ends(1).says("its drivers would stop");
    api.delete(POLICY);
    api.delete(DISCOVERY);
    lab.node
        .wait_until(&format!(r#"pods=$(kubectl -n {NAMESPACE} get pods -o name); [ -z "$pods" ]"#));
    crate::gpu::unlabel(api, NODE);
    lab.node.sh("umount --lazy /dev; rm -r /etc/kubernetes/node-feature-discovery");
    lab.assert_clean();
}

/// The name of the first of its containers that is running.
fn running(pod: &Value) -> Option<&str> {
    let lists =
        ["initContainerStatuses", "containerStatuses"].map(|it| pod["status"][it].as_array());
    lists.into_iter().flatten().flatten().find(|it| it["state"]["running"].is_object())?["name"]
        .as_str()
}
