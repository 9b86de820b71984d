//! PersistentStorageInstances: storage that outlives the job that made it. An instance owns a
//! pinned profile, a Servers and an NnfStorage, as a job's directive does.

pub mod rights;

use std::collections::HashSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use warren_api::dws::labels::{PERSISTENT_STORAGE_NAME, PERSISTENT_STORAGE_NAMESPACE};
use warren_api::dws::{
    DesiredPersistentState, PersistentState, PersistentStorageInstance as Instance,
    PersistentStorageInstanceSpec, Servers, StorageType,
};
use warren_api::nnf::NnfStorage;
use warren_api::nnf::labels::DIRECTIVE_INDEX;
use warren_meta::{Key, Meta};

use crate::names::finalizer;
use crate::observed::Observed;
use crate::outcome::Step;
use crate::ownership::disown;
use crate::planner::Planner;

/// On an instance that only one job can use at a time, the name of the consumer that has it.
pub const LOCK: &str = "warren.internal/turn";
/// On such an instance, the names of the consumers that read it side by side, joined by commas.
const READERS: &str = "warren.internal/readers";
/// On such an instance, set while its last writer's log may not have been replayed.
pub const UNCLEAN: &str = "warren.internal/unclean";

/// A new instance, with no owner.
pub fn new_instance(key: &Key, directive: &str, storage_type: StorageType, user: u32) -> Instance {
    let spec = PersistentStorageInstanceSpec::default()
        .with_name(&key.name)
        .with_fs_type(storage_type)
        .with_dw_directive(directive)
        .with_user_id(user)
        .with_state(DesiredPersistentState::Active);
    let mut instance = Instance::new(&key.namespace, &key.name).with_spec(spec);
    instance.add_finalizer(finalizer::PERSISTENT);
    instance
}

/// The instance, unless it is on its way out.
pub fn find(observed: &dyn Observed, key: &Key) -> Result<Arc<Instance>, rights::Error> {
    match observed.get(key) {
        None => Err(rights::Error::Missing(key.clone())),
        Some(instance) if is_going(&instance) => Err(rights::Error::Going(key.name.clone())),
        Some(instance) => Ok(instance),
    }
}

pub fn storage_of(observed: &dyn Observed, instance: &Instance) -> Option<Arc<NnfStorage>> {
    observed.children(instance).pop()
}

pub fn is_going(instance: &Instance) -> bool {
    instance.is_deleting() || instance.spec.state == DesiredPersistentState::Destroying
}

pub fn is_active(instance: &Instance) -> bool {
    !is_going(instance)
        && instance.status.as_ref().is_some_and(|s| s.state == PersistentState::Active)
}

/// The consumer that has the instance to itself. A consumer that has left holds nothing.
pub fn lock_holder(instance: &Instance) -> Option<&str> {
    let mut consumers = instance.spec.consumer_references.iter();
    instance.annotation(LOCK).filter(|&holder| consumers.any(|c| c.name.as_deref() == Some(holder)))
}

/// The consumers that are reading the instance.
pub fn readers(instance: &Instance) -> Vec<&str> {
    let listed: HashSet<_> =
        instance.annotation(READERS).iter().flat_map(|it| it.split(',')).collect();
    let consumers = instance.spec.consumer_references.iter().filter_map(|it| it.name.as_deref());
    consumers.filter(|name| listed.contains(name)).collect()
}

pub fn set_readers(instance: &mut Instance, readers: &[&str]) {
    match readers {
        [] => instance.remove_annotation(READERS),
        _ => instance.set_annotation(READERS, readers.join(",")),
    }
}

/// Labels `servers` as the placement of `instance`.
pub fn mark_as_placing(servers: &mut Servers, instance: &Instance) {
    servers.set_label(PERSISTENT_STORAGE_NAME, instance.name());
    servers.set_label(PERSISTENT_STORAGE_NAMESPACE, instance.namespace());
}

/// Lets the instance outlive the job that created it.
pub fn set_free(instance: &mut Instance) {
    disown(instance);
    instance.remove_label(DIRECTIVE_INDEX);
}

/// Keeps the instance from being destroyed until `consumer` is removed again.
pub fn add_consumer(
    planner: &Planner,
    instance: &Arc<Instance>,
    consumer: &ObjectReference,
) -> Step {
    if instance.spec.consumer_references.contains(consumer) {
        return Ok(());
    }
    if !is_active(instance) {
        return Err(rights::Error::NotMade(instance.name().into()).into());
    }
    planner.update(instance, |instance| {
        instance.spec.consumer_references.push(consumer.clone());
        // The instance is about to hold data, whatever becomes of the job that created it.
        set_free(instance);
    })
}

pub fn remove_consumer(planner: &Planner, key: &Key, consumer: &ObjectReference) -> Step {
    let Some(instance) = planner.get::<Instance>(key) else { return Ok(()) };
    planner.update(&instance, |it| it.spec.consumer_references.retain(|other| other != consumer))
}

/// Marks the instance before it is deleted. That write fails if a consumer has arrived meanwhile,
/// and no consumer can arrive after it.
pub fn destroy(
    planner: &Planner,
    instance: &Arc<Instance>,
    also: impl FnOnce(&mut Instance),
) -> Step {
    if instance.is_deleting() {
        return Ok(());
    }
    planner.update(instance, |instance| {
        instance.spec.state = DesiredPersistentState::Destroying;
        also(instance);
    })?;
    planner.delete(std::slice::from_ref(instance))
}
