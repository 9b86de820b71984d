//! When a copy counts as having saved what it was given.

use warren_api::dws::{DriverStatus, Workflow, WorkflowState};
use warren_api::nnf::{MovementResult, NnfDataMovement};

use crate::directive::container::is_container;
use crate::names::DRIVER;

/// Whether the copy has left nothing behind that it should have taken.
pub fn is_safe(movement: &NnfDataMovement) -> bool {
    let status = movement.status.as_ref();
    status.is_some_and(|status| {
        status.status == Some(MovementResult::Success) || status.source_missing
    })
}

/// Whether the job's containers have failed PostRun, which nothing can mend and no copy can follow.
pub fn is_stage_out_barred(workflow: &Workflow) -> bool {
    workflow.status.iter().flat_map(|status| &status.drivers).any(|entry| {
        (entry.driver_id == DRIVER && entry.watch_state == WorkflowState::PostRun)
            && entry.status == Some(DriverStatus::Error)
            && workflow.spec.dw_directives.get(entry.dwd_index).is_some_and(|it| is_container(it))
    })
}
