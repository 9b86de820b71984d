//! Which of a node's pods are in an upgrade's way, and which of those may be evicted.

use k8s_openapi::api::core::v1::Pod;
use warren_api::nvidia::Eviction;
use warren_kit::Meta;

/// A DaemonSet's pod would come straight back, and a static one cannot be evicted.
pub fn is_movable(pod: &Pod) -> bool {
    pod.controller().is_none_or(|owner| owner.kind != "DaemonSet")
        && pod.annotation("kubernetes.io/config.mirror").is_none()
}

pub fn uses_gpu(pod: &Pod) -> bool {
    let containers = pod
        .spec
        .iter()
        .flat_map(|it| it.containers.iter().chain(it.init_containers.iter().flatten()));
    let amounts = containers.flat_map(|it| &it.resources).flat_map(|it| [&it.limits, &it.requests]);
    let mut resources = amounts.flatten().flatten().filter(|(_, amount)| amount.0 != "0");
    resources
        .any(|(name, _)| name.starts_with("nvidia.com/gpu") || name.starts_with("nvidia.com/mig-"))
}

/// Why the policy does not allow evicting `pod`.
pub fn objection(pod: &Pod, policy: &Eviction) -> Option<&'static str> {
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
