//! Which accesses hold an NnfStorage. Each has a finalizer of its own name on it. A file system
//! that two nodes would destroy by mounting it at once is held by one access at a time.

use std::sync::Arc;

use warren_api::nnf::{NnfAccess, NnfStorage};
use warren_kit::{Meta, Pass};
use warren_plan::outcome::Step;
use warren_plan::storage::{HOLDER, is_exclusive, sole_holder};
use warren_plan::wait::{Wait, blocker};

use crate::Operator;

pub fn is_held_by(storage: &NnfStorage, access: &NnfAccess) -> bool {
    match is_exclusive(storage) {
        true => sole_holder(storage) == Some(access.key()),
        false => storage.has_finalizer(access.name()),
    }
}

/// Nothing else would ever take off the finalizer of a sole holder that no longer exists.
pub fn forget_vanished(operator: &Operator, pass: &Pass, storage: &mut NnfStorage) {
    if let Some(gone) =
        sole_holder(storage).filter(|key| operator.accesses.get(pass, key).is_none())
    {
        storage.remove_annotation(HOLDER);
        storage.remove_finalizer(&gone.name);
    }
}

pub async fn take(
    operator: &Operator,
    pass: &Pass,
    storage: &Arc<NnfStorage>,
    access: &NnfAccess,
) -> Step {
    if is_held_by(storage, access) {
        return Ok(());
    }
    if let Some(other) =
        sole_holder(storage).filter(|key| operator.accesses.get(pass, key).is_some())
    {
        let content = storage.spec.file_system_type;
        let task = format!("unmount, as only one can have {content}");
        return Err(Wait::ObjectTo(blocker::<NnfAccess>(&other), task).into());
    }
    let take = |storage: &mut NnfStorage| {
        forget_vanished(operator, pass, storage);
        if is_exclusive(storage) {
            storage.set_annotation(HOLDER, format!("{}/{}", access.name(), access.namespace()));
        }
        storage.add_finalizer(access.name());
    };
    operator.nnf_storages.update(storage, take).await?;
    Ok(())
}

pub async fn give_up(operator: &Operator, storage: &Arc<NnfStorage>, access: &NnfAccess) -> Step {
    let give_up = |storage: &mut NnfStorage| {
        storage.remove_annotation(HOLDER);
        storage.remove_finalizer(access.name());
    };
    operator.nnf_storages.update(storage, give_up).await?;
    Ok(())
}
