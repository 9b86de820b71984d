//! Whether a job's results can be trusted. Those that cannot are saved all the same, but they
//! replace no others. All of it is pure.

use warren_api::dws::{Workflow, WorkflowState};
use warren_meta::Meta;

use crate::kept::{KUBERNETES, WARREN_RUN};
use crate::names::{CUT_OFF_ANNOTATION, EXITED, FAILED_ANNOTATION};

/// Of a job that has run: whether its scheduler says that it failed, or it was [cut short](cut_short).
pub fn has_failed(workflow: &Workflow) -> bool {
    workflow.annotation(FAILED_ANNOTATION).is_some() || cut_short(workflow).is_some()
}

/// Whether the job is known not to have been killed in the middle of writing. Only warren's own
/// schedulers always say if a job has failed.
pub fn has_ended_by_itself(workflow: &Workflow) -> bool {
    let is_stock_plugins = workflow.label("origin") == Some("burst_buffer.lua");
    let would_be_told =
        [WARREN_RUN, KUBERNETES, "slurm"].contains(&&*workflow.spec.wlm_id) && !is_stock_plugins;
    cut_short(workflow).is_none()
        && workflow.annotation(FAILED_ANNOTATION).map_or(would_be_told, |how| how == EXITED)
}

/// Why some of what the job wrote may be missing from its storage, for people.
pub fn cut_short(workflow: &Workflow) -> Option<String> {
    let mut entries = workflow.status.iter().flat_map(|status| &status.drivers);
    let is_forced = entries.any(|it| it.watch_state == WorkflowState::PostRun && !it.completed);
    let cause = match workflow.annotation(CUT_OFF_ANNOTATION) {
        Some(compute) => format!("{compute} was cut off before it had unmounted"),
        None if is_forced => "PostRun did not finish".into(),
        None => return None,
    };
    Some(format!("the results may be incomplete, since {cause}"))
}

#[cfg(test)]
mod tests {
    use warren_api::dws::{DriverEntry, WorkflowStatus};

    use super::*;

    #[test]
    fn a_job_that_did_not_unmount_in_good_order_has_failed() {
        for (annotation, is_unmounted, is_failure, cause) in [
            ("other", true, false, None),
            (FAILED_ANNOTATION, true, true, None),
            (CUT_OFF_ANNOTATION, true, true, Some("c1 was cut off before it had unmounted")),
            ("other", false, true, Some("PostRun did not finish")),
        ] {
            let entry = DriverEntry::default().with_watch_state(WorkflowState::PostRun);
            let drivers = vec![entry.with_completed(is_unmounted)];
            let mut workflow = Workflow::default();
            workflow.status = Some(WorkflowStatus::default().with_drivers(drivers));
            workflow.set_annotation(annotation, "c1");
            let said = cut_short(&workflow);
            assert_eq!(said.as_ref().and_then(|it| it.split("since ").nth(1)), cause);
            assert_eq!(has_failed(&workflow), is_failure, "{annotation}");
        }
    }
}
