use k8s_openapi::api::core::v1::ObjectReference;

use super::ResourceError;
use crate::crd::Column;
use crate::macros::{model, resource, words};

resource! {
    /// Storage that outlives the job that made it.
    pub struct PersistentStorageInstance in dws as "persistentstorageinstances" {
        /// What it is, whose it is, and who is using it.
        spec: PersistentStorageInstanceSpec,
    }
    status(Subresource): PersistentStorageInstanceStatus;
    columns: [Column::ERROR, Column::AGE];
}

words! {
    /// The types of storage that a directive can ask for.
    pub enum StorageType {
        /// A bare block device for each compute.
        Raw = "raw",
        /// An XFS file system for each compute.
        Xfs = "xfs",
        /// A GFS2 file system for each compute, which its storage node can mount too.
        Gfs2 = "gfs2",
        /// One Lustre file system for all computes.
        Lustre = "lustre",
        /// One file system for all computes, on ordinary servers. Only warren has this type.
        Shared = "shared",
    }

    /// What should become of persistent storage.
    pub enum DesiredPersistentState {
        /// It should exist.
        Active = "Active",
        /// It should take no new users, and go.
        Destroying = "Destroying",
    }

    /// Why a job's results were not saved.
    pub enum KeptReason {
        /// A copy failed.
        CopyFailed = "CopyFailed",
        /// A copy was cancelled.
        CopyCancelled = "CopyCancelled",
        /// The job ended before a copy began.
        NeverCopied = "NeverCopied",
        /// A copy's source does not exist, though the job wrote something.
        NoSource = "NoSource",
        /// A compute lost its link to the storage before it had unmounted, so what was copied may be
        /// incomplete.
        LinkLost = "LinkLost",
    }

    /// Where persistent storage is in its life.
    pub enum PersistentState {
        /// Not usable yet.
        Creating = "Creating",
        /// Usable.
        Active = "Active",
        /// On its way out.
        Destroying = "Destroying",
        /// Usable, but in need of attention. warren never says so.
        Degraded = "Degraded",
    }
    later "Degraded"
}

model! {
    /// The description of persistent storage.
    pub struct PersistentStorageInstanceSpec {
        required {
            /// The name by which directives refer to it.
            name: String,
            /// Its type.
            fs_type: StorageType,
            /// The directive that created it.
            dw_directive: String,
            /// The user who created it.
            #[serde(rename = "userID")]
            user_id: u32,
            /// What should become of it.
            state: DesiredPersistentState,
        }
        optional {
            /// What is using it. It is not destroyed while any remain.
            consumer_references: Vec<ObjectReference>,
            /// Set if this was a job's own storage, and is kept because its results were not
            /// saved. Only warren has this field.
            kept: Option<KeptResults>,
        }
    }

    /// The job whose results kept storage holds, and what it takes to save them.
    pub struct KeptResults {
        optional {
            /// The name of the job's Workflow.
            workflow: String,
            /// The job's scheduler.
            #[serde(rename = "wlmID")]
            wlm_id: String,
            /// The scheduler's own identifier for the job.
            #[serde(rename = "jobID")]
            job_id: String,
            /// The job's primary group.
            #[serde(rename = "groupID")]
            group_id: u32,
            /// Why the results were not saved. Empty if that was not recorded.
            reason: Option<KeptReason>,
            /// The cause, in words.
            message: String,
            /// True if the job failed, or did not come to a proper end.
            job_failed: bool,
            /// The directives of a job that makes the copies that are still owed.
            directives: Vec<String>,
            /// The annotation `warren.internal/submission` for that job.
            submission: String,
        }
    }

    /// The condition of persistent storage.
    pub struct PersistentStorageInstanceStatus {
        required {
            /// Where it is in its life.
            state: PersistentState,
        }
        optional {
            /// The Servers that says where it lies.
            servers: Option<ObjectReference>,
            /// Where the storage nodes have kept storage mounted for reading, if they do. At most
            /// 64 places are listed. Only warren has this field.
            mount_paths: Vec<String>,
            /// Why it is not as asked.
            error: Option<ResourceError>,
        }
    }
}

impl KeptReason {
    /// A clause that says it.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::CopyFailed => "a copy_out failed",
            Self::CopyCancelled => "a copy_out was cancelled",
            Self::NeverCopied => "the job ended before its copy_out began",
            Self::NoSource => "a copy_out found no source",
            Self::LinkLost => "a compute lost its link to the storage",
        }
    }
}

impl KeptResults {
    /// Whether the results can be saved only by naming a new destination, as the job's own
    /// copies are not known or would fail again.
    pub fn needs_destination(&self) -> bool {
        self.directives.is_empty() || self.reason == Some(KeptReason::NoSource)
    }
}
