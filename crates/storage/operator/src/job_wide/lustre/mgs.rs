//! A Lustre file system's management server: finding it, getting a name from it, and leaving it.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use warren_api::dws::{Cause, ErrorType, Reason, Severity};
use warren_api::nnf::{
    LustreTarget, NODE_NAME, NnfLustreMGT, NnfStorage, NnfStorageStatus, PROFILE_NAMESPACE,
};
use warren_api::reference_to;
use warren_kit::{Key, Meta, Pass};
use warren_plan::lustre::{is_mgt, normalise_addresses};
use warren_plan::names::{finalizer, on_node};
use warren_plan::nodes::{OnNode, await_nodes};
use warren_plan::outcome::{Fault, Step};
use warren_plan::ownership::child_of;
use warren_plan::persistent;
use warren_plan::planner::Planner;
use warren_storage_common::fs_names::{Registrar, first_name};

use crate::Operator;
use crate::file_systems::Site;
use crate::ownership::ensure;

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
}

impl Fault for Error {
    fn class(&self) -> (ErrorType, Severity) {
        match self {
            Self::NoMgt(_) | Self::NoAddress(_) => (ErrorType::Internal, Severity::Major),
            Self::SeveralMgts { .. } => (ErrorType::Wlm, Severity::Fatal),
            Self::NoServer => (ErrorType::Internal, Severity::Fatal),
        }
    }

    fn reason(&self) -> Reason {
        Reason::from(match self {
            Self::NoAddress(_) => Cause::NodeError,
            Self::NoMgt(_) => Cause::ObjectMissing,
            Self::NoServer | Self::SeveralMgts { .. } => Cause::InvalidPlacement,
        })
    }
}

/// Hands out the names of a server outside the cluster, on which nothing is ever erased.
pub async fn name_for_external_mgs(
    registrar: &Registrar,
    pass: &Pass,
    mgt: Arc<NnfLustreMGT>,
) -> warren_kit::Result<()> {
    if mgt.namespace() != PROFILE_NAMESPACE {
        return Ok(());
    }
    registrar.reconcile(pass, mgt, |_| std::future::ready(Ok(()))).await
}

/// Succeeds once `status` has the server's address and, if there is to be a file system, its name.
pub(super) async fn join(site: &Site<'_>, status: &mut NnfStorageStatus) -> Step {
    let Site { operator, pass, storage, shares, .. } = *site;
    let claim = reference_to(storage);
    let is_standalone = shares.iter().all(|share| share.role() == Some(LustreTarget::Mgt));
    let sets = &storage.spec.allocation_sets;
    let mgt = if let Some(external) = sets.iter().find(|set| !set.mgs_address.is_empty()) {
        if let Some(key) = pooled(storage) {
            let join = |planner: &Planner| {
                persistent::add_consumer(planner, &persistent::find(&**planner, &key)?, &claim)
            };
            operator.carry_out(pass, (&operator.nnf_storages, storage), join).await?;
        }
        status.mgs_address = normalise_addresses(&external.mgs_address);
        only(serving(operator, pass, &status.mgs_address), &status.mgs_address)?
    } else {
        let share = shares.iter().find(|share| share.role().is_some_and(is_mgt));
        let node = share.ok_or(Error::NoServer)?.node;
        let report = operator.nnf_nodes.get(pass, &on_node(node, NODE_NAME));
        let address =
            report.and_then(|report| Some(normalise_addresses(&report.status.as_ref()?.lnet_nid)));
        status.mgs_address =
            address.filter(|a| !a.is_empty()).ok_or_else(|| Error::NoAddress(node.into()))?;

        let metadata = child_of(storage, &on_node(node, storage.name()), finalizer::LUSTRE_MGT);
        let mut wanted = NnfLustreMGT::default().with_metadata(metadata).for_node(node);
        wanted.spec.addresses = vec![status.mgs_address.clone()];
        wanted.spec.fs_name_start = first_name(storage.uid());
        wanted.spec.claim_list.extend((!is_standalone).then(|| claim.clone()));
        let own = ensure(&operator.mgts, pass, wanted).await?;
        // Of two jobs that were placed on one node at the same moment, the first goes ahead.
        let age = |mgt: &NnfLustreMGT| (mgt.metadata.creation_timestamp.clone(), mgt.key());
        let mut others = serving(operator, pass, &status.mgs_address);
        others.retain(|other| age(other) <= age(&own));
        only(others, &status.mgs_address)?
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
        Some(key) => {
            let leave = |planner: &Planner| persistent::remove_consumer(planner, &key, &claim);
            operator.carry_out(pass, (&operator.nnf_storages, storage), leave).await
        }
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
    mgts.retain(|mgt| mgt.spec.addresses.iter().any(|own| normalise_addresses(own) == address));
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
