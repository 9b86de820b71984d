//! What `jobdw` does in each state.

use std::collections::HashMap;
use std::sync::Arc;

use warren_api::dws::{
    ComputeNode, Computes, DirectiveBreakdown, DirectiveBreakdownSpec, ErrorType,
    RequiredAllocationSet, Servers, Severity, WorkflowState,
};
use warren_api::nnf::{
    AllocationNode, AllocationSet, FileSystemType, NODE_NAME, NnfStorage, NnfStorageSpec,
};
use warren_kit::{Cache, Key, Meta, Object};

use super::job::{Clients, Job};
use crate::deadline;
use crate::names::{finalizer, on_node};
use crate::operator::allocation;
use crate::operator::ownership::ensure;
use crate::operator::placement::{self, Inventory};
use crate::outcome::{Fault, Stall, Step, await_child};

/// On a Servers that warren filled in because the scheduler did not.
const PLACED_BY_WARREN: &str = "warren.internal/placed";

#[derive(Debug, thiserror::Error)]
#[error("the job's {0} {1} has been deleted")]
struct Deleted(&'static str, Key);

impl Fault for Deleted {
    fn class(&self) -> (ErrorType, Severity) {
        (ErrorType::Internal, Severity::Fatal)
    }
}

pub async fn advance(job: Job<'_>, state: WorkflowState, index: usize) -> Step {
    match state {
        WorkflowState::Proposal => break_down(job, index).await,
        WorkflowState::Setup => allocate(job, index).await,
        WorkflowState::PreRun => {
            job.unmount(index, Clients::Servers).await?;
            if job
                .operator
                .accesses
                .get(job.pass, &job.access_key(index, Clients::Computes))
                .is_none()
            {
                await_computes(job, index).await?;
            }
            job.mount(index, Clients::Computes).await
        }
        WorkflowState::PostRun => job.unmount(index, Clients::Computes).await,
        _ => Ok(()),
    }
}

async fn break_down(job: Job<'_>, index: usize) -> Step {
    let spec = DirectiveBreakdownSpec::default()
        .with_directive(&job.workflow.spec.dw_directives[index])
        .with_user_id(job.workflow.spec.user_id);
    let metadata = job.metadata(&job.key(index), index, finalizer::BREAKDOWN);
    let wanted = DirectiveBreakdown::default().with_metadata(metadata).with_spec(spec);
    let breakdown = ensure(&job.operator.breakdowns, job.pass, wanted).await?;
    let status = breakdown.status.clone().unwrap_or_default();
    await_child(&*breakdown, status.ready, status.error, "")
}

async fn allocate(job: Job<'_>, index: usize) -> Step {
    let (operator, key) = (job.operator, job.key(index));
    // Once it exists, what the scheduler chose has been checked and later edits do not count.
    let wanted = match operator.nnf_storages.get(job.pass, &key) {
        Some(_) => NnfStorageSpec::default(),
        None => storage_spec(job, index, &*place(job, &key).await?)?,
    };
    let metadata = job.profiled_metadata(&key, index, finalizer::STORAGE);
    let wanted = NnfStorage::default().with_metadata(metadata).with_spec(wanted);
    allocation::await_made(&*ensure(&operator.nnf_storages, job.pass, wanted).await?)
}

/// The directive's Servers, filled in if the scheduler left it empty, and checked.
async fn place(job: Job<'_>, key: &Key) -> Step<Arc<Servers>> {
    let operator = job.operator;
    let breakdown = operator.breakdowns.get(job.pass, key);
    let storage = breakdown.as_ref().and_then(|b| b.status.as_ref()?.storage.as_ref());
    let wanted =
        &storage.ok_or_else(|| Deleted("DirectiveBreakdown", key.clone()))?.allocation_sets;
    let computes = latest(job, &operator.computes, &job.workflow.key()).await?;
    let mut servers = latest(job, &operator.servers, key).await?;
    let storages = operator.storages.all(job.pass);
    let inventory = Inventory::new(&storages);

    if servers.spec.allocation_sets.is_empty() {
        let promised = promised_bytes(job);
        let promised = |node: &str| promised.get(node).copied().unwrap_or(0);
        let place = |set: &RequiredAllocationSet| inventory.place(set, &computes.data, promised);
        let sets = wanted.iter().map(place).collect::<Result<_, _>>()?;
        let fill_in = |servers: &mut Servers| {
            servers.spec.allocation_sets = sets;
            servers.set_annotation(PLACED_BY_WARREN, "true");
        };
        servers = operator.servers.update(&servers, fill_in).await?;
    }
    inventory.check(wanted, &servers.spec.allocation_sets, &computes.data)?;
    for ComputeNode { name, .. } in &computes.data {
        // A SystemConfiguration may attach any compute, but the agent knows whom its pool can serve.
        let node = inventory.node_of(name).unwrap_or_default();
        let report = operator.nnf_nodes.get(job.pass, &on_node(node, NODE_NAME));
        let served = report.as_ref().and_then(|report| report.status.as_ref());
        if served.is_some_and(|status| !status.servers.iter().any(|host| host.hostname == *name)) {
            return Err(placement::Error::OtherMachine {
                compute: name.clone(),
                node: node.into(),
            }
            .into());
        }
    }
    Ok(servers)
}

/// What jobs hold or are about to, by storage node. The nodes' own reports are seconds behind.
fn promised_bytes(job: Job<'_>) -> HashMap<String, u64> {
    let mut promised = HashMap::<_, u64>::new();
    for servers in job.operator.servers.all(job.pass) {
        let was_built = servers.status.as_ref().is_some_and(|status| status.ready);
        if was_built && job.operator.nnf_storages.get(job.pass, &servers.key()).is_none() {
            continue;
        }
        for set in &servers.spec.allocation_sets {
            for node in &set.storage {
                let sum = promised.entry(node.name.clone()).or_default();
                *sum = sum.saturating_add(
                    set.allocation_size.saturating_mul(node.allocation_count as u64),
                );
            }
        }
    }
    promised
}

fn storage_spec(job: Job<'_>, index: usize, servers: &Servers) -> Step<NnfStorageSpec> {
    let key = job.key(index);
    let profile = job.operator.storage_profiles.get(job.pass, &key);
    let profile = profile.ok_or(Deleted("pinned NnfStorageProfile", key))?;
    let sets = servers.spec.allocation_sets.iter().map(|set| {
        let nodes = set.storage.iter().map(|node| {
            AllocationNode::default().with_name(&node.name).with_count(node.allocation_count)
        });
        AllocationSet::default()
            .with_name(&set.label)
            .with_capacity(set.allocation_size)
            .with_shared_allocation(profile.data.xfs_storage.commandlines.shared_vg)
            .with_nodes(nodes.collect::<Vec<_>>())
    });
    Ok(NnfStorageSpec::default()
        .with_file_system_type(FileSystemType::Xfs)
        .with_user_id(job.workflow.spec.user_id)
        .with_group_id(job.workflow.spec.group_id)
        .with_allocation_sets(sets.collect::<Vec<_>>()))
}

/// Succeeds once the job's computes are known.
async fn await_computes(job: Job<'_>, index: usize) -> Step {
    let operator = job.operator;
    let computes = latest(job, &operator.computes, &job.workflow.key()).await?;
    if !computes.data.is_empty() {
        return Ok(());
    }
    let servers = operator.servers.get(job.pass, &job.key(index));
    if servers.is_some_and(|servers| servers.annotation(PLACED_BY_WARREN).is_some()) {
        let storages = operator.storages.all(job.pass);
        if let Some(only) = Inventory::new(&storages).only_compute() {
            let fill_in = |c: &mut Computes| c.data = vec![ComputeNode::default().with_name(only)];
            operator.computes.update(&computes, fill_in).await?;
            return Ok(());
        }
        if !job.pass.has_lasted("no computes", deadline::NODE.get()) {
            let reason =
                format!("the scheduler to list the job's nodes in the Computes {}", computes.key());
            return Err(Stall::Waiting(reason));
        }
    }
    Err(placement::Error::NoComputes.into())
}

/// What the scheduler has written by now. It fills these in just before it asks for the next
/// state, and the watch on Workflows may well be the quicker one.
async fn latest<K: Object>(job: Job<'_>, cache: &Cache<K>, key: &Key) -> Step<Arc<K>> {
    cache.fetch(key).await?;
    Ok(cache.get(job.pass, key).ok_or_else(|| Deleted(K::KIND, key.clone()))?)
}
