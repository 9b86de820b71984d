//! Lustre, as the engine of a job-wide file system.

pub mod build;
pub mod mgs;

use warren_api::nnf::labels::ALLOCATION_SET_OST0;
use warren_api::nnf::{NnfNodeStorage, NnfStorage};
use warren_kit::{Key, Meta, Pass};
use warren_plan::lustre::is_mgt;
use warren_plan::outcome::Step;
use warren_plan::wait::{Wait, blocker};

use crate::Operator;
use crate::file_systems::remove_if;
use crate::ownership::{children, remove_from_nodes};

/// Removes the targets in the reverse of the order in which they were made.
pub async fn remove_targets(operator: &Operator, pass: &Pass, storage: &NnfStorage) -> Step {
    remove_from_nodes(&operator.client_mounts, pass, storage, "unmount").await?;
    remove_if(operator, pass, storage, |made| made.label(ALLOCATION_SET_OST0).is_some()).await?;
    let has_mgt = |made: &NnfNodeStorage| made.spec.lustre_storage.target_type.is_some_and(is_mgt);
    remove_if(operator, pass, storage, |made| !has_mgt(made)).await?;
    mgs::leave(operator, pass, storage).await?;
    let own = children(&operator.mgts, pass, storage);
    if let Some(other) = own.iter().flat_map(|mgt| &mgt.spec.claim_list).next() {
        let other = Wait::Deletion(blocker::<NnfStorage>(&Key::from(other)));
        return Err(other.followed_by(", as it uses this management server").into());
    }
    remove_if(operator, pass, storage, |_| true).await
}
