//! Sealing an NnfStorage, in three steps that never overlap. The accesses that may write let go.
//! Each node then makes its file systems whole and gives their unused space back. Only after that
//! is a node's part mounted again, for reading.

use std::sync::Arc;

use warren_api::dws::{Blocker, Mount};
use warren_api::nnf::labels::TARGET_OWNER_UID;
use warren_api::nnf::{NnfNodeStorage, NnfStorage};
use warren_kit::{Key, Meta, Pass, Result, finish_all};
use warren_plan::layout::Layout;
use warren_plan::nodes::{OnNode, await_nodes};
use warren_plan::outcome::{Stall, Step};
use warren_plan::storage::holders;
use warren_plan::wait::Wait;
use warren_storage_common::client_mounts::is_unmounted;

use crate::Operator;
use crate::ownership::children;

/// The NnfNodeStorages whose nodes have been told to seal them, and have not finished.
pub struct InProgress(Vec<Arc<NnfNodeStorage>>);

/// Tells the nodes to seal `storage`, if that is asked for and nothing can write to it any more.
pub async fn begin_if_due(operator: &Operator, pass: &Pass, storage: &NnfStorage) -> Result<()> {
    let parts = parts_to_seal(operator, pass, storage);
    let is_idle = || {
        let clients = operator.client_mounts.labelled(pass, TARGET_OWNER_UID, storage.uid());
        holders(&operator.view(pass), storage).is_empty() && clients.iter().all(|c| is_unmounted(c))
    };
    if !parts.is_empty() && (parts.iter().any(|part| part.spec.sealed) || is_idle()) {
        let seal = |part| operator.node_storages.update(part, |part| part.spec.sealed = true);
        finish_all(parts.iter().map(seal)).await?;
    }
    Ok(())
}

/// Whether `storage` is sealed, and has no writer left that a new mount could disturb.
pub fn is_begun(operator: &Operator, pass: &Pass, storage: &NnfStorage) -> bool {
    storage.spec.sealed && parts_to_seal(operator, pass, storage).iter().all(|it| it.spec.sealed)
}

/// Keeps a new access from taking hold of `storage`, which would put the sealing off for ever.
pub fn await_begun(operator: &Operator, pass: &Pass, storage: &NnfStorage) -> Step {
    if !storage.spec.sealed || is_begun(operator, pass, storage) {
        return Ok(());
    }
    Err(Stall::from(match holders(&operator.view(pass), storage).first() {
        Some(writer) => Wait::ObjectTo(Blocker::of(&**writer), "unmount, as it may write".into()),
        None => Wait::ObjectTo(Blocker::of(storage), "be sealed".into()),
    }))
}

pub fn in_progress(operator: &Operator, pass: &Pass, storage: &NnfStorage) -> InProgress {
    let mut parts = parts_to_seal(operator, pass, storage);
    parts.retain(|part| part.spec.sealed && !part.status.as_ref().is_some_and(|it| it.sealed));
    InProgress(parts)
}

/// A job-wide file system's servers keep their space and go on running, and only its clients are read-only.
fn parts_to_seal(
    operator: &Operator,
    pass: &Pass,
    storage: &NnfStorage,
) -> Vec<Arc<NnfNodeStorage>> {
    match storage.spec.sealed && Layout::of_storage(storage) == Layout::PerCompute {
        true => children(&operator.node_storages, pass, storage),
        false => Vec::new(),
    }
}

impl InProgress {
    /// Each node goes at its own pace, so that one that is down hides only its own part.
    pub fn holds_up(&self, mount: &Mount) -> bool {
        let device = mount.device.device_reference.as_ref();
        device.is_some_and(|it| {
            self.0.iter().any(|part| part.key() == Key::from(&it.object_reference))
        })
    }

    pub fn await_end(&self, pass: &Pass) -> Step {
        await_nodes(pass, "seal file systems", self.0.iter().map(|part| part.report(false)))
    }
}
