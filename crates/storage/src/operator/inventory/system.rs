//! SystemConfiguration: a Storage for each storage node, and a namespace for each compute.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Namespace;
use warren_api::dws::labels::{self, STORAGE_TYPE};
use warren_api::dws::{Storage, SystemConfiguration, SystemConfigurationStatus};
use warren_api::node_namespace;
use warren_kit::{Key, Meta, Pass, Result};

use super::system_key;
use crate::names::storage_of;
use crate::operator::Operator;
use crate::operator::ownership::owned_by;
use crate::outcome::{Step, publish};

pub async fn reconcile(
    operator: &Operator,
    pass: &Pass,
    system: Arc<SystemConfiguration>,
) -> Result<()> {
    // The Storages go with it by their owner references. Namespaces may hold data, and stay.
    if system.key() != system_key() || system.is_deleting() {
        return Ok(());
    }
    let outcome = lay_out(operator, pass, &system).await;
    publish(&operator.systems, pass, &system, outcome, |system, verdict| {
        let status = SystemConfigurationStatus::default().with_ready(verdict.ready);
        system.status = Some(status.with_error(verdict.error));
    })
    .await
}

async fn lay_out(operator: &Operator, pass: &Pass, system: &SystemConfiguration) -> Step {
    let spec = &system.spec;
    let storages = spec.storage_nodes.iter().filter_map(|node| {
        let key = storage_of(&node.name);
        operator.storages.get(pass, &key).is_none().then(|| {
            let mut storage = Storage::default().with_metadata(owned_by(system, &key));
            storage.set_label(STORAGE_TYPE, &node.node_type);
            async move { operator.storages.create(&storage).await }
        })
    });
    try_join_all(storages).await?;

    let attached =
        spec.storage_nodes.iter().flat_map(|node| &node.computes_access).map(|c| &c.name);
    let computes = attached.chain(spec.external_compute_nodes.iter().map(|compute| &compute.name));
    let keys: BTreeSet<_> = computes.map(|compute| Key::global(node_namespace(compute))).collect();
    let missing = keys.iter().filter(|key| operator.namespaces.get(pass, key).is_none());
    try_join_all(missing.map(|key| async {
        let mut namespace = Namespace { metadata: key.metadata(), ..Namespace::default() };
        namespace.metadata.labels = Some(labels::owned_by(system));
        operator.namespaces.create_if_absent(&namespace).await
    }))
    .await?;
    Ok(())
}
