//! When this family may not be uninstalled.

use std::sync::Arc;

use warren_api::dws::Workflow;
use warren_kit::{Cluster, Meta, Pass, Result, guard};
use warren_plan::names::FAMILY;

use super::Operator;

const ADVICE: &str = "since warren has jobs, volumes, datasets or persistent storage. Nothing was lost: apply the \
                      manifests again to go on, and delete those first to uninstall";

pub async fn guard(cluster: &mut Cluster, operator: &Arc<Operator>) -> Result<()> {
    let Some(namespace) = &operator.settings.namespace else { return Ok(()) };
    let crds = warren_api::storage_crds().iter().map(|crd| crd.name().to_owned()).collect();
    let operator = operator.clone();
    let is_in_use = move |pass: &Pass| is_in_use(&operator, pass);
    guard::start::<Workflow>(cluster, FAMILY, crds, Some(namespace), ADVICE, is_in_use).await
}

/// Whether any object of a kind that has finalizers exists. Reading stops at the first, so a busy
/// cluster's many other changes cause no pass.
fn is_in_use(operator: &Operator, pass: &Pass) -> bool {
    !(operator.workflows.is_empty(pass)
        && operator.instances.is_empty(pass)
        && operator.system_storages.is_empty(pass)
        && operator.mgts.is_empty(pass)
        && operator.breakdowns.is_empty(pass)
        && operator.servers.is_empty(pass)
        && operator.nnf_storages.is_empty(pass)
        && operator.accesses.is_empty(pass)
        && operator.block_storages.is_empty(pass)
        && operator.node_storages.is_empty(pass)
        && operator.client_mounts.is_empty(pass)
        && operator.movements.is_empty(pass))
}
