//! Which client mounts which allocation, and where. All of it is pure.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use warren_api::dws::{
    ClientMount, ClientMountSpec, ComputeNode, DeviceReference, DeviceType, LvmDevice, Mount,
    MountDevice, MountState, MountTarget, MountType,
};
use warren_api::nnf::labels::{DIRECTIVE_INDEX, TARGET_DIRECTIVE_INDEX, TARGET_OWNER_UID};
use warren_api::nnf::{NnfAccess, NnfNodeBlockStorage, NnfNodeStorage, NnfStorage};
use warren_api::reference_to;
use warren_kit::{Key, Meta};

use crate::names::{finalizer, on_node};
use crate::operator::allocation::layout::Allocation;
use crate::operator::ownership::child_of;
use crate::operator::placement::{self, Inventory};

/// The allocations of each client, by the client's name.
pub type Assignment<'a> = BTreeMap<&'a str, Vec<&'a Allocation<'a>>>;

/// Each storage node gets all of its own allocations.
pub fn to_storage_nodes<'a>(allocations: &'a [Allocation<'a>]) -> Assignment<'a> {
    let mut assignment = Assignment::new();
    for allocation in allocations {
        assignment.entry(allocation.node).or_default().push(allocation);
    }
    assignment
}

/// Each compute gets one allocation on the storage node that it is attached to. The mounts that
/// exist are the record of earlier choices, so editing the list never moves anybody's data.
pub fn to_computes<'a>(
    allocations: &'a [Allocation<'a>],
    computes: &'a [ComputeNode],
    inventory: &Inventory,
    existing: &[Arc<ClientMount>],
) -> Result<Assignment<'a>, placement::Error> {
    if computes.is_empty() {
        return Err(placement::Error::NoComputes);
    }
    placement::check_distinct(computes)?;
    let identity = |allocation: &Allocation| (allocation.share.clone(), allocation.index_in_share);
    let by_identity: BTreeMap<_, _> = allocations.iter().map(|a| (identity(a), a)).collect();
    let earlier: BTreeMap<_, _> = existing
        .iter()
        .filter_map(|client| {
            let device = client.spec.mounts.first()?.device.device_reference.as_ref()?;
            let allocation =
                by_identity.get(&(Key::from(&device.object_reference), device.data))?;
            Some((client.spec.node.as_str(), *allocation))
        })
        .collect();
    let taken: HashSet<_> = earlier.values().map(|allocation| identity(allocation)).collect();
    let mut spare = to_storage_nodes(allocations);
    for on_node in spare.values_mut() {
        on_node.retain(|allocation| !taken.contains(&identity(allocation)));
        on_node.reverse();
    }

    let assign = |compute: &'a ComputeNode| {
        let name = compute.name.as_str();
        let fresh = || spare.get_mut(inventory.node_of(name)?)?.pop();
        let allocation = earlier.get(name).copied().or_else(fresh);
        Ok((name, vec![allocation.ok_or_else(|| placement::Error::NoAllocationFor(name.into()))?]))
    };
    computes.iter().map(assign).collect()
}

/// Attaches each piece of `block` to its storage node and to the clients assigned to it.
pub fn attach(block: &mut NnfNodeBlockStorage, clients: &[(&str, usize)]) {
    let shared = block.spec.shared_allocation;
    for (position, piece) in block.spec.allocations.iter_mut().enumerate() {
        piece.access.truncate(1);
        for &(client, index) in clients {
            if (shared || index == position) && !piece.access.iter().any(|host| host == client) {
                piece.access.push(client.into());
            }
        }
    }
}

pub fn is_attached(block: &NnfNodeBlockStorage) -> bool {
    let reported = block.status.as_ref().map_or(&[][..], |status| &status.allocations);
    block.spec.allocations.iter().enumerate().all(|(position, piece)| {
        piece.access.iter().all(|host| {
            let access = reported.get(position).and_then(|piece| piece.accesses.get(host));
            access.is_some_and(|access| !access.storage_group_id.is_empty())
        })
    })
}

