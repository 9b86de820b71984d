//! The PersistentVolumes of warren's driver, and what it tells the scheduler of its pools.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    CSIPersistentVolumeSource, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm,
    ObjectReference, PersistentVolume, PersistentVolumeClaim, PersistentVolumeSpec, Pod,
    VolumeNodeAffinity,
};
use k8s_openapi::api::storage::v1::{CSIStorageCapacity, StorageClass};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use warren_api::nnf::PROFILE_NAMESPACE;
use warren_api::node_namespace;
use warren_meta::{Key, Meta, quantity};
use warren_plan::names::short_digest;

use crate::delivery;
use crate::names::{DRIVER, NODE_LABEL, STORAGE_CLASS, VOLUME, WORKFLOW_LABEL};

const STORAGE: &str = "storage";

/// Whether `claim` is one that admission has added to a pod with directives.
pub fn is_for_directives(claim: &PersistentVolumeClaim) -> bool {
    claim.label(WORKFLOW_LABEL).is_some()
}

/// The size of the claim that admission has added to `pod`.
pub fn claimed_by(pod: &Pod) -> Option<u64> {
    let volume = pod.spec.as_ref()?.volumes.iter().flatten().find(|it| it.name == VOLUME)?;
    let template = volume.ephemeral.as_ref()?.volume_claim_template.as_ref()?;
    bytes_in(template.spec.resources.as_ref()?.requests.as_ref())
}

/// Whether `claim` is that one. The pod's author could make another of its name, which a quota would allow.
pub fn is_claim_of(pod: &Pod, claim: &PersistentVolumeClaim) -> bool {
    let class = claim.spec.as_ref().and_then(|it| it.storage_class_name.as_deref());
    claim.is_owned_by(pod.uid())
        && is_for_directives(claim)
        && class == Some(STORAGE_CLASS)
        && requested_by(claim) >= claimed_by(pod)
}

/// The volume that `claim` has or will have.
pub fn key_for(claim: &PersistentVolumeClaim) -> Key {
    let prefix = if is_for_directives(claim) { delivery::PREFIX } else { "pvc-" };
    Key::global(format!("{prefix}{}", claim.uid()))
}

/// The volume on `node` for `claim`, to which Kubernetes then binds it.
pub fn for_claim(claim: &PersistentVolumeClaim, node: &str, bytes: u64) -> PersistentVolume {
    let (key, wanted) = (key_for(claim), claim.spec.clone().unwrap_or_default());
    let term =
        NodeSelectorTerm { match_expressions: Some(vec![on_nodes([node])]), match_fields: None };
    let spec = PersistentVolumeSpec {
        capacity: Some(sized(bytes)),
        access_modes: wanted.access_modes,
        volume_mode: wanted.volume_mode,
        storage_class_name: wanted.storage_class_name,
        persistent_volume_reclaim_policy: Some("Delete".into()),
        claim_ref: Some(ObjectReference {
            uid: Some(claim.uid().into()),
            ..claim.key().reference::<PersistentVolumeClaim>()
        }),
        csi: Some(CSIPersistentVolumeSource {
            driver: DRIVER.into(),
            volume_handle: key.name.clone(),
            ..Default::default()
        }),
        node_affinity: Some(VolumeNodeAffinity {
            required: Some(NodeSelector { node_selector_terms: vec![term] }),
        }),
        ..Default::default()
    };
    let mut volume = PersistentVolume { metadata: key.metadata(), spec: Some(spec), status: None };
    volume.set_label(NODE_LABEL, node_namespace(node));
    // With this, Kubernetes leaves the volume's deletion to the driver.
    volume.set_annotation("pv.kubernetes.io/provisioned-by", DRIVER);
    volume
}

pub fn on_nodes<'a>(nodes: impl IntoIterator<Item = &'a str>) -> NodeSelectorRequirement {
    let values = Some(nodes.into_iter().map(node_namespace).collect());
    NodeSelectorRequirement { key: NODE_LABEL.into(), operator: "In".into(), values }
}

pub fn sized(bytes: u64) -> BTreeMap<String, Quantity> {
    [(STORAGE.into(), spelled(bytes))].into()
}

/// With the largest binary unit that divides it, which is how the API server spells it too.
fn spelled(bytes: u64) -> Quantity {
    let steps = (bytes.trailing_zeros() / 10).min(5) * u32::from(bytes > 0);
    let unit = ["", "Ki", "Mi", "Gi", "Ti", "Pi"][steps as usize];
    Quantity(format!("{}{unit}", bytes >> (10 * steps)))
}

/// The `storage` among `resources`, in whole bytes.
pub fn bytes_in(resources: Option<&BTreeMap<String, Quantity>>) -> Option<u64> {
    bytes_of(resources?.get(STORAGE)?)
}

pub fn bytes_of(size: &Quantity) -> Option<u64> {
    quantity::nanos(&size.0)?.div_ceil(1_000_000_000).try_into().ok()
}

pub fn requested_by(claim: &PersistentVolumeClaim) -> Option<u64> {
    bytes_in(claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref())
}

/// What tells the scheduler that `node` has room for a claim of `class` with up to `bytes`.
pub fn capacity(class: &StorageClass, node: &str, bytes: u64) -> CSIStorageCapacity {
    let (home, digest) = (node_namespace(node), short_digest(class.name()));
    let topology = LabelSelector {
        match_labels: Some([(NODE_LABEL.into(), home.clone())].into()),
        match_expressions: None,
    };
    let mut capacity = CSIStorageCapacity {
        metadata: Key::new(PROFILE_NAMESPACE, format!("{home}-{digest}")).metadata(),
        storage_class_name: class.name().into(),
        node_topology: Some(topology),
        capacity: Some(spelled(bytes)),
        maximum_volume_size: None,
    };
    capacity.set_label(NODE_LABEL, home);
    capacity.set_owner(class.as_owner());
    capacity
}
