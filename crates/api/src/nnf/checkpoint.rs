use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use crate::macros::{model, words};

words! {
    /// What an NnfDataMovement does for a checkpoint.
    pub enum CheckpointAction {
        /// Copies one rank's part of the newest generation into the job's storage.
        Restore = "Restore",
        /// Notes each state that the running job has finished writing, until it is cancelled.
        Watch = "Watch",
        /// Copies one rank's state into a draft.
        Save = "Save",
        /// Makes the draft the newest generation.
        Publish = "Publish",
        /// Makes it a generation that no job resumes from, since it may be half-written.
        SetAside = "SetAside",
        /// Removes it.
        Discard = "Discard",
    }
}

model! {
    /// One step in restoring or saving a checkpoint.
    pub struct CheckpointStep {
        required {
            /// What to do.
            action: CheckpointAction,
            /// Tells the job from every other. It becomes part of a file's name.
            job: String,
            /// The folder that takes the job's generations if another job has added one meanwhile.
            diversion_folder: String,
            /// How many computes have a state of their own.
            ranks: u32,
        }
        optional {
            /// Which of those this is, from 0.
            rank: u32,
            /// The generation that the job began with.
            resumed: u32,
            /// The fingerprint of a state that need not be saved again.
            saved: Option<String>,
            /// A moment at which every rank has to have had the state that it saves.
            quiet_since: Option<MicroTime>,
            /// How many ranks have put a state into the draft.
            drafted: u32,
            /// When the last copy into the job's storage ended, if there was one.
            staged_at: Option<MicroTime>,
        }
    }

    /// What such a step has found.
    pub struct CheckpointFindings {
        optional {
            /// A hash of the names, lengths and times in the state that was restored, seen at rest
            /// or saved. It is hexadecimal, and empty for 0.
            fingerprint: String,
            /// When a watch found that the job had gone on after writing that state.
            seen_at: Option<MicroTime>,
            /// The generation that was restored.
            generation: u32,
            /// True if nothing was saved because the job was writing its state.
            was_busy: bool,
            /// True if the new generation is in the diversion folder.
            is_diverted: bool,
        }
    }
}

impl CheckpointFindings {
    /// The fingerprint as a number.
    pub fn hash(&self) -> u64 {
        u64::from_str_radix(&self.fingerprint, 16).unwrap_or(0)
    }
}
