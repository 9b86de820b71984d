//! Looking after an instance that holds a job's unsaved results.

use std::sync::Arc;

use warren_api::dws::{MountState, PersistentStorageInstance as Instance};
use warren_api::nnf::{AccessEnd, NnfAccess, NnfAccessSpec, NnfStorage};
use warren_api::reference_to;
use warren_kit::{Key, Meta, Pass, Result};
use warren_plan::kept::{EXPIRES, WARREN_RUN, results_in};
use warren_plan::layout::Layout;
use warren_plan::names::finalizer;
use warren_plan::outcome::Step;
use warren_plan::ownership::owned_by;
use warren_plan::shares::{allocations, shares};
use warren_plan::storage::{await_access, await_accesses_gone, on_storage_nodes};
use warren_plan::{mount_paths, persistent};

use crate::Operator;
use crate::ownership::{ensure, remove};

const MOST_PATHS: usize = 64;

/// Storage that was kept with no record was also given an expiry that nobody had chosen.
pub async fn complete_record(
    operator: &Operator,
    pass: &Pass,
    instance: &Arc<Instance>,
) -> Result<Arc<Instance>> {
    let complete = |instance: &mut Instance| {
        if let Some(kept) = results_in(instance).filter(|_| instance.spec.kept.is_none()) {
            let group = persistent::storage_of(&operator.view(pass), instance)
                .map(|storage| storage.spec.group_id);
            instance.spec.kept = Some(kept.with_group_id(group.unwrap_or(instance.spec.user_id)));
            instance.remove_annotation(EXPIRES);
        }
    };
    operator.instances.update(instance, complete).await
}

/// Seals the storage, and returns where it is mounted for its user to look at. Only a user of
/// `warren run` is on the storage node, and a job that uses the storage comes first.
pub async fn seal_and_mount(
    operator: &Operator,
    pass: &Pass,
    instance: &Instance,
) -> Step<Vec<String>> {
    let (Some(kept), Some(storage)) =
        (&instance.spec.kept, persistent::storage_of(&operator.view(pass), instance))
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
    let folder =
        mount_paths::of_directive(&operator.settings.jobs.server_mounts, instance.uid(), 0);
    let access = ensure(&operator.accesses, pass, access_to(&storage, instance, &folder)).await?;
    await_access(&access)?;
    if Layout::of_storage(&storage).is_job_wide() {
        return Ok(vec![folder]);
    }
    let shares = shares(&storage)?;
    let allocations = allocations(&shares).into_iter().take(MOST_PATHS);
    Ok(allocations.map(|own| format!("{folder}/{}", own.index_directory())).collect())
}

pub async fn unmount(operator: &Operator, pass: &Pass, instance: &Instance) -> Step {
    await_accesses_gone(&remove(&operator.accesses, pass, instance).await?)
}

fn access_to(storage: &NnfStorage, instance: &Instance, folder: &str) -> NnfAccess {
    let key = Key::new(instance.namespace(), format!("{}-servers", instance.name()));
    let spec = NnfAccessSpec::default()
        .with_desired_state(MountState::Mounted)
        .with_storage_reference(reference_to(storage))
        .with_user_id(storage.spec.user_id)
        .with_group_id(storage.spec.group_id)
        .with_teardown_state(AccessEnd::Teardown);
    let spec = on_storage_nodes(spec, storage, folder);
    let mut access = NnfAccess::default().with_metadata(owned_by(instance, &key)).with_spec(spec);
    access.add_finalizer(finalizer::ACCESS);
    access
}
