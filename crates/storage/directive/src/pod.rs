//! What sets the job of a Kubernetes pod apart from a scheduler's: its paths may lie in its claims,
//! and it may use only what its namespace has been granted.

use k8s_openapi::api::core::v1::PodSecurityContext;
use serde::{Deserialize, Serialize};

use crate::path::{JOB_PREFIX, PERSISTENT_PREFIX};
use crate::{dataset, paths};

pub const POD_NAME: &str = "POD_NAME";
pub const POD_NAMESPACE: &str = "POD_NAMESPACE";
pub const COMPLETION_INDEX: &str = "JOB_COMPLETION_INDEX";

/// Where a pod's containers have the storage of its directives.
pub const MOUNTS: &str = "/mnt/dw";
/// What a path in a claim begins with on a node. A copy that mounted the claim at the container's own
/// path would let the pod's author lay it over the node's programs.
pub const CLAIMS_ON_NODE: &str = "/pod";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodTerms {
    /// The `mountRoot` of each global file system that the job may use.
    pub file_systems: Vec<String>,
    /// The groups that its copies have, besides the Workflow's.
    pub groups: Vec<u32>,
    /// The claims that its paths lie in.
    pub claims: Vec<ClaimMount>,
    /// The settings by which the kubelet gives the claims' files their group and their label.
    pub ownership: PodSecurityContext,
    /// The folder that keeps this pod's results apart from those of its siblings.
    pub folder: Option<String>,
    /// The Secret of the namespace that has its credentials for object stores.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClaimMount {
    pub claim: String,
    /// In the pod's containers, with no slash at its end.
    pub mount_path: String,
    pub sub_path: Option<String>,
    pub is_read_only: bool,
}

impl PodTerms {
    /// The node's name for what the pod calls `path`.
    pub fn on_node(&self, path: &str) -> String {
        let within = format!("{CLAIMS_ON_NODE}{path}");
        if path.starts_with('/') && self.claim_holding(&within).is_some() {
            within
        } else {
            path.into()
        }
    }

    /// The innermost claim that holds the node's `path`, with its place in the list.
    pub fn claim_holding(&self, path: &str) -> Option<(usize, &ClaimMount)> {
        let holding = self.claims.iter().enumerate();
        let holding = holding.filter(|(_, it)| paths::beneath(&it.root(), path).is_some());
        holding.max_by_key(|(_, it)| it.mount_path.len())
    }

    pub fn may_use(&self, mount_root: &str) -> bool {
        let is_it = |own: &String| own.trim_end_matches('/') == mount_root.trim_end_matches('/');
        self.file_systems.iter().any(is_it)
    }
}

impl ClaimMount {
    /// The claim's top, as a node names it.
    pub fn root(&self) -> String {
        format!("{CLAIMS_ON_NODE}{}", self.mount_path)
    }
}

/// The container's name for the node's `path`, which lies in a claim.
pub fn in_container(path: &str) -> &str {
    path.strip_prefix(CLAIMS_ON_NODE).unwrap_or(path)
}

/// The name beneath [`MOUNTS`] of the storage that has this variable, if it is a storage's. No
/// storage has a dot in its own name.
pub fn mount_name(variable: &str) -> Option<String> {
    let scratch = variable.strip_prefix(JOB_PREFIX).map(String::from);
    let name = scratch
        .or_else(|| Some(format!("persistent.{}", variable.strip_prefix(PERSISTENT_PREFIX)?)))
        .or_else(|| Some(format!("dataset.{}", variable.strip_prefix(dataset::PREFIX)?)));
    // A site may have loosened the rules for names.
    name.map(|name| name.replace(['_', '/'], "-")).filter(|name| !name.starts_with('.'))
}

/// The value of that variable in a pod's containers.
pub fn mount_path(variable: &str) -> Option<String> {
    Some(dataset::value_of(variable, format!("{MOUNTS}/{}", mount_name(variable)?)))
}
