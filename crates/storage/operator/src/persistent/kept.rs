//! Looking after an instance that holds a job's unsaved results.

use std::sync::Arc;

use warren_api::dws::{MountState, PersistentStorageInstance as Instance};
use warren_api::nnf::{AccessEnd, AccessTarget, NnfAccess, NnfAccessSpec, NnfStorage};
use warren_api::reference_to;
use warren_kit::{Key, Meta, Pass, Result};
use warren_plan::kept::{EXPIRES, WARREN_RUN, results_in};
use warren_plan::mount_paths;
use warren_plan::names::finalizer;
use warren_plan::outcome::{Step, await_child};

use super::storage_of;
use crate::allocation::layout;
use crate::ownership::{ensure, owned_by, remove};
use crate::{Operator, access};

const MOST_PATHS: usize = 64;

/// Storage that was kept with no record was also given an expiry that nobody had chosen.
pub async fn complete_record(
    operator: &Operator,
    pass: &Pass,
    instance: &Arc<Instance>,
) -> Result<Arc<Instance>> {
    let complete = |instance: &mut Instance| {
        if let Some(kept) = results_in(instance).filter(|_| instance.spec.kept.is_none()) {
            let group = storage_of(operator, pass, instance).map(|storage| storage.spec.group_id);
            instance.spec.kept = Some(kept.with_group_id(group.unwrap_or(instance.spec.user_id)));
            instance.remove_annotation(EXPIRES);
        }
    };
    operator.instances.update(instance, complete).await
}

/// Seals the storage, and returns where it is mounted for its user to look at. Only a user of
/// `warren run` is on the storage node, and a job that uses the storage comes first.
pub async fn tend(operator: &Operator, pass: &Pass, instance: &Instance) -> Step<Vec<String>> {
    let (Some(kept), Some(storage)) = (&instance.spec.kept, storage_of(operator, pass, instance))
    else {
        return Ok(Vec::new());
    };
    if !instance.spec.consumer_references.is_empty() {
        return unmount(operator, pass, instance).await.map(|()| Vec::new());
    }
    let storage = operator.nnf_storages.update(&storage, |it| it.spec.sealed = true).await?;
    if kept.wlm_id != WARREN_RUN {
        return Ok(Vec::new());
    }
    let folder = mount_paths::of_directive(&operator.settings.server_mounts, instance.uid(), 0);
    let access = ensure(&operator.accesses, pass, access_to(&storage, instance, &folder)).await?;
    let status = access.status.clone().filter(|_| !access.is_deleting()).unwrap_or_default();
    await_child(&*access, status.ready, status.error, &status.waiting_for)?;
    if layout::is_lustre(&storage) {
        return Ok(vec![folder]);
    }
    let shares = layout::shares(&storage)?;
    let allocations = layout::allocations(&shares).into_iter().take(MOST_PATHS);
    Ok(allocations.map(|own| format!("{folder}/{}", own.index_directory())).collect())
}

pub async fn unmount(operator: &Operator, pass: &Pass, instance: &Instance) -> Step {
    access::await_gone(&remove(&operator.accesses, pass, instance).await?)
}

fn access_to(storage: &NnfStorage, instance: &Instance, folder: &str) -> NnfAccess {
    let key = Key::new(instance.namespace(), format!("{}-servers", instance.name()));
    let spec = NnfAccessSpec::default()
        .with_desired_state(MountState::Mounted)
        .with_storage_reference(reference_to(storage))
        .with_user_id(storage.spec.user_id)
        .with_group_id(storage.spec.group_id)
        .with_target(AccessTarget::All)
        .with_mount_path(if layout::is_lustre(storage) { folder } else { "" })
        .with_mount_path_prefix(folder)
        .with_teardown_state(AccessEnd::Teardown);
    let mut access = NnfAccess::default().with_metadata(owned_by(instance, &key)).with_spec(spec);
    access.add_finalizer(finalizer::ACCESS);
    access
}
