//! Proposal and Setup for a directive that makes storage: its breakdown, its nodes, its NnfStorage.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use warren_api::dws::labels::OWNER_NAME;
use warren_api::dws::{
    AllocationStrategy, DirectiveBreakdown, DirectiveBreakdownSpec, ErrorType, Servers, Severity,
    StorageType,
};
use warren_api::nnf::{
    AllocationNode, AllocationSet, BackFs, LustreTarget, NnfStorage, NnfStorageSpec,
};
use warren_directive::request::{KEPT_PREFIX, NewStorage};
use warren_kit::{Key, Meta};
use warren_plan::names::finalizer;
use warren_plan::outcome::{Fault, Step, await_child};

use super::job::{Deleted, Job, profiled};
use crate::allocation::{self, mgs};
use crate::ownership::ensure;
use crate::placement::Inventory;
use crate::survey;

/// On a Servers that warren filled in because the scheduler did not.
pub const PLACED_BY_WARREN: &str = "warren.internal/placed";
/// Its value if the job's computes were not known then.
pub const GUESSED: &str = "guessed";

#[derive(Debug, thiserror::Error)]
#[error(
    "an earlier job of this name has its results kept as {0}, which has to be saved or freed first"
)]
struct NameInUse(String);

impl Fault for NameInUse {
    fn class(&self) -> (ErrorType, Severity) {
        (ErrorType::User, Severity::Major)
    }
}

pub async fn break_down(job: Job<'_>, index: usize) -> Step {
    // Kept storage goes on under the names that the API gives to a job's objects.
    if let Some(namesake) = job.operator.nnf_storages.get(job.pass, &job.key(index))
        && let Some(kept) = namesake.label(OWNER_NAME).filter(|name| name.starts_with(KEPT_PREFIX))
        && job.directives.is_scratch(index)
    {
        return Err(NameInUse(kept.into()).into());
    }
    let spec = DirectiveBreakdownSpec::default()
        .with_directive(&job.workflow.spec.dw_directives[index])
        .with_user_id(job.workflow.spec.user_id);
    let metadata = job.metadata(&job.key(index), index, finalizer::BREAKDOWN);
    let wanted = DirectiveBreakdown::default().with_metadata(metadata).with_spec(spec);
    let breakdown = ensure(&job.operator.breakdowns, job.pass, wanted).await?;
    let status = breakdown.status.clone().unwrap_or_default();
    await_child(&*breakdown, status.ready, status.error, "")
}

pub async fn allocate_scratch(job: Job<'_>, index: usize, scratch: &NewStorage) -> Step {
    let metadata = job.metadata(&job.key(index), index, finalizer::STORAGE);
    allocate(job, index, scratch.storage_type, profiled(metadata, job.key(index))).await
}

/// Succeeds once the NnfStorage that `metadata` names is ready. The Servers and the pinned
/// profile have the same name.
pub async fn allocate(
    job: Job<'_>,
    index: usize,
    storage_type: StorageType,
    metadata: ObjectMeta,
) -> Step {
    let (operator, key) = (job.operator, Key::from(&metadata));
    // Once it exists, what the scheduler chose has been checked and later edits do not count.
    let wanted = match operator.nnf_storages.get(job.pass, &key) {
        Some(_) => NnfStorageSpec::default(),
        None => storage_spec(job, storage_type, &*place(job, index, &key).await?)?,
    };
    let wanted = NnfStorage::default().with_metadata(metadata).with_spec(wanted);
    allocation::await_made(&*ensure(&operator.nnf_storages, job.pass, wanted).await?)
}

/// The directive's Servers, filled in if the scheduler left it empty, and checked.
async fn place(job: Job<'_>, index: usize, key: &Key) -> Step<Arc<Servers>> {
    let Job { operator, pass, .. } = job;
    let breakdown = operator.breakdowns.get(pass, &job.key(index));
    let storage = breakdown.as_ref().and_then(|b| b.status.as_ref()?.storage.as_ref());
    let wanted =
        &storage.ok_or_else(|| Deleted("DirectiveBreakdown", job.key(index)))?.allocation_sets;
    let computes = job.latest(&operator.computes, &job.workflow.key()).await?;
    let mut servers = job.latest(&operator.servers, key).await?;
    let storages = operator.storages.all(pass);
    let mut inventory = Inventory::new(&storages);
    let is_local =
        wanted.iter().all(|set| set.allocation_strategy == AllocationStrategy::PerCompute);
    if !is_local {
        inventory.external = survey::external_computes(operator, pass);
        inventory.with_mgt = survey::nodes_with_mgt(operator, pass);
    }

    if servers.spec.allocation_sets.is_empty() {
        let promised = survey::promised_bytes(operator, pass);
        let promised = |node: &str| promised.get(node).copied().unwrap_or(0);
        let sets = inventory.place(wanted, &computes.data, promised)?;
        let fill_in = |servers: &mut Servers| {
            servers.spec.allocation_sets = sets;
            servers.set_annotation(
                PLACED_BY_WARREN,
                if computes.data.is_empty() { GUESSED } else { "true" },
            );
        };
        servers = operator.servers.update(&servers, fill_in).await?;
    }
    // The job that creates persistent storage does not use it, so its computes can be anywhere.
    let users = if *key == job.key(index) { &computes.data[..] } else { &[] };
    inventory.check(wanted, &servers.spec.allocation_sets, users)?;
    if is_local {
        survey::check_served(operator, pass, &inventory, users)?;
    }
    Ok(servers)
}

fn storage_spec(
    job: Job<'_>,
    storage_type: StorageType,
    servers: &Servers,
) -> Step<NnfStorageSpec> {
    let profile = job.operator.storage_profiles.get(job.pass, &servers.key());
    let profile = profile.ok_or(Deleted("pinned NnfStorageProfile", servers.key()))?;
    let local = profile.data.local(storage_type.into());
    let lustre = &profile.data.lustre_storage;
    let (mgs_address, pooled) = match lustre.external_mgs.as_str() {
        external if local.is_some() || external.is_empty() || lustre.combined_mgt_mdt => {
            (String::new(), None)
        }
        external => mgs::resolve(job.operator, job.pass, external)?,
    };
    let sets = servers.spec.allocation_sets.iter().map(|set| {
        let node = |name, count| AllocationNode::default().with_name(name).with_count(count);
        let mut nodes: Vec<_> =
            set.storage.iter().map(|n| node(&n.name, n.allocation_count)).collect();
        let role = set.label.parse::<LustreTarget>().ok();
        // Only the very first is combined, so it needs an object of its own.
        if let Some(first) = set
            .storage
            .first()
            .filter(|n| role == Some(LustreTarget::MgtMdt) && n.allocation_count > 1)
        {
            nodes
                .splice(..1, [node(&first.name, 1), node(&first.name, first.allocation_count - 1)]);
        }
        AllocationSet::default()
            .with_name(&set.label)
            .with_capacity(set.allocation_size)
            .with_shared_allocation(local.is_some_and(|local| local.commandlines.shared_vg))
            .with_nodes(nodes)
            .with_target_type(role)
            .with_back_fs(role.map(|_| BackFs::Zfs))
            .with_mgs_address(&mgs_address)
            .with_persistent_mgs_reference(pooled.clone())
    });
    Ok(NnfStorageSpec::default()
        .with_file_system_type(storage_type)
        .with_user_id(job.workflow.spec.user_id)
        .with_group_id(job.workflow.spec.group_id)
        .with_allocation_sets(sets.collect::<Vec<_>>()))
}
