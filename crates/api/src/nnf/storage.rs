use k8s_openapi::api::core::v1::ObjectReference;

use crate::crd::Column;
use crate::dws::{Reason, ResourceError, StorageType};
use crate::macros::{model, resource, words};

resource! {
    /// All the storage of one directive, over all of its storage nodes.
    pub struct NnfStorage in nnf as "nnfstorages" {
        /// What to make, and where.
        spec: NnfStorageSpec,
    }
    status(Subresource): NnfStorageStatus;
    columns: [Column::READY, Column::AGE, Column::ERROR];
}

words! {
    /// What is put on an allocation.
    pub enum FileSystemType {
        /// Nothing.
        Raw = "raw",
        /// A plain logical volume.
        Lvm = "lvm",
        /// A ZFS dataset.
        Zfs = "zfs",
        /// XFS.
        Xfs = "xfs",
        /// GFS2.
        Gfs2 = "gfs2",
        /// A Lustre target.
        Lustre = "lustre",
        /// A server of a shared file system. Only warren has this type.
        Shared = "shared",
    }

    /// The roles of Lustre's targets.
    pub enum LustreTarget {
        /// Management.
        Mgt = "mgt",
        /// Metadata.
        Mdt = "mdt",
        /// Management and metadata together.
        MgtMdt = "mgtmdt",
        /// File contents.
        Ost = "ost",
    }

    /// The local file system beneath a Lustre target.
    pub enum BackFs {
        /// Lustre's variant of ext4.
        Ldiskfs = "ldiskfs",
        /// ZFS.
        Zfs = "zfs",
    }
}

model! {
    /// The storage to make.
    pub struct NnfStorageSpec {
        required {
            /// The sets of like allocations. Only `lustre` and `shared` need more than one.
            allocation_sets: Vec<AllocationSet>,
            /// The user who owns the storage.
            #[serde(rename = "userID")]
            user_id: u32,
            /// The group that owns it.
            #[serde(rename = "groupID")]
            group_id: u32,
        }
        defaulted {
            /// What is put on each allocation.
            file_system_type: FileSystemType = FileSystemType::Raw,
        }
        optional {
            /// Once true, the storage is mounted only for reading, and gives the space that it
            /// does not use back to its pools. Only warren has this field.
            sealed: bool,
        }
    }

    /// Like allocations on one or more storage nodes.
    pub struct AllocationSet {
        required {
            /// The set's label, such as `xfs`.
            name: String,
            /// The bytes in each allocation.
            capacity: u64,
            /// Whether a node's allocations are reserved as one piece.
            shared_allocation: bool,
            /// The storage nodes.
            nodes: Vec<AllocationNode>,
        }
        optional {
            /// For Lustre, the role of these targets.
            target_type: Option<LustreTarget>,
            /// For Lustre, the local file system beneath them.
            back_fs: Option<BackFs>,
            /// For Lustre, the address of a management server that already exists.
            mgs_address: String,
            /// For Lustre, the persistent storage that provides that server.
            persistent_mgs_reference: Option<ObjectReference>,
        }
    }

    /// One storage node's share of a set.
    pub struct AllocationNode {
        required {
            /// The node.
            name: String,
            /// How many allocations it holds.
            count: usize,
        }
    }

    /// How much of the storage exists.
    pub struct NnfStorageStatus {
        optional {
            /// Whether all of it can be used.
            ready: bool,
            /// One entry for each set in the spec, in the same order.
            allocation_sets: Vec<AllocationSetStatus>,
            /// What it has been waiting for, when that takes a while. Only warren has this field.
            waiting_for: String,
            /// The same, for programs. Only warren has this field.
            reason: Option<Reason>,
            /// The NnfNodeStorages that have been in use, and are never made afresh. Only warren
            /// has this field.
            made: Vec<String>,
            /// The first failure among its nodes.
            error: Option<ResourceError>,
            /// For Lustre, the file system's name.
            #[schemars(length(max = 8))]
            file_system_name: String,
            /// For Lustre, the management server's address.
            mgs_address: String,
            /// For Lustre, the NnfLustreMGT that gave the name.
            lustre_mgt_reference: Option<ObjectReference>,
            /// For Lustre, where each target lies.
            lustre_components: LustreComponents,
        }
    }

    /// How much of one set exists.
    pub struct AllocationSetStatus {
        required {
            /// The block allocations that have space. A shared one counts once.
            allocation_count: usize,
        }
        optional {
            /// Whether all of its file systems are made.
            ready: bool,
        }
    }

    /// The nodes under a Lustre file system.
    pub struct LustreComponents {
        optional {
            /// The node of each management target.
            mgts: Vec<String>,
            /// The node of each metadata target.
            mdts: Vec<String>,
            /// The node of each combined target.
            mgtmdts: Vec<String>,
            /// The node of each object target.
            osts: Vec<String>,
            /// All of these nodes, each once.
            nnf_nodes: Vec<String>,
        }
    }
}

impl From<StorageType> for FileSystemType {
    fn from(storage_type: StorageType) -> Self {
        match storage_type {
            StorageType::Raw => Self::Raw,
            StorageType::Xfs => Self::Xfs,
            StorageType::Gfs2 => Self::Gfs2,
            StorageType::Lustre => Self::Lustre,
            StorageType::Shared => Self::Shared,
        }
    }
}
