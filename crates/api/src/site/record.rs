use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use crate::crd::Column;
use crate::dws::{Cause, StorageType, WorkflowState};
use crate::macros::{model, resource, words};

resource! {
    /// What one job used, and how it ended. It is made as the job's Workflow goes, and the oldest
    /// are deleted as new ones come.
    pub struct JobRecord in site as "jobrecords" {
        /// The record, which only warren writes.
        spec: JobRecordSpec,
    }
    columns: [
        Column::text("JOBID", ".spec.jobID"),
        Column::text("UID", ".spec.userID"),
        Column::text("OUTCOME", ".spec.outcome"),
        Column::AGE,
    ];
}

words! {
    /// How a job ended.
    pub enum Outcome {
        /// It was ended before it had been through every state.
        Cancelled = "Cancelled",
        /// All of its storage and staging went well, and its scheduler reported no failure.
        Completed = "Completed",
        /// Its storage or its staging failed.
        Failed = "Failed",
        /// Its scheduler reported that the job itself failed.
        CommandFailed = "CommandFailed",
        /// Its results were not saved, and stayed on the storage.
        ResultsKept = "ResultsKept",
    }
}

model! {
    /// The record of one job.
    pub struct JobRecordSpec {
        required {
            /// The name of the job's Workflow.
            workflow: String,
            /// The job's scheduler.
            #[serde(rename = "wlmID")]
            wlm_id: String,
            /// The scheduler's own identifier for the job.
            #[serde(rename = "jobID")]
            job_id: String,
            /// The job's user.
            #[serde(rename = "userID")]
            user_id: u32,
            /// That user's group.
            #[serde(rename = "groupID")]
            group_id: u32,
            /// How the job ended.
            outcome: Outcome,
        }
        optional {
            /// The state that did not finish, if one did not.
            interruption: Option<Interruption>,
            /// The outcome's cause, for people.
            message: String,
            /// The persistent or kept storage that holds results which were not saved.
            results_in: Vec<String>,
            /// When the Workflow was made.
            submitted: Option<MicroTime>,
            /// When it went.
            ended: Option<MicroTime>,
            /// What the job used.
            usage: JobUsage,
        }
    }

    /// A state that a job had not finished when it was ended.
    pub struct Interruption {
        required {
            /// The state.
            state: WorkflowState,
        }
        optional {
            /// Whether it had failed, and was not merely waiting.
            failed: bool,
            /// What held it up, as in a Workflow's `status.reason`.
            #[schemars(with = "Option<String>")]
            cause: Option<Cause>,
            /// The same, for people.
            message: String,
        }
    }

    /// What a job has used.
    pub struct JobUsage {
        optional {
            /// When its storage was mounted for it to run.
            started: Option<MicroTime>,
            /// The number of its computes.
            computes: usize,
            /// The storage that it asked to be made.
            storage: Vec<StorageUse>,
            /// What was copied in.
            staged_in: Staged,
            /// What was copied out.
            staged_out: Staged,
        }
    }

    /// The storage of one `jobdw` or `create_persistent`.
    pub struct StorageUse {
        required {
            /// Its name in the directive.
            name: String,
            /// Its type.
            #[serde(rename = "type")]
            storage_type: StorageType,
        }
        optional {
            /// The directive's capacity, which for most types is that of each compute.
            capacity_bytes: u64,
            /// What it took from all the pools, with its file systems' overhead.
            held_bytes: u64,
            /// The most that it was seen to hold on any compute, if that could be measured.
            peak_bytes: Option<u64>,
            /// Whether it ran out of space.
            ran_full: bool,
        }
    }

    /// The copies in one direction that have ended.
    pub struct Staged {
        optional {
            /// The bytes that they copied.
            bytes: u64,
            /// The time during which any of them ran.
            seconds: f64,
        }
    }
}
