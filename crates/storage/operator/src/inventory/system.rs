//! SystemConfiguration: a Storage for each storage node, and a namespace for each compute.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::Namespace;
use warren_api::dws::labels::{OWNER_KIND, STORAGE_TYPE};
use warren_api::dws::{
    Blocker, Storage, StorageState, SystemConfiguration, SystemConfigurationStatus, labels,
    node_of_storage, storage_names,
};
use warren_kit::{Meta, Pass, Result, finish_all};
use warren_plan::names::{finalizer, mark_as_home_of, namespace_of, storage_key, system_key};
use warren_plan::outcome::{Fault, Step};
use warren_plan::ownership::owned_by;
use warren_plan::wait::Wait;
use warren_storage_common::status::publish;

use crate::Operator;
use crate::ports::PortList;

/// Upstream sets these. They would hold up uninstalling for ever.
const FINALIZERS: [&str; 2] = [finalizer::SYSTEM, finalizer::SYSTEM_DRIVER];

pub async fn reconcile(
    operator: &Operator,
    pass: &Pass,
    system: Arc<SystemConfiguration>,
) -> Result<()> {
    if system.key() != system_key() {
        return Ok(());
    }
    let system = operator.systems.update(&system, release).await?;
    if system.is_deleting() {
        // Kubernetes collects the enabled Storages. The nodes' namespaces may hold data, and stay.
        return Ok(());
    }
    let outcome = lay_out(operator, pass, &system).await;
    // It has no bearing on `ready`, since storage works without ports.
    let bad_ports = PortList::read(&system.spec.ports).malformed.map(|entry| entry.report());
    publish(&operator.systems, pass, &system, outcome, |system, readiness| {
        let status = SystemConfigurationStatus::default().with_ready(readiness.ready);
        system.status = Some(status.with_error(readiness.error.or(bad_ports)));
    })
    .await
}

fn release(system: &mut SystemConfiguration) {
    FINALIZERS.iter().for_each(|finalizer| system.remove_finalizer(finalizer));
}

/// An entry that cannot be put into effect holds up no other.
async fn lay_out(operator: &Operator, pass: &Pass, system: &SystemConfiguration) -> Step {
    let spec = &system.spec;
    let types: BTreeMap<_, _> =
        spec.storage_nodes.iter().map(|n| (&n.name, &n.node_type)).collect();
    let storages = types.iter().map(|(node, of)| provide_storage(operator, pass, system, node, of));

    let computes: BTreeSet<_> = spec.computes().collect();
    let namespaces = computes.iter().map(|node| provide_namespace(operator, pass, system, node));
    let homes =
        types.keys().map(|name| node_of_storage(name)).filter(|node| !computes.contains(node));
    let homes = homes.map(|node| mark_home(operator, pass, node));

    let (storages, namespaces) = (finish_all(storages).await, finish_all(namespaces).await);
    storages.and(namespaces).and(finish_all(homes).await).map(drop)
}

async fn provide_storage(
    operator: &Operator,
    pass: &Pass,
    system: &SystemConfiguration,
    node: &str,
    node_type: &str,
) -> Step {
    let key = storage_key(node);
    let describe = |storage: &mut Storage| {
        storage.set_label(STORAGE_TYPE, node_type);
        // Collected along with a layout that is being replaced, it would come back enabled.
        if storage.spec.state == StorageState::Disabled || storage.spec.drain_reason.is_some() {
            if let Some(owners) = &mut storage.metadata.owner_references {
                owners.retain(|owner| owner.uid != system.uid());
            }
            storage.metadata.owner_references.take_if(|owners| owners.is_empty());
        } else if storage.owners().is_empty() && storage.label(OWNER_KIND).is_some() {
            storage.metadata.labels.get_or_insert_default().extend(labels::owned_by(system));
            storage.set_owner(system.as_controller());
        }
    };
    // The node's Storage under its other name hands on its spec and its labels, and goes.
    let mut others = storage_names(node_of_storage(node))
        .into_iter()
        .filter(|other| system.spec.storage_nodes.iter().all(|it| it.name != *other));
    let former = others.find_map(|other| operator.storages.get(pass, &storage_key(&other)));
    let mut blank = Storage::default().with_metadata(owned_by(system, &key));
    if let Some(former) = &former {
        blank.spec = former.spec.clone();
        blank.metadata.labels.clone_from(&former.metadata.labels);
    }
    operator.storages.create_or_update(operator.storages.get(pass, &key), blank, describe).await?;
    if let Some(former) = former {
        operator.storages.delete(&former).await?;
    }
    Ok(())
}

async fn provide_namespace(
    operator: &Operator,
    pass: &Pass,
    system: &SystemConfiguration,
    compute: &str,
) -> Step {
    let label = |namespace: &mut Namespace| {
        // The compute's agent may have made it, or an earlier SystemConfiguration.
        if namespace.label(OWNER_KIND).is_none_or(|kind| kind == "SystemConfiguration") {
            namespace.metadata.labels.get_or_insert_default().extend(labels::owned_by(system));
        }
        mark_as_home_of(compute, namespace);
    };
    let blank = namespace_of(compute);
    let existing = operator.namespaces.get(pass, &blank.key());
    if existing.as_ref().is_some_and(|old| old.is_deleting()) {
        return Err(Wait::Deletion(Blocker::of(&blank)).into());
    }
    operator.namespaces.create_or_update(existing, blank, label).await?;
    Ok(())
}

/// A storage node's agent makes its own namespace, but cannot mark one that was already there.
async fn mark_home(operator: &Operator, pass: &Pass, node: &str) -> Step {
    if let Some(home) = operator.namespaces.get(pass, &namespace_of(node).key()) {
        operator.namespaces.update(&home, |home| mark_as_home_of(node, home)).await?;
    }
    Ok(())
}
