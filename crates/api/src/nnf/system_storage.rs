use k8s_openapi::api::core::v1::ObjectReference;

use crate::dws::ResourceError;
use crate::macros::{model, resource, words};

resource! {
    /// Storage that an administrator sets up across the machine, with no job behind it.
    pub struct NnfSystemStorage in nnf as "nnfsystemstorages" {
        /// What to make, on which storage nodes, and for which computes.
        spec: NnfSystemStorageSpec,
    }
    status(Subresource): NnfSystemStorageStatus;
}

words! {
    /// Which of a storage node's computes are served, by index.
    pub enum ComputesTarget {
        /// Every one.
        All = "all",
        /// Those with an even index.
        Even = "even",
        /// Those with an odd index.
        Odd = "odd",
        /// Those in `computesPattern`.
        Pattern = "pattern",
    }

    /// The types that system storage can have.
    pub enum SystemStorageType {
        /// A bare block device.
        Raw = "raw",
        /// XFS.
        Xfs = "xfs",
        /// GFS2.
        Gfs2 = "gfs2",
    }
}

model! {
    /// The system storage to make.
    pub struct NnfSystemStorageSpec {
        required {
            /// The pinned NnfStorageProfile to build it with.
            storage_profile: ObjectReference,
            /// The bytes in each allocation.
            capacity: u64 = 1 << 30,
            /// One allocation for all of a storage node's computes, instead of one for each.
            shared: bool = true,
            /// When false, devices are attached to the computes but not mounted.
            make_client_mounts: bool = false,
            /// Whether to go ahead without computes that are offline.
            ignore_offline_computes: bool = false,
        }
        defaulted {
            /// What is put on each allocation.
            #[serde(rename = "type")]
            storage_type: SystemStorageType = SystemStorageType::Raw,
            /// Which of each storage node's computes are served.
            computes_target: ComputesTarget = ComputesTarget::All,
            /// Whether to pass over storage nodes that are disabled or not ready.
            exclude_disabled_rabbits: bool = false,
        }
        optional {
            /// The layout to draw nodes from. Empty means `default/default`.
            system_configuration: Option<ObjectReference>,
            /// Exactly these storage nodes, instead of the layout's.
            include_rabbits: Vec<String>,
            /// Storage nodes of the layout to leave out.
            exclude_rabbits: Vec<String>,
            /// Exactly these computes, instead of the layout's.
            include_computes: Vec<String>,
            /// Computes of the layout to leave out.
            exclude_computes: Vec<String>,
            /// The indices served when `computesTarget` is `pattern`.
            #[schemars(length(max = 16))]
            computes_pattern: Vec<usize>,
            /// Where computes mount it.
            client_mount_path: String,
        }
    }

    /// The condition of system storage.
    pub struct NnfSystemStorageStatus {
        required {
            /// Whether it is made, and available to its computes.
            ready: bool,
        }
        optional {
            /// Why not.
            error: Option<ResourceError>,
        }
    }
}
