//! The four objects that make up system storage. All of it is pure.

use warren_api::dws::{
    ComputeNode, Computes, MountState, PlacedAllocationSet, PlacedNode, Servers,
};
use warren_api::nnf::labels::{
    DIRECTIVE_INDEX, PINNED_STORAGE_PROFILE_NAME, PINNED_STORAGE_PROFILE_NAMESPACE,
};
use warren_api::nnf::{
    AccessEnd, AccessTarget, AllocationSet, FileSystemType, NnfAccess, NnfAccessSpec, NnfStorage,
    NnfSystemStorage, SystemStorageType,
};
use warren_kit::{Key, Meta, Object};
use warren_plan::mount_paths;
use warren_plan::names::finalizer;
use warren_plan::ownership::{child_of, owned_by};

use super::plan::Shares;

const SET: &str = "system-storage";
/// On the NnfStorage, what its spec cannot say: the value of `shared` that it was made for, and
/// the entries of the nodes that have been dropped.
const SHARED: &str = "warren.internal/shared";
const DROPPED: &str = "warren.internal/dropped-nodes";

pub fn profile_of(system: &NnfSystemStorage) -> Key {
    let named = Key::from(&system.spec.storage_profile);
    if named.namespace.is_empty() { Key::new(system.namespace(), named.name) } else { named }
}

pub fn servers(system: &NnfSystemStorage, shares: &Shares) -> Servers {
    let nodes = shares.listed.iter().map(|entry| {
        PlacedNode::default().with_name(&entry.name).with_allocation_count(entry.count)
    });
    let set = PlacedAllocationSet::default()
        .with_label(SET)
        .with_allocation_size(system.spec.capacity)
        .with_storage(nodes.collect::<Vec<_>>());
    let mut servers: Servers = part_of(system, finalizer::SERVERS);
    servers.spec.allocation_sets = vec![set];
    servers
}

pub fn computes(system: &NnfSystemStorage, names: &[&str]) -> Computes {
    let nodes = names.iter().map(|&name| ComputeNode::default().with_name(name));
    let mut computes = Computes::default()
        .with_metadata(owned_by(system, &system.key()))
        .with_data(nodes.collect::<Vec<_>>());
    computes.set_label(DIRECTIVE_INDEX, "0");
    computes
}

pub fn file_system(system: &NnfSystemStorage) -> FileSystemType {
    match system.spec.storage_type {
        SystemStorageType::Xfs => FileSystemType::Xfs,
        SystemStorageType::Gfs2 => FileSystemType::Gfs2,
        _ => FileSystemType::Raw,
    }
}

pub fn storage(system: &NnfSystemStorage, shares: Shares) -> NnfStorage {
    let mut storage: NnfStorage = part_of(system, finalizer::STORAGE);
    storage.set_annotation(SHARED, system.spec.shared.to_string());
    storage.set_annotation(DROPPED, serde_json::json!(shares.dropped).to_string());
    storage.spec.file_system_type = file_system(system);
    let set = AllocationSet::default()
        .with_name(SET)
        .with_capacity(system.spec.capacity)
        .with_shared_allocation(true)
        .with_nodes(shares.listed);
    storage.spec.allocation_sets = vec![set];
    storage
}

/// Brings the nodes of `storage` in line with `wanted`, and their record with them.
pub fn follow_nodes(storage: &mut NnfStorage, wanted: NnfStorage) {
    storage.set_annotation(DROPPED, wanted.annotation(DROPPED).unwrap_or_default());
    storage.spec.allocation_sets = wanted.spec.allocation_sets;
}

pub fn shares_of(storage: &NnfStorage) -> serde_json::Result<Shares> {
    Ok(Shares {
        listed: storage.spec.allocation_sets.iter().flat_map(|set| set.nodes.clone()).collect(),
        dropped: serde_json::from_str(storage.annotation(DROPPED).unwrap_or("[]"))?,
    })
}

/// A field that was edited after `made` was built from it, and the value that it had.
pub fn edited_field(
    system: &NnfSystemStorage,
    made: &NnfStorage,
) -> Option<(&'static str, String)> {
    let settled = |storage: &NnfStorage| {
        let label = |key| storage.label(key).unwrap_or_default();
        let profile =
            Key::new(label(PINNED_STORAGE_PROFILE_NAMESPACE), label(PINNED_STORAGE_PROFILE_NAME));
        let capacity = storage.spec.allocation_sets.first().map_or(0, |set| set.capacity);
        [
            ("type", storage.spec.file_system_type.to_string()),
            ("capacity", capacity.to_string()),
            ("shared", storage.annotation(SHARED).unwrap_or_default().into()),
            ("storageProfile", profile.to_string()),
        ]
    };
    let wanted = settled(&storage(system, Shares::default()));
    settled(made).into_iter().find(|field| !wanted.contains(field))
}

pub fn access(system: &NnfSystemStorage, mount_prefix: &str) -> NnfAccess {
    let (spec, key) = (&system.spec, system.key());
    let path = match spec.client_mount_path.as_str() {
        "" => mount_paths::of_directive(mount_prefix, system.uid(), 0),
        given => given.into(),
    };
    part_of::<NnfAccess>(system, finalizer::ACCESS).with_spec(
        NnfAccessSpec::default()
            .with_desired_state(MountState::Mounted)
            .with_teardown_state(AccessEnd::Teardown)
            .with_target(if spec.shared { AccessTarget::Shared } else { AccessTarget::Single })
            .with_storage_reference(key.reference::<NnfStorage>())
            .with_client_reference(key.reference::<Computes>())
            .with_make_client_mounts(spec.make_client_mounts)
            .with_ignore_offline_computes(spec.ignore_offline_computes)
            .with_mount_path(path),
    )
}

fn part_of<K: Object + Default>(system: &NnfSystemStorage, finalizer: &str) -> K {
    let (mut part, profile) = (K::default(), profile_of(system));
    *part.metadata_mut() = child_of(system, &system.key(), finalizer);
    part.set_label(DIRECTIVE_INDEX, "0");
    part.set_label(PINNED_STORAGE_PROFILE_NAME, profile.name);
    part.set_label(PINNED_STORAGE_PROFILE_NAMESPACE, profile.namespace);
    part
}
