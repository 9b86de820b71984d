//! A Lustre file system's management server: finding it, getting a name from it, and leaving it.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use warren_api::dws::{ErrorType, ResourceStatus, Severity};
use warren_api::nnf::labels::STANDALONE_MGT;
use warren_api::nnf::{
    LustreTarget, NODE_NAME, NnfLustreMGT, NnfStorage, NnfStorageStatus, PROFILE_NAMESPACE,
};
use warren_api::reference_to;
use warren_kit::{Key, Meta, Pass};
use warren_plan::names::{finalizer, on_node, storage_key};
use warren_plan::outcome::{Fault, Step, await_nodes};
use warren_storage_common::fs_names::{FIRST_NAME, Registrar};

use super::Site;
use super::layout::is_mgt;
use crate::on_node::OnNode;
use crate::ownership::{child_of, ensure};
use crate::placement::condition_of;
use crate::{Operator, persistent};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{0} has no address on Lustre's network: `lctl list_nids` gives none there")]
    NoAddress(String),
    #[error("a Lustre file system needs a management target, or the mgsAddress of an existing one")]
    NoServer,
    #[error(
        "no NnfLustreMGT has the address {0}; an administrator has to create one in {PROFILE_NAMESPACE}"
    )]
    NoMgt(String),
    #[error("more than one NnfLustreMGT has the address {address}: {}", .names.join(", "))]
    SeveralMgts { address: String, names: Vec<String> },
    #[error("the pool {0} has no management server; make one with create_persistent")]
    EmptyPool(String),
    #[error("none of the management servers in the pool {0} is ready")]
    NoHealthyMember(String),
}

impl Fault for Error {
    fn class(&self) -> (ErrorType, Severity) {
        match self {
            Self::NoMgt(_) | Self::NoHealthyMember(_) | Self::NoAddress(_) => {
                (ErrorType::Internal, Severity::Major)
            }
            Self::SeveralMgts { .. } => (ErrorType::Wlm, Severity::Fatal),
            Self::EmptyPool(_) => (ErrorType::User, Severity::Fatal),
            Self::NoServer => (ErrorType::Internal, Severity::Fatal),
        }
    }
}

/// Hands out the names of a server outside the cluster, on which nothing is ever erased.
pub async fn name_for_outsider(
    registrar: &Registrar,
    pass: &Pass,
    mgt: Arc<NnfLustreMGT>,
) -> warren_kit::Result<()> {
    if mgt.namespace() != PROFILE_NAMESPACE {
        return Ok(());
    }
    registrar.reconcile(pass, mgt, |_| std::future::ready(Ok(()))).await
}

/// The address that a profile's `externalMgs` stands for, and the persistent storage behind it.
pub fn resolve(
    operator: &Operator,
    pass: &Pass,
    external: &str,
) -> Step<(String, Option<ObjectReference>)> {
    let Some(pool) = external.trim().strip_prefix("pool:") else {
        return Ok((normalise(external), None));
    };
    let members = operator.instances.labelled(pass, STANDALONE_MGT, pool);
    if members.is_empty() {
        return Err(Error::EmptyPool(pool.into()).into());
    }
    let healthy =
        members.iter().filter(|member| persistent::is_active(member)).filter_map(|member| {
            let storage = persistent::storage_of(operator, pass, member)?;
            let status =
                storage.status.as_ref().filter(|s| s.ready && !s.mgs_address.is_empty())?;
            let node = operator
                .storages
                .get(pass, &storage_key(status.lustre_components.mgts.first()?))?;
            let is_ready = condition_of(&node) == Some(ResourceStatus::Ready);
            is_ready.then(|| (status.mgs_address.clone(), Some(reference_to(&**member))))
        });
    Ok(fastrand::choice(healthy.collect::<Vec<_>>())
        .ok_or_else(|| Error::NoHealthyMember(pool.into()))?)
}

