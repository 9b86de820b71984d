//! Which accesses hold an NnfStorage. Each has a finalizer of its own name on it. A file system
//! that two nodes would destroy by mounting it at once is held by one access at a time.

use std::sync::Arc;

use warren_api::nnf::{FileSystemType, NnfAccess, NnfStorage};
use warren_kit::{Key, Meta, Pass};
use warren_plan::outcome::{Stall, Step};

use crate::Operator;

/// On the NnfStorage, `<name>/<namespace>` of the access that has it to itself.
const HOLDER: &str = "nnf.cray.hpe.com/access";

/// Any number of accesses can read a sealed XFS, since none of them writes even its log.
pub fn is_exclusive(storage: &NnfStorage) -> bool {
    match storage.spec.file_system_type {
        FileSystemType::Xfs => !storage.spec.sealed,
        other => other == FileSystemType::Zfs,
    }
}

fn recorded(storage: &NnfStorage) -> Option<Key> {
    let (name, namespace) = storage.annotation(HOLDER)?.split_once('/')?;
    Some(Key::new(namespace, name))
}

/// The accesses that hold `storage`. One that no longer exists holds nothing.
pub fn holders(operator: &Operator, pass: &Pass, storage: &NnfStorage) -> Vec<Arc<NnfAccess>> {
    let named = storage.finalizers().iter().map(|name| Key::new(storage.namespace(), name));
    let keys = recorded(storage).map_or_else(|| named.collect(), |only| vec![only]);
    keys.iter().filter_map(|key| operator.accesses.get(pass, key)).collect()
}

pub fn is_held_by(storage: &NnfStorage, access: &NnfAccess) -> bool {
    match is_exclusive(storage) {
        true => recorded(storage) == Some(access.key()),
        false => storage.has_finalizer(access.name()),
    }
}

/// Nothing else would ever take off the finalizer of a sole holder that no longer exists.
pub fn forget_vanished(operator: &Operator, pass: &Pass, storage: &mut NnfStorage) {
    if let Some(gone) = recorded(storage).filter(|key| operator.accesses.get(pass, key).is_none()) {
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
    if let Some(other) = recorded(storage).filter(|key| operator.accesses.get(pass, key).is_some())
    {
        let content = storage.spec.file_system_type;
        return Err(Stall::Waiting(format!(
            "the NnfAccess {other} to unmount, as only one can have {content}"
        )));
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
