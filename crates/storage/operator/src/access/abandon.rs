//! Going on without a compute that will not unmount. Its storage node cuts it off first, so that
//! it cannot write to space that has passed to somebody else.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use warren_api::dws::labels::{OWNER_UID, WORKFLOW_NAME, WORKFLOW_NAMESPACE, WORKFLOW_UID};
use warren_api::dws::{ClientMount, SystemNodeStatus, Workflow, WorkflowState};
use warren_api::nnf::NnfAccess;
use warren_kit::{Key, Meta, Pass, finish_all};
use warren_plan::names::{ABANDONED_ANNOTATION, CUT_OFF_ANNOTATION, system_key};
use warren_plan::nodes::{OnNode, await_nodes, await_removal};
use warren_plan::outcome::Step;
use warren_plan::placement::Inventory;
use warren_plan::{assignment, attachment, deadline};
use warren_storage_common::client_mounts::{await_processes, is_occupied, is_unmounted};

use crate::Operator;

/// A compute that the scheduler has lost touch with may be alive, and writing out what it holds.
const GRACE: Duration = Duration::from_secs(30);

/// Of `clients`, which have been told to unmount, returns those that are still to be waited for.
pub async fn still_awaited(
    operator: &Operator,
    pass: &Pass,
    access: &NnfAccess,
    clients: Vec<Arc<ClientMount>>,
) -> Step<Vec<Arc<ClientMount>>> {
    let ignores_offline = access.spec.ignore_offline_computes && !clients.is_empty();
    let storages = if ignores_offline { operator.storages.all(pass) } else { Vec::new() };
    let inventory = Inventory::new(&storages);
    let disabled_computes = disabled_computes(operator, pass, access, &clients);
    let (abandoned, awaited): (Vec<_>, Vec<_>) = clients.into_iter().partition(|client| {
        let is_dead = client.annotation(ABANDONED_ANNOTATION).is_some()
            || inventory.is_offline(client.node())
            || disabled_computes.contains(client.node());
        is_dead && !is_unmounted(client)
    });

    // The job is marked first, so that it cannot go on as if nothing were missing.
    let job = job_of(operator, access)
        .filter(|job| job.spec.desired_state > WorkflowState::PreRun || job.is_deleting());
    let unmarked = job.filter(|job| job.annotation(CUT_OFF_ANNOTATION).is_none());
    if let Some((job, client)) = unmarked.zip(abandoned.first()) {
        let mark = |job: &mut _| Meta::set_annotation(job, CUT_OFF_ANNOTATION, client.node());
        operator.workflows.update(&job, mark).await?;
    }

    let mut blocks = Vec::new();
    for client in &abandoned {
        for mount in client.spec.mounts.iter().filter(|mount| mount.device.lustre.is_none()) {
            let device = mount.device.device_reference.clone().unwrap_or_default();
            let block = operator.block_storages.get(pass, &Key::from(&device.object_reference));
            let Some(block) = block else { continue };
            let seat = (client.node(), device.data);
            let cut_off =
                |block: &mut _| attachment::abandon(block, access, seat, &mount.mount_path);
            blocks.push(operator.block_storages.update(&block, cut_off).await?);
        }
    }
    let reports = blocks.iter().map(|block| block.report(attachment::is_current(block)));
    await_nodes(pass, "cut off an abandoned compute", reports)?;

    finish_all(abandoned.iter().map(|client| disown(operator, pass, client))).await?;
    Ok(awaited)
}

/// The object stays, belonging to nothing, so that the node tidies up if it ever comes back.
async fn disown(operator: &Operator, pass: &Pass, client: &Arc<ClientMount>) -> Step {
    tracing::warn!("going on without the unmount of the ClientMount {}", client.key());
    operator.client_mounts.delete(client).await?;
    if let Some(client) = operator.client_mounts.get(pass, &client.key()) {
        let disown =
            |client: &mut ClientMount| (client.metadata.labels, client.spec.job) = (None, None);
        operator.client_mounts.update(&client, disown).await?;
    }
    Ok(())
}

/// The computes that the scheduler has disabled, once they have had their time to unmount.
fn disabled_computes(
    operator: &Operator,
    pass: &Pass,
    access: &NnfAccess,
    clients: &[Arc<ClientMount>],
) -> HashSet<String> {
    let owing = || clients.iter().filter(|client| !is_unmounted(client));
    if assignment::computes_of(access).is_none() || owing().next().is_none() {
        return HashSet::new();
    }
    let status = operator.system_statuses.get(pass, &system_key()).unwrap_or_default();
    let is_disabled =
        |node: &&str| status.data.nodes.get(*node) == Some(&SystemNodeStatus::Disabled);
    let mut disabled: HashSet<_> =
        owing().map(|client| client.node()).filter(is_disabled).map(String::from).collect();
    // One that waits for the job's processes is at work, unless it has gone offline since it said so.
    let occupied = Vec::from_iter(owing().filter(|client| is_occupied(client)));
    if occupied.iter().any(|client| disabled.contains(client.node())) {
        let storages = operator.storages.all(pass);
        let inventory = Inventory::new(&storages);
        for client in occupied.iter().filter(|client| !inventory.is_offline(client.node())) {
            disabled.remove(client.node());
        }
    }
    if !pass.has_lasted("unmounts owed", GRACE.min(deadline::NODE.get())) {
        disabled.clear();
    }
    disabled
}

/// Succeeds once the clients that `keep` turns down have unmounted, and their objects have gone.
pub async fn drop_clients(
    operator: &Operator,
    pass: &Pass,
    access: &NnfAccess,
    keep: impl Fn(&ClientMount) -> bool,
) -> Step {
    let going = operator.client_mounts.prune(pass, OWNER_UID, access.uid(), keep).await?;
    let going = still_awaited(operator, pass, access, going).await?;
    await_processes(pass, &going)?;
    await_removal(pass, "unmount", &going)
}

/// The job that runs on the access's clients, if they are a job's computes.
pub fn job_of(operator: &Operator, access: &NnfAccess) -> Option<Arc<Workflow>> {
    assignment::computes_of(access)?;
    let key = Key::new(access.label(WORKFLOW_NAMESPACE)?, access.label(WORKFLOW_NAME)?);
    // Its changes need not bring another pass, as nothing waits for them.
    let workflow = operator.workflows.get(&Pass::default(), &key)?;
    (access.label(WORKFLOW_UID) == Some(workflow.uid())).then_some(workflow)
}
