//! How far a ClientMount has come, as the operator and an administrator's commands both read it.

use std::sync::Arc;

use warren_api::dws::{ClientMount, MountState};
use warren_kit::{Meta, Pass};
use warren_plan::nodes::NodeReport;
use warren_plan::outcome::Step;
use warren_plan::wait::Wait;

use crate::processes;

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

/// Whether its node says that the unmount waits for the job's processes.
pub fn is_occupied(client: &ClientMount) -> bool {
    !is_wanted(client) && client.status.as_ref().is_some_and(|it| !it.processes.is_empty())
}

/// Succeeds unless one of `clients` waits for its job's processes. A scheduler gives those time
/// to end, so that is no problem until the deadline.
pub fn await_processes(pass: &Pass, clients: &[Arc<ClientMount>]) -> Step {
    let mut occupied = Vec::from_iter(clients.iter().filter(|client| is_occupied(client)));
    occupied.sort_by_key(|client| &client.spec.node);
    let Some(status) = occupied.first().and_then(|it| it.status.as_ref()) else { return Ok(()) };
    let wait = Wait::Processes {
        nodes: occupied.iter().map(|client| client.spec.node.clone()).collect(),
        listed: processes::listed(&status.processes, status.process_count),
    };
    let overdue = wait.overdue(pass, "processes", "end them, and the job goes on");
    Err(overdue.map_or(wait.into(), Into::into))
}
