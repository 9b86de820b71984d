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
    }

    /// What should become of persistent storage.
    pub enum DesiredPersistentState {
        /// It should exist.
        Active = "Active",
        /// It should take no new users, and go.
        Destroying = "Destroying",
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
            /// Why it is not as asked.
            error: Option<ResourceError>,
        }
    }
}
