//! The volumes and claims that a LustreFileSystem describes. All of it is pure.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{
    HostPathVolumeSource, ObjectReference, PersistentVolume, PersistentVolumeClaim,
    PersistentVolumeClaimSpec, PersistentVolumeSpec, VolumeResourceRequirements,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use warren_api::lustre::LustreFileSystem;
use warren_kit::Meta;
use warren_plan::global::{claim_key, volume_key};

/// On a volume or a claim that warren made, the UID of its LustreFileSystem.
pub const FILE_SYSTEM: &str = "warren.internal/file-system";
/// The Lustre file system operator puts this on an object before it makes anything for it.
const OWN_OPERATOR: &str = "lus.cray.hpe.com/lustre_fs";

pub fn is_ours(file_system: &LustreFileSystem) -> bool {
    !file_system.has_finalizer(OWN_OPERATOR) && !file_system.is_deleting()
}

/// Each namespace with each of its modes.
pub fn accesses(file_system: &LustreFileSystem) -> BTreeSet<(&str, &str)> {
    let namespaces = file_system.spec.namespaces.iter();
    namespaces.flat_map(|(name, it)| it.modes.iter().map(move |mode| (&**name, &**mode))).collect()
}

/// Each names the other, so that neither can be bound to anything else.
pub fn pair(
    file_system: &LustreFileSystem,
    namespace: &str,
    mode: &str,
) -> (PersistentVolume, PersistentVolumeClaim) {
    let [volume, claim] = [volume_key, claim_key].map(|key| key(file_system, namespace, mode));
    // Kubernetes demands a size, and nothing enforces it.
    let size = || Some([("storage".to_owned(), Quantity("1".into()))].into());
    let (modes, class) =
        (Some(vec![mode.into()]), Some(file_system.spec.storage_class_name.clone()));
    let (path, type_) = (file_system.spec.mount_root.clone(), Some("Directory".into()));
    let spec = Some(PersistentVolumeSpec {
        host_path: Some(HostPathVolumeSource { path, type_ }),
        capacity: size(),
        access_modes: modes.clone(),
        storage_class_name: class.clone(),
        persistent_volume_reclaim_policy: Some("Retain".into()),
        claim_ref: Some(claim.reference::<PersistentVolumeClaim>()),
        ..PersistentVolumeSpec::default()
    });
    let mut volume = PersistentVolume { metadata: volume.metadata(), spec, status: None };
    let spec = Some(PersistentVolumeClaimSpec {
        resources: Some(VolumeResourceRequirements { requests: size(), limits: None }),
        access_modes: modes,
        storage_class_name: class,
        volume_name: Some(volume.name().into()),
        ..PersistentVolumeClaimSpec::default()
    });
    let mut claim = PersistentVolumeClaim { metadata: claim.metadata(), spec, status: None };
    volume.set_label(FILE_SYSTEM, file_system.uid());
    claim.set_label(FILE_SYSTEM, file_system.uid());
    (volume, claim)
}

/// A retained volume remembers a deleted claim by its UID, and would never bind to its successor.
pub fn free_for(volume: &mut PersistentVolume, claim: &PersistentVolumeClaim) {
    let reference = &mut volume.spec.get_or_insert_default().claim_ref;
    if matches!(reference, Some(ObjectReference { uid: Some(uid), .. }) if uid != claim.uid()) {
        *reference = Some(claim.key().reference::<PersistentVolumeClaim>());
    }
}
