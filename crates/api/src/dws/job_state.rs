use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use super::{Cause, KeptReason};
use crate::macros::model;
use crate::site::{Interruption, JobUsage, Staged};

model! {
    /// What warren has decided about a job and cannot work out again. Only warren writes it, and
    /// only warren has this field.
    pub struct JobState {
        required {
            /// The version of this record.
            version: u32 = JobState::VERSION,
        }
        optional {
            /// When each of the job's current waits began. Deadlines count from these times.
            waiting_since: BTreeMap<String, MicroTime>,
            /// True while the job's storage is being made again beside its computes.
            relocating: bool,
            /// True once a `grow=true` has set the storage's capacity, which it does only once.
            has_resized: bool,
            /// What becomes of the job's results. It is written before any storage is removed.
            verdict: Option<Verdict>,
            /// For a `destroy_persistent` that ran to its end, the UID of the storage to destroy.
            /// It is empty if there was none.
            destroys: Option<String>,
            /// The cause of a request that was turned down, and that is not to be made again.
            #[schemars(with = "Option<String>")]
            refused: Option<Cause>,
            /// True once the status describes the Workflow's deletion, and not its last state.
            deleting: bool,
            /// What the job's user may like to know of states that went well, the oldest first.
            notes: Vec<String>,
            /// From Proposal on, the bytes that the job's own storage takes for each compute.
            bytes_per_compute: u64,
            /// While the job waits for space or quota, the bytes that it needs on each storage node.
            demand: BTreeMap<String, u64>,
            /// How each copy that is repeated while the job runs stands, by its directive's index.
            rounds: BTreeMap<String, Rounds>,
            /// The node that lists the sources of the job's datasets, if no compute is attached to it.
            lister: String,
            /// What the job has used, as of the last state that ended.
            usage: JobUsage,
            /// The state that had not finished when Teardown or the deletion began.
            interruption: Option<Interruption>,
        }
    }

    /// The rounds of one repeated copy.
    pub struct Rounds {
        optional {
            /// How many are over.
            count: u32,
            /// When the first began.
            first_began: Option<MicroTime>,
            /// When the last ended.
            last_ended: Option<MicroTime>,
            /// When the last ended that saved what there was.
            last_saved: Option<MicroTime>,
            /// True if the last found the job writing its checkpoint, so that the next comes early.
            was_busy: bool,
            /// The diversion that the rounds go into, or 0.
            diversion: u32,
            /// Why they do not save, for people.
            problem: String,
            /// What they have copied.
            staged: Staged,
        }
    }

    /// What Teardown has decided about a job's results. It is final.
    pub struct Verdict {
        optional {
            /// The storage that has to stay.
            unsaved: Vec<Unsaved>,
            /// What the user should know of the copies that succeeded during Teardown.
            remarks: Vec<String>,
        }
    }

    /// Storage whose results were not saved.
    pub struct Unsaved {
        required {
            /// The index of its `jobdw` or `persistentdw`.
            storage: usize,
            /// Why they were not saved.
            reason: KeptReason,
        }
        optional {
            /// What went wrong with the copy.
            message: String,
            /// The `copy_out` directives that are still owed. It is absent if they would not save
            /// everything.
            copies: Option<Vec<usize>>,
        }
    }
}

impl JobState {
    /// The version that this release writes, and the latest that it reads.
    pub const VERSION: u32 = 1;
}
