//! What a change in a Workflow's status means for the metrics and the Events. A job that goes
//! well gets no Event, as each would be one more write.

use std::sync::LazyLock;

use warren_api::dws::{StateStatus, Workflow, WorkflowStatus};
use warren_kit::metrics::{self, Durations};
use warren_kit::{Cache, time};

static STATE_SECONDS: LazyLock<Durations> = LazyLock::new(|| {
    metrics::register_durations("workflow_state_seconds", "How long jobs took to reach a state")
});

/// For a `workflow` whose status has just been written.
pub async fn spread(workflows: &Cache<Workflow>, before: &WorkflowStatus, workflow: &Workflow) {
    let Some(after) = &workflow.status else { return };
    if (before.state, before.status) == (after.state, after.status) {
        return;
    }
    match (after.state, after.status) {
        (Some(state), Some(StateStatus::Completed)) => {
            if let Some((asked, reached)) =
                after.desired_state_change.as_ref().zip(after.ready_change.as_ref())
            {
                let seconds = time::between(asked, reached).as_secs_f64();
                STATE_SECONDS.get_or_create(&vec![("state", state.as_str())]).observe(seconds);
            }
        }
        (Some(state), Some(trouble @ (StateStatus::Error | StateStatus::TransientCondition))) => {
            workflows
                .warn(workflow, trouble.as_str(), &format!("{state}: {}", after.message))
                .await;
        }
        _ => {}
    }
}
