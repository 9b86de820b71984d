//! What a node's GPUs are for. Pure.
//!
//! The driver's pod begins by taking every GPU from VFIO, and so from any virtual machine that has
//! one. A node therefore gets the programs only if it is known to be for containers.

use warren_api::nvidia::ClusterPolicySpec;
use warren_kit::text::given;
use warren_kit::{BriefNode, Meta};

pub const WORKLOAD_LABEL: &str = "nvidia.com/gpu.workload.config";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Workload<'a> {
    Containers,
    VirtualMachines,
    /// An unknown value, which may be a misspelling of either of the others.
    Unknown(&'a str),
}

impl<'a> Workload<'a> {
    /// The label counts even without `sandboxWorkloads.enabled`: other software may run the machines.
    pub fn of(node: &'a BriefNode, spec: &'a ClusterPolicySpec) -> Self {
        let sandbox = &spec.sandbox_workloads.0;
        let is_enabled = sandbox.get("enabled").is_some_and(|it| *it == true || *it == "true");
        let default = || given(sandbox.get("defaultWorkload")?.as_str()?).filter(|_| is_enabled);
        match node.label(WORKLOAD_LABEL).and_then(given).or_else(default) {
            None | Some("container") => Self::Containers,
            Some("vm-passthrough" | "vm-vgpu") => Self::VirtualMachines,
            Some(word) => Self::Unknown(word),
        }
    }
}

pub fn is_for_containers(node: &BriefNode, spec: &ClusterPolicySpec) -> bool {
    Workload::of(node, spec) == Workload::Containers
}
