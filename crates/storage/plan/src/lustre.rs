//! What is particular to Lustre in planning a job: its targets, and its management server.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::ObjectReference;
use warren_api::dws::{
    AllocationLabel, AllocationStrategy, Cause, Colocation, ErrorType,
    PersistentStorageInstance as Instance, Reason, RequiredAllocationSet, ResourceStatus, Severity,
    Storage,
};
use warren_api::nnf::labels::STANDALONE_MGT;
use warren_api::nnf::{AllocationSet, BackFs, LustreProfile, LustreTarget, NnfStorage};
use warren_api::reference_to;

use crate::layout::{Engine, Layout};
use crate::names::find_storage;
use crate::observed::Observed;
use crate::outcome::{Fault, Step};
use crate::persistent;
use crate::placement::condition_of;

/// The key under which management targets keep apart. A node can run only one.
const MGT_KEY: &str = "lustre-mgt";

#[derive(Debug, thiserror::Error)]
enum PoolError {
    #[error("the pool {0} has no management server; make one with create_persistent")]
    Empty(String),
    #[error("none of the management servers in the pool {0} is ready")]
    NoHealthyMember(String),
}

impl Fault for PoolError {
    fn class(&self) -> (ErrorType, Severity) {
        match self {
            Self::Empty(_) => (ErrorType::User, Severity::Fatal),
            Self::NoHealthyMember(_) => (ErrorType::Internal, Severity::Major),
        }
    }

    fn reason(&self) -> Reason {
        match self {
            Self::Empty(_) => Cause::InvalidProfile.into(),
            Self::NoHealthyMember(_) => Cause::StorageUnavailable.into(),
        }
    }
}

pub fn is_mgt(role: LustreTarget) -> bool {
    matches!(role, LustreTarget::Mgt | LustreTarget::MgtMdt)
}

/// Makes `set` ask for targets of this `role`, where `profile` wants them.
pub fn constrain(set: &mut RequiredAllocationSet, profile: &LustreProfile, role: LustreTarget) {
    use AllocationStrategy::{AcrossServers, SingleServer};
    let mdt_key = profile.exclusive_mdt.then_some("");
    let key;
    (set.label, set.allocation_strategy, key) = match role {
        LustreTarget::Mgt => (AllocationLabel::Mgt, SingleServer, Some(MGT_KEY)),
        LustreTarget::MgtMdt => (AllocationLabel::MgtMdt, AcrossServers, mdt_key.or(Some(MGT_KEY))),
        LustreTarget::Mdt => (AllocationLabel::Mdt, AcrossServers, mdt_key),
        _ => (AllocationLabel::Ost, AcrossServers, None),
    };
    let options = profile.options(role);
    (set.constraints.count, set.constraints.scale) = (options.count, options.scale);
    set.constraints.colocation.extend(key.map(|key| Colocation::default().with_key(key)));
}

/// The storage nodes that run a management server, or are about to.
pub fn nodes_with_mgt<'a>(storages: impl Iterator<Item = &'a NnfStorage>) -> HashSet<String> {
    let storages = storages.filter(|it| Layout::of_storage(it) == Layout::JobWide(Engine::Lustre));
    let sets = storages.flat_map(|storage| &storage.spec.allocation_sets);
    let with_mgt = sets.filter(|set| set.target_type.is_some_and(is_mgt));
    with_mgt.filter_map(|set| Some(set.nodes.first()?.name.clone())).collect()
}

/// Gives each of `sets` its role and its management server. `seed` chooses among equal servers.
pub fn assign_roles(
    observed: &dyn Observed,
    profile: &LustreProfile,
    seed: usize,
    sets: &mut [AllocationSet],
) -> Step {
    let (address, pooled) = match profile.external_mgs.as_str() {
        external if external.is_empty() || profile.combined_mgt_mdt => (String::new(), None),
        external => management_server(observed, external, seed)?,
    };
    for set in sets {
        set.target_type = set.name.parse().ok();
        set.back_fs = set.target_type.map(|_| BackFs::Zfs);
        (set.mgs_address, set.persistent_mgs_reference) = (address.clone(), pooled.clone());
        // Only the very first target is combined, so it needs an object of its own.
        let is_combined = set.target_type == Some(LustreTarget::MgtMdt);
        if let Some(first) = set.nodes.first().filter(|node| is_combined && node.count > 1).cloned()
        {
            let others = first.count - 1;
            set.nodes.splice(..1, [first.clone().with_count(1_usize), first.with_count(others)]);
        }
    }
    Ok(())
}

/// The address that a profile's `externalMgs` stands for, and the persistent storage behind it.
fn management_server(
    observed: &dyn Observed,
    external: &str,
    seed: usize,
) -> Result<(String, Option<ObjectReference>), PoolError> {
    let Some(pool) = external.trim().strip_prefix("pool:") else {
        return Ok((normalise_addresses(external), None));
    };
    let members = observed.labelled::<Instance>(STANDALONE_MGT, pool);
    if members.is_empty() {
        return Err(PoolError::Empty(pool.into()));
    }
    let active = members.iter().filter(|member| persistent::is_active(member));
    let healthy = Vec::from_iter(active.filter_map(|member| {
        let storage = persistent::storage_of(observed, member)?;
        let status = storage.status.as_ref().filter(|s| s.ready && !s.mgs_address.is_empty())?;
        let node = find_storage(status.lustre_components.mgts.first()?, |key| {
            observed.get::<Storage>(key)
        })?;
        let is_ready = condition_of(&node) == Some(ResourceStatus::Ready);
        is_ready.then(|| (status.mgs_address.clone(), Some(reference_to(&**member))))
    }));
    let chosen = seed.checked_rem(healthy.len()).map(|position| healthy[position].clone());
    chosen.ok_or_else(|| PoolError::NoHealthyMember(pool.into()))
}

/// Drops each network number of 0, as the kernel does when it shows an address.
pub fn normalise_addresses(addresses: &str) -> String {
    let each = addresses.trim().split_inclusive([',', ':']).map(|item| {
        let address = item.trim_end_matches([',', ':']);
        let is_zero = address.contains('@')
            && address
                .strip_suffix('0')
                .is_some_and(|rest| rest.ends_with(|last: char| last.is_ascii_alphabetic()));
        format!("{}{}", &address[..address.len() - usize::from(is_zero)], &item[address.len()..])
    });
    each.collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_network_number_of_zero_is_dropped() {
        let cases = [
            ("10.0.0.5@tcp0", "10.0.0.5@tcp"),
            ("7@o2ib10", "7@o2ib10"),
            (" 1@o2ib0,10.0.0.10@tcp1:3@kfi0\n", "1@o2ib,10.0.0.10@tcp1:3@kfi"),
            ("host0", "host0"),
        ];
        for (given, expected) in cases {
            assert_eq!(super::normalise_addresses(given), expected);
        }
    }
}
