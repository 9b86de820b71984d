//! The operator's part in a file system that all of a job's computes share.
//!
//! Space is reserved and freed as for any storage. An engine does the three things here: it builds
//! its servers on that space, tells clients how to mount it, and takes its servers down. A second
//! engine is a module beside `lustre`, and an arm in each function.

mod lustre;

use warren_api::dws::Mount;
use warren_api::nnf::{NnfStorage, NnfStorageProfileData, NnfStorageStatus};
use warren_kit::Pass;
use warren_plan::layout::Engine;
use warren_plan::outcome::Step;

pub use self::lustre::mgs::name_for_external_mgs;
use crate::Operator;
use crate::file_systems::Site;

/// Succeeds once the file system serves clients and belongs to its user. What a client needs in
/// order to find it goes into `status`.
pub async fn build(engine: Engine, site: &Site<'_>, status: &mut NnfStorageStatus) -> Step {
    match engine {
        Engine::Lustre => lustre::build::build(site, status).await,
    }
}

/// The mount that a client is given, but for its path and its owner.
pub fn mount(
    engine: Engine,
    storage: &NnfStorage,
    profile: &NnfStorageProfileData,
    is_for_computes: bool,
) -> Mount {
    match engine {
        Engine::Lustre => {
            let lines = &profile.lustre_storage;
            lustre::build::mount(storage, &storage.status.clone().unwrap_or_default())
                .with_commandline(if is_for_computes {
                    &lines.mount_compute
                } else {
                    &lines.mount_rabbit
                })
        }
    }
}

/// Succeeds once no server of the file system is left. Its clients have unmounted by now.
pub async fn dismantle(
    engine: Engine,
    operator: &Operator,
    pass: &Pass,
    storage: &NnfStorage,
) -> Step {
    match engine {
        Engine::Lustre => lustre::remove_targets(operator, pass, storage).await,
    }
}
