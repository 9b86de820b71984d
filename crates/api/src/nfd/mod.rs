//! `nfd.k8s-sigs.io`: what nodes have, and the rules that make labels of it.

mod feature;
mod group;
mod rule;

pub use feature::*;
pub use group::*;
pub use rule::*;

/// The API group.
pub const GROUP: &str = "nfd.k8s-sigs.io";
/// The version that these types read and write.
pub const VERSION: &str = "v1alpha1";
/// The group and version, as in a manifest.
pub const API_VERSION: &str = "nfd.k8s-sigs.io/v1alpha1";

/// The label on a [`NodeFeature`] that says which node it describes.
pub const NODE_NAME_LABEL: &str = "nfd.node.kubernetes.io/node-name";
/// The namespace of every label, annotation and extended resource that names none.
pub const FEATURE_NAMESPACE: &str = "feature.node.kubernetes.io";
