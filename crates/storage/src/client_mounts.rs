//! How far a ClientMount has come, as the operator and an administrator's commands both read it.

use warren_api::dws::{ClientMount, MountState};
use warren_kit::Meta;

use crate::outcome::NodeReport;

/// Whether its node is meant to have it mounted.
pub fn is_wanted(client: &ClientMount) -> bool {
    client.spec.desired_state == MountState::Mounted && !client.is_deleting()
}

pub fn is_unmounted(client: &ClientMount) -> bool {
    !is_wanted(client) && progress(client, MountState::Unmounted).done
}

/// A status that describes the other state counts for nothing, its error included.
pub fn progress(client: &ClientMount, state: MountState) -> NodeReport<'_> {
    let current = client.status.as_ref().filter(|status| {
        status.mounts.len() == client.spec.mounts.len()
            && status.mounts.iter().all(|m| m.state == state)
    });
    NodeReport {
        node: &client.spec.node,
        done: current.is_some_and(|status| status.all_ready)
            && !(client.is_deleting() && state == MountState::Mounted),
        error: current.and_then(|status| status.error.as_ref()),
    }
}
