//! NnfDataMovementManager: pods on the storage nodes, for a profile's `mpirun` to start ranks in.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Pod;
use warren_api::dws::labels::OWNER_UID;
use warren_api::nnf::labels::DATA_MOVEMENT_WORKER;
use warren_api::nnf::{DATA_MOVEMENT_NAMESPACE, NnfDataMovementManager};
use warren_kit::{Key, Meta, Pass, Result, pki};
use warren_plan::names;

use super::workers;
use super::workers::{DAEMON_SET, DESCRIPTION, SERVICE};
use crate::Operator;
use crate::ownership::ensure;

/// Selects what the managers have made, and the workers' pods.
pub fn selector() -> String {
    format!("{DATA_MOVEMENT_WORKER}=true")
}

/// All that it makes is collected by Kubernetes once the manager has gone.
pub async fn reconcile(
    operator: &Operator,
    pass: &Pass,
    manager: Arc<NnfDataMovementManager>,
) -> Result<()> {
    if manager.is_deleting() {
        return Ok(());
    }
    let outcome = provide(operator, pass, &manager).await;
    let report = |manager: &mut NnfDataMovementManager| {
        manager.status.get_or_insert_default().ready = matches!(outcome, Ok(true));
    };
    operator.movement_managers.update_status(pass, &manager, report).await?;
    outcome.map(drop)
}

/// Returns whether the workers are ready.
async fn provide(
    operator: &Operator,
    pass: &Pass,
    manager: &NnfDataMovementManager,
) -> Result<bool> {
    // Only the usual manager's Secret is looked up. Another's is simply offered.
    let is_usual = manager.key() == names::movement_manager();
    if !is_usual || operator.secrets.fetch(&manager.key()).await?.is_none() {
        match operator
            .secrets
            .create(&workers::secret(
                manager,
                pki::ssh_key_pair().map_err(|error| warren_kit::Error::Key(error.to_string()))?,
            ))
            .await
        {
            Ok(_) | Err(warren_kit::Error::Stale { .. }) => {}
            Err(error) => return Err(error),
        }
    }
    ensure(&operator.worker_services, pass, workers::service(manager)).await?;

    let file_systems = operator.global_file_systems.all(pass);
    let roots = file_systems.iter().map(|file_system| file_system.spec.mount_root.as_str());
    let wanted = workers::daemon_set(manager, roots.collect());
    let mut live = ensure(&operator.worker_sets, pass, wanted.clone()).await?;
    if live.annotation(DESCRIPTION) != wanted.annotation(DESCRIPTION) {
        // Replacing the pods would cut those copies short.
        if are_in_use(operator, pass) {
            return Ok(false);
        }
        let selector = |set: &DaemonSet| set.spec.as_ref().map(|spec| spec.selector.clone());
        if selector(&live) != selector(&wanted) {
            // A selector cannot be edited. The next pass makes a new set.
            return operator.worker_sets.delete(&live).await.map(|()| false);
        }
        let renew = |live: &mut DaemonSet, wanted: DaemonSet| {
            live.set_annotation(DESCRIPTION, wanted.annotation(DESCRIPTION).unwrap_or_default());
            live.spec = wanted.spec;
        };
        live = operator.worker_sets.apply(pass, OWNER_UID, wanted, renew).await?;
    }
    Ok(workers::has_rolled_out(&live))
}

fn are_in_use(operator: &Operator, pass: &Pass) -> bool {
    operator.movements.all(pass).iter().any(|movement| {
        !movement.is_finished()
            && movement.spec.part.as_ref().is_some_and(|part| !part.hosts.is_empty())
    })
}

/// What a hostfile calls `nodes`: their workers if there is a manager, and else the nodes
/// themselves. The error is a node whose worker is not ready. Other nodes' workers do not matter.
pub fn hosts(operator: &Operator, pass: &Pass, nodes: &[String]) -> Result<Vec<String>, String> {
    if operator.movement_managers.get(pass, &names::movement_manager()).is_none() {
        return Ok(nodes.to_vec());
    }
    let mut pods = operator.worker_pods.all(pass);
    let set = operator.worker_sets.get(pass, &Key::new(DATA_MOVEMENT_NAMESPACE, DAEMON_SET));
    let will_stay = |pod: &Pod| {
        !pod.is_deleting() && set.as_ref().is_some_and(|set| !workers::is_outdated(pod, set))
    };
    pods.retain(|pod| pod.namespace() == DATA_MOVEMENT_NAMESPACE && will_stay(pod));
    let host = |node: &String| {
        let address = pods.iter().find_map(|pod| ready_address(pod, node)).ok_or(node)?;
        Ok(format!("{}.{SERVICE}.{DATA_MOVEMENT_NAMESPACE}", address.replace(['.', ':'], "-")))
    };
    nodes.iter().map(host).collect()
}

fn ready_address<'a>(pod: &'a Pod, node: &str) -> Option<&'a str> {
    let status = pod.status.as_ref()?;
    let is_ready =
        status.conditions.iter().flatten().any(|c| c.type_ == "Ready" && c.status == "True");
    let is_there = pod.spec.as_ref()?.node_name.as_deref() == Some(node);
    status.pod_ip.as_deref().filter(|_| is_ready && is_there)
}
