use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{DriverStatus, JobState, Reason, StateStatus, WorkflowState, workflow_rules};
use crate::crd::{Column, immutable};
use crate::macros::{model, resource};

resource! {
    /// One job's storage, from proposal to teardown. The scheduler asks for each state in turn,
    /// and waits until the status shows that state as ready.
    #[schemars(extend("x-kubernetes-validations" = workflow_rules::workflow()))]
    pub struct Workflow in dws as "workflows" {
        /// The job, its directives, and the state that the scheduler wants next.
        spec: WorkflowSpec,
    }
    status(Inline): WorkflowStatus;
    columns: [
        Column::text("STATE", ".status.state"),
        Column::READY,
        Column::text("STATUS", ".status.status"),
        Column::text("JOBID", ".spec.jobID"),
        Column::AGE,
        Column::text("DESIREDSTATE", ".spec.desiredState").wide(),
        Column::new("DESIREDSTATECHANGE", "date", ".status.desiredStateChange").wide(),
        Column::text("ELAPSEDTIMELASTSTATE", ".status.elapsedTimeLastState").wide(),
        Column::text("UID", ".spec.userID").wide(),
        Column::text("GID", ".spec.groupID").wide(),
    ];
}

model! {
    /// What the scheduler asks of a workflow.
    #[schemars(extend("x-kubernetes-validations" = workflow_rules::spec()))]
    pub struct WorkflowSpec {
        required {
            /// The state to reach. It moves on by one once the last is ready, or jumps to Teardown.
            desired_state: WorkflowState,
            /// Names the scheduler that made the workflow.
            #[serde(rename = "wlmID")]
            #[schemars(extend("x-kubernetes-validations" = immutable()))]
            wlm_id: String,
            /// The scheduler's own identifier for the job.
            #[serde(rename = "jobID")]
            #[schemars(extend("x-kubernetes-validations" = immutable()))]
            job_id: IntOrString,
            /// The user who owns the storage, and as whom data is copied.
            #[serde(rename = "userID")]
            #[schemars(extend("x-kubernetes-validations" = immutable()))]
            user_id: u32,
            /// That user's primary group.
            #[serde(rename = "groupID")]
            #[schemars(extend("x-kubernetes-validations" = immutable()))]
            group_id: u32,
            /// The job's `#DW` lines.
            #[schemars(
                length(max = Workflow::MAX_DIRECTIVES),
                inner(length(max = Workflow::MAX_DIRECTIVE_LENGTH)),
                extend("x-kubernetes-validations" = immutable())
            )]
            dw_directives: Vec<String>,
        }
        defaulted {
            /// With Teardown, gives up the job's results: copies are stopped, and nothing is kept.
            hurry: bool = false,
            /// Ends the current state at once, without the nodes that have not finished it. It is
            /// cleared when the next state begins.
            force_ready: bool = false,
        }
    }

    /// How far a workflow has come.
    #[schemars(extend("x-kubernetes-validations" = workflow_rules::status()))]
    pub struct WorkflowStatus {
        required {
            /// Whether every driver has finished `state`.
            ready: bool,
        }
        optional {
            /// The state being worked on, or reached.
            state: Option<WorkflowState>,
            /// The worst of the drivers' statuses in this state.
            status: Option<StateStatus>,
            /// What the worst-off driver has to say, and about which directive.
            message: String,
            /// What the state waits for, or why it has failed. Only warren has this field.
            reason: Option<Reason>,
            /// Variables for the job's environment.
            env: BTreeMap<String, String>,
            /// One entry for each directive, driver and state in which that driver has work.
            #[schemars(length(max = 2048))]
            drivers: Vec<DriverEntry>,
            /// The storage requirements that the scheduler has to place.
            directive_breakdowns: Vec<ObjectReference>,
            /// Where the scheduler lists the job's compute nodes.
            computes: Option<ObjectReference>,
            /// When work on `state` began.
            desired_state_change: Option<MicroTime>,
            /// When a state last became ready.
            ready_change: Option<MicroTime>,
            /// How long that state took, such as `1.503217s`.
            elapsed_time_last_state: String,
            /// All that the directives name in `requires=`.
            requires: Vec<String>,
            /// Where another driver has put a token for the job. warren makes none.
            workflow_token: Option<WorkflowToken>,
            /// warren's own record of the job.
            warren: Option<JobState>,
        }
    }

    /// A Secret whose key `token` the scheduler passes to the job.
    pub struct WorkflowToken {
        required {
            /// The Secret's name.
            secret_name: String,
            /// Its namespace.
            secret_namespace: String,
        }
    }

    /// One driver's work on one directive in one state.
    #[schemars(extend("x-kubernetes-validations" = workflow_rules::entry()))]
    pub struct DriverEntry {
        required {
            /// The driver that owns this entry.
            #[serde(rename = "driverID")]
            driver_id: String,
            /// The directive's position in `dwDirectives`, from 0.
            dwd_index: usize,
            /// The state in which the work is done.
            watch_state: WorkflowState,
            /// Whether the work is done. It never turns false again.
            completed: bool,
            /// For the driver's own use: an identifier of its task.
            #[serde(rename = "taskID")]
            task_id: String,
            /// For the driver's own use: its latest heartbeat.
            #[serde(rename = "lastHB")]
            last_heartbeat: i64,
        }
        optional {
            /// How the work is going.
            status: Option<DriverStatus>,
            /// What is awaited or what went wrong, for the job's author.
            message: String,
            /// What went wrong, in full.
            error: String,
            /// When the work was done.
            complete_time: Option<MicroTime>,
        }
    }
}

impl WorkflowStatus {
    /// Whether the current state has an error, which may yet pass.
    pub fn has_failed(&self) -> bool {
        matches!(self.status, Some(StateStatus::Error | StateStatus::TransientCondition))
    }
}

impl Workflow {
    /// The most directives that a workflow may have.
    pub const MAX_DIRECTIVES: usize = 100;
    /// The most characters in one directive: room for two paths of the longest kind.
    pub const MAX_DIRECTIVE_LENGTH: usize = 8448;

    /// Whether all the work of `state` is done and the workflow is still in it.
    pub fn has_reached(&self, state: WorkflowState) -> bool {
        self.status.as_ref().is_some_and(|status| status.ready && status.state == Some(state))
    }
}
