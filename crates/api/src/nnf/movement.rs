use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use super::{CheckpointFindings, CheckpointStep, DatasetFindings, DatasetStep};
use crate::crd::Column;
use crate::dws::{Reason, ResourceError};
use crate::macros::{model, resource, words};
use crate::site::ObjectStoreSpec;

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

    /// Which symbolic links a copy replaces by what they lead to. None is followed out of the
    /// source's file system, and those that stay within the copied tree remain links.
    pub enum FollowedLinks {
        /// None.
        Nothing = "Nothing",
        /// Those that lead to a regular file.
        Files = "Files",
        /// Those that lead to a regular file or a folder.
        FilesAndFolders = "FilesAndFolders",
    }

    /// Why a job's results went into a folder of their own.
    pub enum DiversionCause {
        /// They would have replaced files that the job has no right to replace.
        Collision = "Collision",
        /// The usual folder is another user's.
        ForeignFolder = "ForeignFolder",
    }
}

model! {
    /// A request to copy.
    pub struct NnfDataMovementSpec {
        defaulted {
            /// Set to stop the copy. Files that were already whole may stay, and no partial one does.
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
            /// The user's other groups, in place of those that the node knows. Only warren has this
            /// field.
            groups: Option<Vec<u32>>,
            /// The NnfDataMovementProfile to follow. Empty means the default one.
            profile_reference: Option<ObjectReference>,
            /// Departures from that profile.
            user_config: Option<MovementConfig>,
            /// Set if this is one node's part in a copy on Lustre. Only warren has this field.
            part: Option<MovementPart>,
            /// If true, a source that does not exist is no failure. Only warren has this field.
            is_optional: bool,
            /// The links to follow. Empty means none. Only warren has this field.
            followed_links: Option<FollowedLinks>,
            /// Set if the source holds a job's results. Only warren has this field.
            results: Option<ResultRules>,
            /// If true, nothing is copied or created. It is only found out whether the user can
            /// write the destination and, if there is a source, where the results would land.
            /// Only warren has this field.
            check_only: bool,
            /// If true, the copy has no per-compute folder unless it is diverted. Only warren has
            /// this field.
            merge: bool,
            /// If true, a compute makes the copy from its own mount while the job runs. It has no
            /// finalizer, so that a dead compute holds nothing up. Only warren has this field.
            is_live: bool,
            /// Which round of a repeated copy this is, from 1. A round leaves out the files that
            /// are being written. Only warren has this field.
            round: u32,
            /// Set if the source is a job's state, and the destination a checkpoint's folder. Only
            /// warren has this field.
            checkpoint: Option<CheckpointStep>,
            /// Set if the source is a dataset's. Only warren has this field.
            dataset: Option<DatasetStep>,
            /// If true, what is written is read back and compared. Only warren has this field.
            verify: bool,
            /// If true, both ends may outlast the copy, so the node remembers what it has copied and
            /// later skips what is unchanged. Only warren has this field.
            may_recur: bool,
            /// The same copy as the node has made it for another compute, which is read in place of
            /// the source. Only warren has this field.
            original: Option<OriginalCopy>,
            /// For an end in an object store: the operator's answer to `status.publicKey`. Only
            /// warren has this field.
            store_access: Option<StoreAccess>,
        }
    }

    /// A copy that has succeeded.
    pub struct OriginalCopy {
        required {
            /// Its destination.
            destination: MovementEnd,
            /// Where it landed.
            copied_to: String,
        }
        optional {
            /// When it began.
            start_time: Option<MicroTime>,
        }
    }

    /// How one node may reach a bucket.
    pub struct StoreAccess {
        required {
            /// The node's public key.
            sealed_to: String,
        }
        optional {
            /// The user's credentials in base64, which only the holder of that key can open.
            sealed_credentials: String,
            /// The registered servers that may have the bucket.
            stores: Vec<ObjectStoreSpec>,
            /// Why the node gets no access, if it gets none.
            refusal: String,
        }
    }

    /// How a copy of a job's results treats what is at its destination. Nothing there is
    /// replaced unless `replaceable` covers it: the whole copy is diverted instead.
    pub struct ResultRules {
        optional {
            /// A folder to put between the destination and the copy, such as an array task's.
            subfolder: String,
            /// The name of the folder that a diverted copy goes into. Diversion 1 has this name,
            /// and later ones have `-2`, `-3` and so on added.
            diversion_folder: String,
            /// The first diversion to consider. With 0, the destination itself is tried first.
            first_diversion: u32,
            /// The files that may be replaced.
            replaceable: Vec<Arrivals>,
            /// The per-compute folders of the job's other computes, for a check to look at too.
            peers: Vec<String>,
            /// When the last copy into the source's storage ended, if there was one. A file that
            /// has changed since then was written by the job.
            staged_at: Option<MicroTime>,
            /// When the first round began, if the copy is a repeated one. What the rounds have
            /// brought is not copied again.
            first_round: Option<MicroTime>,
        }
    }

    /// The files that got their name or last changed in a span of time.
    pub struct Arrivals {
        optional {
            /// An absolute path that they lie at or beneath. Empty means anywhere.
            path: String,
            /// A pattern that narrows `path`, as in an end of a copy.
            pattern: String,
            /// The start of the span. Empty means that it has none.
            from: Option<MicroTime>,
            /// Its end. Empty means that it has none.
            until: Option<MicroTime>,
        }
    }

    /// That a job's results do not land in the usual place.
    pub struct Diversion {
        optional {
            /// Which of the diversion folders takes them, from 1.
            number: u32,
            /// Why. Empty if `firstDiversion` asked for it.
            cause: Option<DiversionCause>,
            /// One of the files or folders that were in the way.
            obstacle: String,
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
            /// The absolute path on the storage node. warren also takes `s3://BUCKET/KEY`, with no
            /// reference.
            path: String,
            /// The NnfStorage, LustreFileSystem or PersistentVolumeClaim that the path lies in.
            storage_reference: Option<ObjectReference>,
            /// For a source: copy only what matches this, beneath the folder `path`. It has `*`,
            /// `?`, `[...]` and `**`, and a backslash makes the next character plain. Only warren
            /// has this field.
            pattern: String,
            /// For a source in a job's storage: where the job had that storage mounted, which is
            /// what its absolute links name. Only warren has this field.
            mounted_at: String,
            /// For such a source: where the job had other storage that goes with it. A link into
            /// that fails the copy. Only warren has this field.
            other_storage: Vec<String>,
            /// For a source: the patterns of what to leave out. Only warren has this field.
            excluded: Vec<String>,
            /// For a source on a compute's own mount: its per-compute folder. Only warren has this
            /// field.
            node_folder: String,
            /// Set if the path lies in a pod's claim. Only warren has this field.
            claim: Option<HeldClaim>,
        }
    }

    /// A PersistentVolumeClaim that a pod of warren's keeps mounted on the node of a copy.
    pub struct HeldClaim {
        required {
            /// That pod's UID.
            holder: String,
            /// Where that pod has the claim.
            held_at: String,
            /// The start of the copy's path, which stands for the claim's top.
            root: String,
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
            /// What it waits for before it can begin. Only warren has this field.
            waiting_for: String,
            /// The same, for programs. Only warren has this field.
            reason: Option<Reason>,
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
            /// With `sourceMissing`, true if the job is known to have written no file to that
            /// storage. Only warren has this field.
            nothing_written: bool,
            /// Set if the results land in a folder of their own. Only warren has this field.
            diversion: Option<Diversion>,
            /// After a check, true if the folder of one of `peers` holds a file that may not be
            /// replaced. Only warren has this field.
            peers_may_collide: bool,
            /// What the job's user should know of a copy that succeeded, such as links that lead
            /// nowhere. Only warren has this field.
            warnings: Vec<String>,
            /// Where the copy lies, once it has succeeded. Only warren has this field.
            copied_to: String,
            /// With `createDestDir` off, true if the destination did not exist when the copy
            /// began. Only warren has this field.
            destination_was_absent: bool,
            /// What a step of a checkpoint has found. Only warren has this field.
            checkpoint: Option<CheckpointFindings>,
            /// What listing a dataset's source has found. Only warren has this field.
            dataset: Option<DatasetFindings>,
            /// The X25519 key, in base64, to which the node wants the credentials for an object
            /// store sealed. Only warren has this field.
            public_key: String,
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
            /// The bytes copied so far. A profile's own command gives them only at its end. Only
            /// warren has this field.
            bytes_copied: u64,
            /// The bytes that it has found so far. Only warren has this field.
            bytes_found: u64,
            /// The number of files that were left alone, as the destination had them already. Only
            /// warren has this field.
            unchanged: u64,
            /// True while the source is still being listed, so that more may be found. Only warren
            /// has this field.
            listing: bool,
        }
    }
}

impl NnfDataMovement {
    /// Whether the copy is over, however it ended.
    pub fn is_finished(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.state == Some(MovementState::Finished))
    }
}
