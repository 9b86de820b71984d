//! The pod that is a job's [holder](warren_plan::holder).

use k8s_openapi::api::core::v1::Pod;
use serde_json::json;
use warren_api::dws::Workflow;
use warren_directive::pod::PodTerms;
use warren_meta::Meta;
use warren_plan::holder::{held_at, key_of};

use crate::injection::idle_container;
use crate::names::HOLDS_LABEL;

/// The hidden subcommand that a holder runs. It does nothing, and ignores SIGTERM.
pub const SUBCOMMAND: &str = "hold-claims";
/// So a drain of the node waits for the results to be saved. The operator ends the holder at once.
const GRACE_SECONDS: u32 = 24 * 3600;

pub fn pod(
    workflow: &Workflow,
    terms: &PodTerms,
    node: &str,
    image: &str,
) -> serde_json::Result<Pod> {
    let (mut volumes, mut mounts) = (Vec::new(), Vec::new());
    for (index, mount) in terms.claims.iter().enumerate() {
        // The kubelet would wait for ever for the second volume of one claim.
        let same = terms.claims.iter().enumerate().filter(|(_, it)| it.claim == mount.claim);
        let first = same.clone().map(|(first, _)| first).next().unwrap_or(index);
        let name = format!("claim-{first}");
        if first == index {
            let source = json!({ "claimName": mount.claim, "readOnly": same.clone().all(|(_, it)| it.is_read_only) });
            volumes.push(json!({ "name": name, "persistentVolumeClaim": source }));
        }
        mounts.push(json!({
            "name": name, "mountPath": held_at(index), "subPath": mount.sub_path, "readOnly": mount.is_read_only,
        }));
    }
    let mut container = idle_container("holder", image, SUBCOMMAND);
    container["volumeMounts"] = mounts.into();
    let mut pod: Pod = serde_json::from_value(json!({
        "metadata": key_of(workflow).metadata(),
        "spec": {
            "nodeName": node,
            "containers": [container],
            "volumes": volumes,
            "securityContext": terms.ownership,
            "tolerations": [{ "operator": "Exists" }],
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": GRACE_SECONDS,
        },
    }))?;
    pod.set_label(HOLDS_LABEL, workflow.uid());
    // A service mesh has nothing to do here.
    pod.set_label("sidecar.istio.io/inject", "false");
    pod.set_owner(workflow.as_unblocked_controller());
    Ok(pod)
}