/// Drops each network number of 0, as the kernel does when it shows an address.
fn normalise(addresses: &str) -> String {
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

/// Succeeds once `status` has the server's address and, if there is to be a file system, its name.
pub(super) async fn join(site: &Site<'_>, status: &mut NnfStorageStatus) -> Step {
    let Site { operator, pass, storage, shares, .. } = *site;
    let claim = reference_to(storage);
    let is_standalone = shares.iter().all(|share| share.role() == Some(LustreTarget::Mgt));
    let sets = &storage.spec.allocation_sets;
    let mgt = if let Some(external) = sets.iter().find(|set| !set.mgs_address.is_empty()) {
        if let Some(key) = pooled(storage) {
            let instance = persistent::find(operator, pass, &key)?;
            persistent::add_consumer(operator, &instance, claim.clone()).await?;
        }
        status.mgs_address = normalise(&external.mgs_address);
        only(serving(operator, pass, &status.mgs_address), &status.mgs_address)?
    } else {
        let share = shares.iter().find(|share| share.role().is_some_and(is_mgt));
        let node = share.ok_or(Error::NoServer)?.node;
        let report = operator.nnf_nodes.get(pass, &on_node(node, NODE_NAME));
        let address = report.and_then(|report| Some(normalise(&report.status.as_ref()?.lnet_nid)));
        status.mgs_address =
            address.filter(|a| !a.is_empty()).ok_or_else(|| Error::NoAddress(node.into()))?;

        let metadata = child_of(storage, &on_node(node, storage.name()), finalizer::LUSTRE_MGT);
        let mut wanted = NnfLustreMGT::default().with_metadata(metadata).for_node(node);
        wanted.spec.addresses = vec![status.mgs_address.clone()];
        wanted.spec.fs_name_start = FIRST_NAME.into();
        wanted.spec.claim_list.extend((!is_standalone).then(|| claim.clone()));
        let own = ensure(&operator.mgts, pass, wanted).await?;
        // Of two jobs that were placed on one node at the same moment, the first goes ahead.
        let age = |mgt: &NnfLustreMGT| (mgt.metadata.creation_timestamp.clone(), mgt.key());
        let mut rivals = serving(operator, pass, &status.mgs_address);
        rivals.retain(|other| age(other) <= age(&own));
        only(rivals, &status.mgs_address)?
    };
    status.lustre_mgt_reference = Some(reference_to(&*mgt));
    if is_standalone {
        return Ok(());
    }

    let add = |mgt: &mut NnfLustreMGT| {
        if !mgt.spec.claim_list.contains(&claim) {
            mgt.spec.claim_list.push(claim.clone());
        }
    };
    let mgt = operator.mgts.update(&mgt, add).await?;
    let name = name_for(&mgt, &claim);
    await_nodes(pass, "name the file system", [mgt.report(name.is_some())])?;
    status.file_system_name = name.unwrap_or_default();
    Ok(())
}

/// Goes by the claims and not by the storage's status, which may not have been written yet.
pub(super) async fn leave(operator: &Operator, pass: &Pass, storage: &NnfStorage) -> Step {
    let claim = reference_to(storage);
    for mgt in operator.mgts.all(pass) {
        let withdraw = |mgt: &mut NnfLustreMGT| mgt.spec.claim_list.retain(|other| *other != claim);
        let mgt = operator.mgts.update(&mgt, withdraw).await?;
        let is_forgotten = name_for(&mgt, &claim).is_none();
        await_nodes(pass, "forget the file system", [mgt.report(is_forgotten)])?;
    }
    match pooled(storage) {
        Some(key) => persistent::remove_consumer(operator, pass, &key, &claim).await,
        None => Ok(()),
    }
}

fn pooled(storage: &NnfStorage) -> Option<Key> {
    let references =
        storage.spec.allocation_sets.iter().flat_map(|set| &set.persistent_mgs_reference);
    references.map(Key::from).find(|key| !key.name.is_empty())
}

fn serving(operator: &Operator, pass: &Pass, address: &str) -> Vec<Arc<NnfLustreMGT>> {
    let mut mgts = operator.mgts.all(pass);
    mgts.retain(|mgt| mgt.spec.addresses.iter().any(|own| normalise(own) == address));
    mgts
}

fn only(mut mgts: Vec<Arc<NnfLustreMGT>>, address: &str) -> Result<Arc<NnfLustreMGT>, Error> {
    if mgts.len() > 1 {
        let names = mgts.iter().map(|mgt| mgt.key().to_string()).collect();
        return Err(Error::SeveralMgts { address: address.into(), names });
    }
    mgts.pop().ok_or_else(|| Error::NoMgt(address.into()))
}

fn name_for(mgt: &NnfLustreMGT, claim: &ObjectReference) -> Option<String> {
    let mut granted = mgt.status.iter().flat_map(|status| &status.claim_list);
    granted.find(|granted| granted.reference.as_ref() == Some(claim)).map(|g| g.fsname.clone())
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
            assert_eq!(super::normalise(given), expected);
        }
    }
}
