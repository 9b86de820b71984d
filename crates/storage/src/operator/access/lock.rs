//! XFS mounted on two nodes at once is destroyed, so one access at a time holds the storage.

use std::sync::Arc;

use warren_api::nnf::{NnfAccess, NnfStorage};
use warren_kit::{Key, Meta, Pass};

use crate::operator::Operator;
use crate::outcome::{Stall, Step};

/// On the NnfStorage, `<name>/<namespace>` of the access.
const HOLDER: &str = "nnf.cray.hpe.com/access";

fn recorded(storage: &NnfStorage) -> Option<Key> {
    let (name, namespace) = storage.annotation(HOLDER)?.split_once('/')?;
    Some(Key::new(namespace, name))
}

/// The access that holds `storage`. One that no longer exists holds nothing.
pub fn holder(operator: &Operator, pass: &Pass, storage: &NnfStorage) -> Option<Key> {
    recorded(storage).filter(|holder| operator.accesses.get(pass, holder).is_some())
}

pub fn is_held_by(storage: &NnfStorage, access: &NnfAccess) -> bool {
    recorded(storage) == Some(access.key())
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
    if let Some(other) = holder(operator, pass, storage) {
        return Err(Stall::Waiting(format!("the NnfAccess {other} to unmount")));
    }
    let take = |storage: &mut NnfStorage| {
        if let Some(vanished) = recorded(storage) {
            storage.remove_finalizer(&vanished.name);
        }
        storage.set_annotation(HOLDER, format!("{}/{}", access.name(), access.namespace()));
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
