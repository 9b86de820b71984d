//! PersistentStorageInstance: storage that outlives the job that made it. It owns a pinned
//! profile, a Servers and an NnfStorage, as a job's directive does.

pub mod expiry;
mod kept;
pub mod rights;

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use warren_api::dws::labels::{OWNER_UID, PERSISTENT_STORAGE_NAME, PERSISTENT_STORAGE_NAMESPACE};
use warren_api::dws::{
    DesiredPersistentState, DirectiveBreakdown, Lifetime, PersistentState,
    PersistentStorageInstance as Instance, PersistentStorageInstanceSpec, Servers, StorageType,
};
use warren_api::nnf::NnfStorage;
use warren_api::nnf::labels::{DIRECTIVE_INDEX, STANDALONE_MGT};
use warren_api::reference_to;
use warren_directive::request::{self, NewStorage, Request};
use warren_kit::{Key, Meta, Pass, Result};
use warren_plan::names::finalizer;
use warren_plan::outcome::{Fault, Stall, Step};
use warren_storage_common::status::publish;

use self::rights::Error;
use super::ownership::{children, disown, ensure, hand_to, let_go, owned_by, protect, remove};
use super::{Operator, allocation, breakdown, pinning};

/// On an instance that only one job can use at a time, the name of the consumer whose turn it is.
pub const TURN: &str = "warren.internal/turn";

pub async fn reconcile(
    operator: &Operator,
    pass: &Pass,
    mut instance: Arc<Instance>,
) -> Result<()> {
    let cache = &operator.instances;
    instance = kept::complete_record(operator, pass, &instance).await?;
    let is_unused = instance.spec.consumer_references.is_empty();
    let (expired, mut mount_paths) = (expiry::has_expired(pass, &instance), Vec::new());
    let outcome = if instance.is_deleting() {
        match dismantle(operator, pass, &instance).await {
            Ok(()) => {
                return cache.remove_finalizer(&instance, finalizer::PERSISTENT).await.map(drop);
            }
            stalled => stalled,
        }
    } else if is_unused && matches!(expired, Ok(true)) {
        tracing::info!("the persistent storage {} has expired", instance.key());
        return destroy(operator, &instance, |_| {}).await;
    } else {
        instance = cache.add_finalizer(&instance, finalizer::PERSISTENT).await?;
        protect_parts(operator, pass, &instance).await?;
        match instance.spec.kept {
            Some(_) => kept::tend(operator, pass, &instance).await.map(|paths| mount_paths = paths),
            None => provision(operator, pass, &instance).await,
        }
    };

    let storage = storage_of(operator, pass, &instance);
    let servers = children(&operator.servers, pass, &*instance).pop();
    let is_made = storage.as_ref().is_some_and(|storage| allocation::was_made(storage));
    let state = match is_going(&instance) && is_unused {
        true => PersistentState::Destroying,
        false if is_made => PersistentState::Active,
        false => PersistentState::Creating,
    };
    publish(cache, pass, &instance, outcome, |instance, verdict| {
        let status = instance.status.get_or_insert_default();
        (status.state, status.servers) = (state, servers.map(|servers| reference_to(&*servers)));
        status.mount_paths = mount_paths;
        let trouble = verdict.error.or_else(|| storage?.status.as_ref()?.error.clone());
        status.error = trouble.or(expired.err().map(|unreadable| unreadable.report()));
    })
    .await
}

async fn protect_parts(operator: &Operator, pass: &Pass, instance: &Instance) -> Result<()> {
    protect(&operator.nnf_storages, pass, instance).await?;
    protect(&operator.servers, pass, instance).await?;
    protect(&operator.storage_profiles, pass, instance).await
}

async fn provision(operator: &Operator, pass: &Pass, instance: &Arc<Instance>) -> Step {
    if storage_of(operator, pass, instance).is_some() {
        return Ok(());
    }
    let Request::Create(wanted) = Request::alone(&instance.spec.dw_directive)? else {
        return Err(
            request::Error::Unsupported("a directive other than create_persistent".into()).into()
        );
    };
    let (key, name) = (instance.key(), wanted.profile.as_deref());
    let profile =
        pinning::pin(&operator.storage_profiles, pass, owned_by(&**instance, &key), name).await?;
    breakdown::plan::sets(&wanted, Lifetime::Persistent, &profile.data)?;
    let pool = &profile.data.lustre_storage.standalone_mgt_pool_name;
    if wanted.storage_type == StorageType::Lustre && !pool.is_empty() {
        operator.instances.update(instance, |i| i.set_label(STANDALONE_MGT, pool)).await?;
    }
    let mut servers = Servers::default().with_metadata(owned_by(&**instance, &key));
    servers.add_finalizer(finalizer::SERVERS);
    mark_as_placing(&mut servers, instance);
    ensure(&operator.servers, pass, servers).await?;
    Ok(())
}

pub fn mark_as_placing(servers: &mut Servers, instance: &Instance) {
    servers.set_label(PERSISTENT_STORAGE_NAME, instance.name());
    servers.set_label(PERSISTENT_STORAGE_NAMESPACE, instance.namespace());
}

