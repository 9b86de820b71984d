//! The names that tie a pod to its Workflows, its claim and its volume.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use warren_meta::text::head;
use warren_meta::{Key, Meta};

/// On a pod, its `#DW` lines.
pub const DIRECTIVES_ANNOTATION: &str = "warren.internal/dw";
/// On such a pod, the name of the Secret that has its credentials for object stores.
pub const SECRET_ANNOTATION: &str = "warren.internal/s3-secret";
/// On a pod that has those, the name of its Workflow. The pod's claim and its Job have it with any value.
pub const WORKFLOW_LABEL: &str = "warren.internal/workflow";
/// On a pod's Workflow, the pod's UID.
pub const POD_LABEL: &str = "warren.internal/pod";
/// A Job's UID: on each Workflow that is made for it, and on its pods if they share storage.
pub const JOB_LABEL: &str = "warren.internal/job";
/// On a pod's Workflow, a value that it has in common with those of the pods that replace that pod.
pub const LINEAGE_LABEL: &str = "warren.internal/lineage";
/// On a holder, the UID of its Workflow.
pub const HOLDS_LABEL: &str = "warren.internal/holds";
/// On a pod, the condition at which its Job fails, since running it again would not help.
pub const FAILED_CONDITION: &str = "warren.internal/StorageFailed";
/// The reason of a pod that warren has failed before it could start.
pub const STORAGE_FAILED: &str = "StorageFailed";

/// The name of the CSI driver, and so the provisioner of its StorageClasses.
pub const DRIVER: &str = "warren.internal";
pub const STORAGE_CLASS: &str = "warren";
/// On a Node that has the driver, and on each volume there: the name of the node's namespace, which is
/// short enough for a label.
pub const NODE_LABEL: &str = "warren.internal/node";
/// On a claim, the node that the scheduler has chosen. Without it, the scheduler chooses again.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// The volume that brings a pod its directives' storage.
pub const VOLUME: &str = "warren-dw";
/// The container that ends with the stage-out's outcome, and the volume in which it finds that.
pub const RESULTS: &str = "warren-results";

/// A Workflow's name may have 50 characters.
pub fn workflow_name(stem: &str, suffix: &str) -> String {
    let stem = head(stem, 41).replace('.', "-");
    format!("{}-{}", stem.trim_end_matches('-'), head(suffix, 8))
}

pub fn shared_workflow_name(job: &OwnerReference) -> String {
    workflow_name(&job.name, &job.uid)
}

/// The Job whose pod this is.
pub fn job_of(pod: &Pod) -> Option<&OwnerReference> {
    pod.controller().filter(|it| it.kind == "Job" && it.api_version.starts_with("batch/"))
}

pub fn claim_of(pod: &Pod) -> Key {
    Key::new(pod.namespace(), format!("{}-{VOLUME}", pod.name()))
}
