//! The agents' DaemonSet.

use serde_json::{Value, json};
use warren_kit::operands::shapes::critical_pods_quota;
use warren_kit::text::unexpanded;
use warren_pool::{Kind, Spec};

use crate::pod::{container, toleration, workload};
use crate::{AGENT, Plan};

/// Where the pod mounts the machine's root. It is hidden, so that no global file system has this
/// path.
const HOST_ROOT: &str = "/.host";
/// LVM in the pod has to share its locks, settings and udev with LVM on the machine.
const FOR_DRIVES: [(&str, &str); 5] = [
    ("run-warren", "/run/warren"),
    ("run-lvm", "/run/lvm"),
    ("lock-lvm", "/run/lock/lvm"),
    ("etc-lvm", "/etc/lvm"),
    ("run-udev", "/run/udev"),
];

/// warren's own taints, and those with which clouds mark the very nodes that need features' labels.
const TOLERATED: [&str; 4] =
    ["cray.nnf.node", "cray.nnf.node.drain", "nvidia.com/gpu", "google.com/tpu"];

/// What lets the agents have their priority.
pub fn quota(namespace: &str) -> Value {
    critical_pods_quota(&json!({ "name": AGENT, "namespace": namespace }))
}

pub(crate) fn daemon_set(plan: &Plan, pool: &Spec) -> Value {
    let arguments = vec![
        "agent".into(),
        "--node=$(NODE_NAME)".into(),
        format!("--pool={}", unexpanded(&plan.pool)),
        format!("--host-root={HOST_ROOT}"),
        format!("--kubelet-dir={}", plan.kubelet_dir),
    ];
    let has_drives = matches!(pool.kind, Kind::Lvm | Kind::Nvme);
    let mut shared = vec![
        ("host", "/", HOST_ROOT, "HostToContainer"),
        ("dev", "/dev", "/dev", "None"),
        ("mounts", &plan.mounts, &plan.mounts, "Bidirectional"),
    ];
    let folder = pool.folder.as_ref().and_then(|folder| folder.to_str());
    shared.extend(folder.map(|folder| ("pool", folder, folder, "Bidirectional")));
    if has_drives {
        shared.extend(FOR_DRIVES.map(|(name, path)| (name, path, path, "HostToContainer")));
    }
    shared.push(("kubelet", &plan.kubelet_dir, &plan.kubelet_dir, "Bidirectional"));
    let (volumes, mounts): (Vec<_>, Vec<_>) = shared
        .into_iter()
        .map(|(name, outside, inside, propagation)| {
            let source = json!({ "path": outside, "type": "DirectoryOrCreate" });
            let mount =
                json!({ "name": name, "mountPath": inside, "mountPropagation": propagation });
            (json!({ "name": name, "hostPath": source }), mount)
        })
        .unzip();
    let mut container = container(plan, arguments, "32Mi");
    container["securityContext"] = json!({ "privileged": true, "runAsUser": 0 });
    container["volumeMounts"] = mounts.into();

    let mut nodes = json!(plan.node_selector);
    nodes["kubernetes.io/os"] = "linux".into();
    let tolerations = match plan.node_selector.is_empty() {
        true => json!(TOLERATED.map(toleration)),
        // Nodes that were chosen by name keep their agent, whatever else is kept off them.
        false => json!([{ "operator": "Exists" }]),
    };
    let pod = json!({
        "containers": [container],
        "volumes": volumes,
        "nodeSelector": nodes,
        "tolerations": tolerations,
        // A full pool can put its node under disk pressure, which only the agent can relieve.
        "priorityClassName": "system-node-critical",
        // Lustre's tools and a profile's mpirun go by the machine's addresses.
        "hostNetwork": true,
        "dnsPolicy": "ClusterFirstWithHostNet",
        // LVM and udev meet at a semaphore.
        "hostIPC": has_drives,
        // An unmount waits for the job's processes, which are the machine's.
        "hostPID": true,
    });
    let mut set = workload("DaemonSet", AGENT, plan, pod);
    set["spec"]["updateStrategy"] = json!({ "rollingUpdate": { "maxUnavailable": "10%" } });
    set
}
