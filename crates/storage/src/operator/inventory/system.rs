//! SystemConfiguration: a Storage for each storage node, and a namespace for each compute.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::{join, join_all};
use k8s_openapi::api::core::v1::Namespace;
use warren_api::dws::labels::{self, OWNER_KIND, OWNER_UID, STORAGE_TYPE};
use warren_api::dws::{Storage, SystemConfiguration, SystemConfigurationStatus};
use warren_api::node_namespace;
use warren_kit::{Key, Meta, Pass, Result};

use super::system_key;
use crate::names::{finalizer, storage_of};
use crate::operator::Operator;
use crate::operator::ownership::{owned_by, remove};
use crate::operator::ports::PortList;
use crate::outcome::{Fault, Stall, Step, publish};

const FINALIZERS: [&str; 2] = [finalizer::SYSTEM, finalizer::SYSTEM_DRIVER];

pub async fn reconcile(
    operator: &Operator,
    pass: &Pass,
    system: Arc<SystemConfiguration>,
) -> Result<()> {
    if system.key() != system_key() {
        return Ok(());
    }
    if system.is_deleting() {
        // The nodes' namespaces may hold data, and stay.
        if remove(&operator.storages, pass, &*system).await?.is_empty() {
            operator.systems.update(&system, release).await?;
        }
        return Ok(());
    }
    let system = operator.systems.update(&system, hold).await?;
    let outcome = lay_out(operator, pass, &system).await;
    // It has no bearing on `ready`, since storage works without ports.
    let bad_ports = PortList::read(&system.spec.ports).malformed.map(|entry| entry.report());
    publish(&operator.systems, pass, &system, outcome, |system, verdict| {
        let status = SystemConfigurationStatus::default().with_ready(verdict.ready);
        system.status = Some(status.with_error(verdict.error.or(bad_ports)));
    })
    .await
}

pub fn hold(system: &mut SystemConfiguration) {
    FINALIZERS.iter().for_each(|finalizer| system.add_finalizer(finalizer));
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

    let attached =
        spec.storage_nodes.iter().flat_map(|node| &node.computes_access).map(|c| &c.name);
    let computes = attached.chain(spec.external_compute_nodes.iter().map(|compute| &compute.name));
    let keys: BTreeSet<_> = computes.map(|compute| Key::global(node_namespace(compute))).collect();
    let namespaces = keys.iter().map(|key| provide_namespace(operator, pass, system, key));

    let (storages, namespaces) = join(join_all(storages), join_all(namespaces)).await;
    storages.into_iter().chain(namespaces).collect()
}

async fn provide_storage(
    operator: &Operator,
    pass: &Pass,
    system: &SystemConfiguration,
    node: &str,
    node_type: &str,
) -> Step {
    let key = storage_of(node);
    let label = |storage: &mut Storage| storage.set_label(STORAGE_TYPE, node_type);
    match operator.storages.get(pass, &key) {
        Some(storage) => operator.storages.update(&storage, label).await?,
        None => {
            let mut storage = Storage::default().with_metadata(owned_by(system, &key));
            label(&mut storage);
            operator.storages.create(&storage).await?
        }
    };
    Ok(())
}

async fn provide_namespace(
    operator: &Operator,
    pass: &Pass,
    system: &SystemConfiguration,
    key: &Key,
) -> Step {
    let label = |namespace: &mut Namespace| {
        namespace.metadata.labels.get_or_insert_default().extend(labels::owned_by(system));
    };
    let namespaces = &operator.namespaces;
    match namespaces.get(pass, key) {
        Some(namespace) if namespace.is_deleting() => {
            return Err(Stall::Waiting(format!("the old namespace {key} to go")));
        }
        Some(namespace) if namespace.label(OWNER_UID) == Some(system.uid()) => {}
        // The compute's agent may have made it, or an earlier SystemConfiguration.
        Some(namespace) => {
            if namespace.label(OWNER_KIND).is_none_or(|kind| kind == "SystemConfiguration") {
                namespaces.update(&namespace, label).await?;
            }
        }
        None => {
            let mut namespace = Namespace { metadata: key.metadata(), ..Namespace::default() };
            label(&mut namespace);
            namespaces.create(&namespace).await?;
        }
    }
    Ok(())
}
