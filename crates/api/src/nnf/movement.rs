use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use crate::crd::Column;
use crate::dws::ResourceError;
use crate::macros::{model, resource, words};

resource! {
    /// One copy. The storage node in whose namespace it lies carries it out. In `nnf-dm-system`,
    /// the storage nodes of a Lustre file system do so together.
    pub struct NnfDataMovement in nnf as "nnfdatamovements" {
        /// What to copy, where to, and as whom.
        spec: NnfDataMovementSpec,
    }
    status(Subresource): NnfDataMovementStatus;
    columns: [
        Column::text("STATE", ".status.state"),
        Column::text("STATUS", ".status.status"),
        Column::ERROR,
        Column::AGE,
    ];
}

words! {
    /// Where a copy is in its life.
    pub enum MovementState {
        /// About to run.
        Starting = "Starting",
        /// Running.
        Running = "Running",
        /// Over, for good.
        Finished = "Finished",
    }

    /// How a copy ended.
    pub enum MovementResult {
        /// Everything was copied.
        Success = "Success",
        /// Something was not.
        Failed = "Failed",
        /// It could not be started as asked.
        Invalid = "Invalid",
        /// It was stopped.
        Cancelled = "Cancelled",
    }
}

model! {
    /// A request to copy.
    pub struct NnfDataMovementSpec {
        defaulted {
            /// Set to stop the copy. What was already copied stays.
            cancel: bool = false,
        }
        optional {
            /// What to copy.
            source: Option<MovementEnd>,
            /// Where to put it.
            destination: Option<MovementEnd>,
            /// The user whose permissions apply, and who owns the new files.
            user_id: u32,
            /// That user's primary group.
            group_id: u32,
            /// The NnfDataMovementProfile to follow. Empty means the default one.
            profile_reference: Option<ObjectReference>,
            /// Departures from that profile.
            user_config: Option<MovementConfig>,
            /// Set if this is one node's part in a copy on Lustre. Only warren has this field.
            part: Option<MovementPart>,
        }
    }

    /// One node's part in a copy on Lustre.
    pub struct MovementPart {
        optional {
            /// How many shares the files are divided into. 0 if they are not.
            shares: u32,
            /// The share to copy. Without one, this node finishes the whole copy.
            share: Option<u32>,
            /// When the first share began.
            since: Option<MicroTime>,
            /// The hosts for a command line's hostfile.
            hosts: Vec<String>,
        }
    }

    /// One end of a copy.
    pub struct MovementEnd {
        optional {
            /// The absolute path on the storage node.
            path: String,
            /// The NnfStorage or LustreFileSystem that the path lies in.
            storage_reference: Option<ObjectReference>,
        }
    }

    /// One copy's departures from its profile.
    pub struct MovementConfig {
        defaulted {
            /// Go through the motions without copying.
            dryrun: bool = false,
            /// Log the command's output even if it succeeds.
            log_stdout: bool = false,
            /// Keep the command's output in `status.message` even if it succeeds.
            store_stdout: bool = false,
        }
        optional {
            /// More options for `mpirun`, if the profile's command uses it.
            mpirun_options: String,
            /// More options for `dcp`, if the profile's command uses it.
            dcp_options: String,
            /// Replaces the profile's `slots`, unless negative.
            slots: Option<i64>,
            /// Replaces the profile's `maxSlots`, unless negative.
            max_slots: Option<i64>,
        }
    }

    /// How a copy is going, or how it went.
    pub struct NnfDataMovementStatus {
        optional {
            /// Where it is in its life.
            state: Option<MovementState>,
            /// How it ended, once it has.
            status: Option<MovementResult>,
            /// The cause of a failure.
            message: String,
            /// When it began.
            start_time: Option<MicroTime>,
            /// When it ended.
            end_time: Option<MicroTime>,
            /// How often it was taken up again because its node's agent had stopped.
            restarts: u32,
            /// Its progress and totals.
            command_status: Option<CommandStatus>,
            /// The cause of a failure, classified.
            error: Option<ResourceError>,
            /// True if it ended because the source does not exist. Only warren has this field.
            source_missing: bool,
            /// Where the copy lies, once it has succeeded. Only warren has this field.
            copied_to: String,
            /// With `createDestDir` off, true if the destination did not exist when the copy
            /// began. Only warren has this field.
            destination_was_absent: bool,
        }
    }

    /// The progress and totals of a copy.
    pub struct CommandStatus {
        optional {
            /// What is being run.
            command: String,
            /// The percentage of the bytes that has been copied.
            progress: Option<i32>,
            /// How long it has run, such as `1m5.002s`.
            elapsed_time: String,
            /// The latest line of progress.
            last_message: String,
            /// When that line appeared.
            last_message_time: Option<MicroTime>,
            /// The seconds that the whole copy took.
            seconds: String,
            /// The number of folders, files and links together.
            items: Option<i32>,
            /// The number of folders copied.
            directories: Option<i32>,
            /// The number of files copied.
            files: Option<i32>,
            /// The number of links copied.
            links: Option<i32>,
            /// The amount copied, such as `2.500 GiB (2684354560 bytes)`.
            data: String,
            /// The average speed, with the figures that it comes from.
            rate: String,
            /// The bytes that the built-in engine has copied so far. Only warren has this field.
            bytes_copied: u64,
            /// The bytes that it has found so far. Only warren has this field.
            bytes_found: u64,
        }
    }
}

impl NnfDataMovement {
    /// Whether the copy is over, however it ended.
    pub fn is_finished(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.state == Some(MovementState::Finished))
    }
}