async fn dismantle(operator: &Operator, pass: &Pass, instance: &Instance) -> Step {
    if operator.instances.is_being_uninstalled().await? {
        let_go(&operator.accesses, pass, instance).await?;
        let_go(&operator.nnf_storages, pass, instance).await?;
        let_go(&operator.servers, pass, instance).await?;
        return Ok(let_go(&operator.storage_profiles, pass, instance).await?);
    }
    rights::check_unused(instance)?;
    kept::unmount(operator, pass, instance).await?;
    allocation::await_gone(&remove(&operator.nnf_storages, pass, instance).await?)?;
    if !remove(&operator.servers, pass, instance).await?.is_empty() {
        return Err(Stall::Waiting("its Servers to go".into()));
    }
    remove(&operator.storage_profiles, pass, instance).await?;
    Ok(())
}

/// The write comes first, and fails if a consumer has arrived since `instance` was read.
pub async fn destroy(
    operator: &Operator,
    instance: &Arc<Instance>,
    also: impl FnOnce(&mut Instance),
) -> Result<()> {
    let doom = |instance: &mut Instance| {
        instance.spec.state = DesiredPersistentState::Destroying;
        also(instance);
    };
    operator.instances.delete(&*operator.instances.update(instance, doom).await?).await
}

fn is_going(instance: &Instance) -> bool {
    instance.is_deleting() || instance.spec.state == DesiredPersistentState::Destroying
}

/// The instance, unless it is on its way out.
pub fn find(operator: &Operator, pass: &Pass, key: &Key) -> Result<Arc<Instance>, Error> {
    match operator.instances.get(pass, key) {
        None => Err(Error::Missing(key.clone())),
        Some(instance) if is_going(&instance) => Err(Error::Going(key.name.clone())),
        Some(instance) => Ok(instance),
    }
}

pub fn storage_of(
    operator: &Operator,
    pass: &Pass,
    instance: &Instance,
) -> Option<Arc<NnfStorage>> {
    children(&operator.nnf_storages, pass, instance).pop()
}

/// A consumer that has left holds nothing.
pub fn turn_holder(instance: &Instance) -> Option<&str> {
    let mut consumers = instance.spec.consumer_references.iter();
    instance.annotation(TURN).filter(|&holder| consumers.any(|c| c.name.as_deref() == Some(holder)))
}

pub fn is_active(instance: &Instance) -> bool {
    !is_going(instance)
        && instance.status.as_ref().is_some_and(|s| s.state == PersistentState::Active)
}

/// A new instance, with no owner.
pub fn describe(key: &Key, directive: &str, storage_type: StorageType, user: u32) -> Instance {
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

/// The instance that a `create_persistent` asks for. A new one belongs to `breakdown`, and goes
/// with it unless the job gets as far as making the storage.
pub async fn provide(
    operator: &Operator,
    pass: &Pass,
    breakdown: &DirectiveBreakdown,
    wanted: &NewStorage,
) -> Step<Arc<Instance>> {
    let (key, user) = (Key::new(breakdown.namespace(), &wanted.name), breakdown.spec.user_id);
    let existing = match find(operator, pass, &key) {
        Err(Error::Missing(_)) => {
            let mut instance = describe(&key, &breakdown.spec.directive, wanted.storage_type, user);
            hand_to(&mut instance, breakdown);
            instance.set_label(DIRECTIVE_INDEX, breakdown.label(DIRECTIVE_INDEX).unwrap_or("0"));
            return Ok(operator.instances.create(&instance).await?);
        }
        found => found?,
    };
    rights::check_owner(&existing, user)?;
    if existing.label(OWNER_UID).is_some_and(|owner| owner != breakdown.uid()) {
        return Err(Error::Contested(key.name).into());
    }
    rights::check_repeat(&existing, wanted)?;
    Ok(existing)
}

/// Lets the instance outlive the job that created it.
pub fn set_free(instance: &mut Instance) {
    disown(instance);
    instance.remove_label(DIRECTIVE_INDEX);
}

/// Keeps the instance from being destroyed until `consumer` is removed again.
pub async fn add_consumer(
    operator: &Operator,
    instance: &Arc<Instance>,
    consumer: ObjectReference,
) -> Step {
    if instance.spec.consumer_references.contains(&consumer) {
        return Ok(());
    }
    if !is_active(instance) {
        return Err(Error::NotMade(instance.name().into()).into());
    }
    let add = |instance: &mut Instance| {
        instance.spec.consumer_references.push(consumer);
        // It is about to hold data, whatever becomes of the job that created it.
        set_free(instance);
    };
    operator.instances.update(instance, add).await?;
    Ok(())
}

pub async fn remove_consumer(
    operator: &Operator,
    pass: &Pass,
    key: &Key,
    consumer: &ObjectReference,
) -> Step {
    if let Some(instance) = operator.instances.get(pass, key) {
        let remove =
            |i: &mut Instance| i.spec.consumer_references.retain(|other| other != consumer);
        operator.instances.update(&instance, remove).await?;
    }
    Ok(())
}
