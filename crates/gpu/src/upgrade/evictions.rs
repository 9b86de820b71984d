//! Which of a node's pods are in an upgrade's way, and which of those may be evicted.

use k8s_openapi::api::core::v1::Pod;
use warren_api::nvidia::Eviction;
use warren_kit::Meta;

/// A DaemonSet's pod would come straight back, and a static one cannot be evicted.
pub fn is_evictable(pod: &Pod) -> bool {
    pod.controller().is_none_or(|owner| owner.kind != "DaemonSet")
        && pod.annotation("kubernetes.io/config.mirror").is_none()
}

/// Such a pod is still evicted if it uses a GPU, but only in the pod-deletion step.
pub fn is_spared_by_drain(pod: &Pod) -> bool {
    pod.label("nvidia.com/gpu-driver-upgrade-drain.skip") == Some("true")
}

/// Why the policy does not allow evicting `pod`.
pub fn eviction_blocker(pod: &Pod, policy: &Eviction) -> Option<&'static str> {
    let mut volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    if pod.is_deleting() {
        None
    } else if pod.controller().is_none() && !policy.force {
        Some("has no controller, and force is not set")
    } else if volumes.any(|volume| volume.empty_dir.is_some()) && !policy.delete_empty_dir {
        Some("has an emptyDir, and deleteEmptyDir is not set")
    } else {
        None
    }
}