pub fn mount(access: &NnfAccess, allocation: &Allocation, made: &NnfNodeStorage) -> Mount {
    let mut reference = reference_to(made);
    reference.uid = made.metadata.uid.clone();
    let reference = DeviceReference::default()
        .with_object_reference(reference)
        .with_data(allocation.index_in_share);
    let device = MountDevice::default().with_device_reference(reference);
    let lines = &made.spec.commandlines;
    let mount = if access.spec.client_reference.is_some() {
        Mount::default()
            .with_mount_path(&access.spec.mount_path)
            .with_device(device.with_device_type(DeviceType::Lvm).with_lvm(LvmDevice::default()))
            .with_commandline(&lines.mount_compute)
    } else {
        Mount::default()
            .with_mount_path(format!(
                "{}/{}",
                access.spec.mount_path_prefix,
                allocation.index_directory()
            ))
            .with_device(device.with_device_type(DeviceType::Reference))
            .with_commandline(&lines.mount_rabbit)
    };
    mount
        .with_mount_type(MountType::Xfs)
        .with_target_type(MountTarget::Directory)
        .with_user_id(access.spec.user_id)
        .with_group_id(access.spec.group_id)
}

pub fn client_mount(
    access: &NnfAccess,
    storage: &NnfStorage,
    client: &str,
    mounts: Vec<Mount>,
) -> ClientMount {
    let key = on_node(client, format!("{}-{}", access.namespace(), access.name()));
    let spec = ClientMountSpec::default()
        .with_node(client)
        .with_desired_state(MountState::Mounted)
        .with_mounts(mounts);
    let mut client = ClientMount::default()
        .with_metadata(child_of(access, &key, finalizer::CLIENT_MOUNT))
        .with_spec(spec);
    client.set_label(TARGET_OWNER_UID, storage.uid());
    client.set_label(TARGET_DIRECTIVE_INDEX, storage.label(DIRECTIVE_INDEX).unwrap_or("0"));
    client
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::subsequence;

    use super::*;
    use crate::operator::allocation::layout::tests::storage;
    use crate::operator::allocation::layout::{allocations, shares};
    use crate::operator::placement::tests::{computes, rack};

    fn mounts_for(assignment: &Assignment, storage: &NnfStorage) -> Vec<Arc<ClientMount>> {
        let access = NnfAccess::new("ns", "job-0-computes");
        let client = |(client, allocations): (&&str, &Vec<&Allocation>)| {
            let made = NnfNodeStorage::default().with_metadata(allocations[0].share.metadata());
            Arc::new(client_mount(
                &access,
                storage,
                client,
                vec![mount(&access, allocations[0], &made)],
            ))
        };
        assignment.iter().map(client).collect()
    }

    #[test]
    fn a_compute_with_nothing_to_mount_is_an_error_and_not_a_wait() {
        let (rack, storage) = (rack(), storage(1, true, &[("a", 1)]));
        let shares = shares(&storage).unwrap();
        let allocations = allocations(&shares);
        let refusal =
            |names| to_computes(&allocations, &computes(names), &Inventory::new(&rack), &[]).err();
        assert_eq!(refusal(&[]), Some(placement::Error::NoComputes));
        assert_eq!(refusal(&["b0"]), Some(placement::Error::NoAllocationFor("b0".into())));
        assert_eq!(refusal(&["a0", "a1"]), Some(placement::Error::NoAllocationFor("a1".into())));
    }

    #[test]
    fn unshared_pieces_are_attached_to_their_own_client_only() {
        let storage = storage(1, false, &[("a", 2)]);
        let mut block = shares(&storage).unwrap()[0].block_storage();
        let lists = |block: &NnfNodeBlockStorage| {
            block.spec.allocations.iter().map(|piece| piece.access.join(" ")).collect::<Vec<_>>()
        };
        attach(&mut block, &[("a", 0), ("a1", 1)]);
        assert_eq!(lists(&block), ["a", "a a1"]);
        attach(&mut block, &[]);
        assert_eq!(lists(&block), ["a", "a"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn editing_the_computes_neither_moves_nor_shares_an_allocation(
            first in subsequence(vec!["a0", "a1", "a2", "b0", "b1", "b2"], 1..=6).prop_shuffle(),
            second in subsequence(vec!["a0", "a1", "a2", "b0", "b1", "b2"], 1..=6).prop_shuffle(),
        ) {
            let (rack, storage) = (rack(), storage(1, true, &[("a", 2), ("b", 3), ("a", 1)]));
            let (inventory, shares) = (Inventory::new(&rack), shares(&storage)?);
            let (allocations, first, second) = (allocations(&shares), computes(&first), computes(&second));
            let before = to_computes(&allocations, &first, &inventory, &[])?;
            let after = to_computes(&allocations, &second, &inventory, &mounts_for(&before, &storage))?;

            let distinct: HashSet<_> = after.values().map(|given| given[0].index_directory()).collect();
            prop_assert_eq!(distinct.len(), second.len());
            for (compute, given) in &after {
                prop_assert!(compute.starts_with(given[0].node));
                prop_assert!(before.get(compute).is_none_or(|earlier| earlier == given));
            }
        }
    }
}
