//! `topology.node.k8s.io`: each node's resources by NUMA zone, for schedulers.

/// The API group.
pub const GROUP: &str = "topology.node.k8s.io";
/// The version that these types read and write.
pub const VERSION: &str = "v1alpha2";
/// The group and version, as in a manifest.
pub const API_VERSION: &str = "topology.node.k8s.io/v1alpha2";
