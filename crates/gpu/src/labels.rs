//! Which nodes have GPUs, and the labels that schedule the operands onto them. Pure.

use warren_api::nfd::FEATURE_NAMESPACE;
use warren_api::nvidia::ClusterPolicySpec;
use warren_kit::{BriefNode, Meta};

use crate::generation::Generation;
use crate::system::{SYSTEM_LABEL, System, WITHHELD};
use crate::workload::is_for_containers;

pub const PRESENT: &str = "nvidia.com/gpu.present";
const DEPLOY: &str = "nvidia.com/gpu.deploy.";
const MIG_LAYOUT: &str = "nvidia.com/mig.config";
const MIG_MANAGER: &str = "mig-manager";
/// A deploy label that third-party programs select on, on nodes for virtual machines too.
const CLIENT: &str = "client";
const GPU_FEATURES: [&str; 3] = [
    "feature.node.kubernetes.io/pci-10de.present",
    "feature.node.kubernetes.io/pci-0300_10de.present",
    "feature.node.kubernetes.io/pci-0302_10de.present",
];
/// The deploy labels of every GPU node. The last two are only for the current generation.
const ON_EVERY_NODE: [&str; 8] = [
    "driver",
    "container-toolkit",
    "operator-validator",
    "device-plugin",
    "dcgm-exporter",
    "gpu-feature-discovery",
    "dcgm",
    CLIENT,
];
const MIG_PRODUCTS: [&str; 7] = ["a100", "a30", "a800", "h100", "h200", "h800", "b200"];

/// A label to set, or to remove.
type Edit = (String, Option<String>);

/// What is known of a node besides its labels.
#[derive(Clone, Copy, Default)]
pub struct NodeState {
    /// The node has [seemed to have no GPU](seems_to_have_lost_gpu) for the whole grace period.
    pub has_lost_gpu: bool,
    /// The node has a driver that workloads may be using.
    pub is_driver_in_use: bool,
    /// The node has a driver pod that is not of this policy's DaemonSets, and none of theirs yet.
    pub has_other_driver: bool,
    /// A pod on the node uses a GPU. Checked only if the node [is to lose its
    /// operands](loses_operands).
    pub has_gpu_work: bool,
}

pub fn deploy_label(program: &str) -> String {
    format!("{DEPLOY}{program}")
}

pub fn deploys(node: &BriefNode, program: &str) -> bool {
    node.label(&deploy_label(program)) == Some("true")
}

pub fn is_gpu_node(node: &BriefNode) -> bool {
    node.label(PRESENT) == Some("true") || reports_gpu(node)
}

pub fn has_features(node: &BriefNode) -> bool {
    node.label_keys().any(|key| key.starts_with(FEATURE_NAMESPACE))
}

/// A node with no feature labels at all has not said that it has no GPU.
pub fn seems_to_have_lost_gpu(node: &BriefNode) -> bool {
    is_gpu_node(node) && !reports_gpu(node) && has_features(node)
}

/// The operating system that the node now reports, if its driver is for another.
pub fn new_system(node: &BriefNode) -> Option<System> {
    let recorded = System::recorded_on(node)?;
    System::reported_by(node).filter(|reported| *reported != recorded)
}

/// Whether no driver's DaemonSet selects the node yet.
pub fn awaits_driver(node: &BriefNode) -> bool {
    node.label(SYSTEM_LABEL).is_none_or(|label| label.ends_with(WITHHELD))
}

/// Whether an administrator has labelled the node to run no operands.
pub fn has_opted_out(node: &BriefNode) -> bool {
    node.label(&deploy_label("operands")) == Some("false")
}

pub fn has_operands(node: &BriefNode) -> bool {
    operands().any(|program| deploys(node, program))
}

/// Whether warren would stop the node's operands without an explicit opt-out.
pub fn loses_operands(node: &BriefNode, spec: &ClusterPolicySpec, has_lost_gpu: bool) -> bool {
    (has_lost_gpu || !is_for_containers(node, spec)) && has_operands(node) && !has_opted_out(node)
}

/// The label changes that the node needs. A deploy label with any value but `true` is an
/// administrator's choice, and is never touched.
pub fn edits(node: &BriefNode, spec: &ClusterPolicySpec, node_state: NodeState) -> Vec<Edit> {
    let NodeState { has_lost_gpu, has_gpu_work, .. } = node_state;
    if !is_gpu_node(node) || (has_gpu_work && loses_operands(node, spec, has_lost_gpu)) {
        return Vec::new();
    }
    let has_gpu = !has_lost_gpu;
    let mut edits = vec![(PRESENT.to_owned(), Some(has_gpu.to_string()))];
    let is_in_use = has_gpu && !has_opted_out(node);
    if is_in_use && is_for_containers(node, spec) {
        edits.extend(defaults(node, spec));
    } else {
        let ours = operands().chain((!is_in_use).then_some(CLIENT)).filter(|it| deploys(node, it));
        edits.extend(ours.map(|program| (deploy_label(program), None)));
    }
    let (reported, recorded) = (System::reported_by(node), System::recorded_on(node));
    let system =
        if node_state.is_driver_in_use { recorded.or(reported) } else { reported.or(recorded) };
    let end = if node_state.has_other_driver { WITHHELD } else { "" };
    edits.push((SYSTEM_LABEL.into(), system.filter(|_| has_gpu).map(|it| it.label() + end)));
    edits.retain(|(key, value)| node.label(key) != value.as_deref());
    edits
}

pub fn apply(node: &mut BriefNode, edits: Vec<Edit>) {
    for (key, value) in edits {
        match value {
            Some(value) => node.set_label(&key, value),
            None => node.remove_label(&key),
        }
    }
}

fn operands() -> impl Iterator<Item = &'static str> {
    ON_EVERY_NODE.into_iter().filter(|it| *it != CLIENT).chain([MIG_MANAGER])
}

fn defaults(node: &BriefNode, spec: &ClusterPolicySpec) -> Vec<Edit> {
    let is_current = Generation::of(spec) == Generation::Current;
    let operands = &ON_EVERY_NODE[..if is_current { 8 } else { 6 }];
    let mut wanted = Vec::from_iter(operands.iter().map(|it| (deploy_label(it), "true")));
    if is_mig_capable(node) {
        wanted.push((deploy_label(MIG_MANAGER), "true"));
        let layouts = spec.mig_manager.config.as_ref();
        let layout = layouts.map(|it| &*it.default_layout).filter(|it| !it.is_empty());
        let layout = layout.filter(|_| spec.mig_manager.operand.is_enabled());
        wanted.extend(layout.map(|layout| (MIG_LAYOUT.into(), layout)));
    }
    wanted.retain(|(key, _)| node.label(key).is_none_or(str::is_empty));
    wanted.into_iter().map(|(key, value)| (key, Some(value.into()))).collect()
}

fn reports_gpu(node: &BriefNode) -> bool {
    GPU_FEATURES.iter().any(|key| node.label(key) == Some("true"))
}

fn is_mig_capable(node: &BriefNode) -> bool {
    let has_value = |key: &&str| node.label(key).is_some_and(|value| !value.is_empty());
    if node.label_keys().filter(has_value).any(|key| key.contains("vgpu.host-driver-version")) {
        return false;
    }
    if let Some(said) = node.label("nvidia.com/mig.capable") {
        return said == "true";
    }
    let mut words = node.label("nvidia.com/gpu.product").unwrap_or_default().split(['-', '_']);
    words.any(|word| MIG_PRODUCTS.iter().any(|product| word.eq_ignore_ascii_case(product)))
}

#[cfg(test)]
mod tests;
