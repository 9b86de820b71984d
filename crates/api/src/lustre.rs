//! `lus.cray.hpe.com`: the global file systems that jobs stage data from and to.

use std::collections::BTreeMap;

use crate::crd::{Column, immutable, rules};
use crate::macros::{model, resource};

/// The API group.
pub const GROUP: &str = "lus.cray.hpe.com";
/// The version that these types read and write.
pub const VERSION: &str = "v1beta1";
/// The group and version, as in a manifest.
pub const API_VERSION: &str = "lus.cray.hpe.com/v1beta1";

/// Set to `true` on a file system whose `mountRoot` is an ordinary folder and not a mounted share.
pub const LOCAL_ANNOTATION: &str = "warren.internal/local";
/// Beside that, the mount point that `mountRoot` lay on when it was registered. No copy is made
/// while nothing is mounted there.
pub const MOUNT_POINT_ANNOTATION: &str = "warren.internal/mount-point";

resource! {
    /// A file system that outlives jobs and that every storage node can reach.
    pub struct LustreFileSystem in lustre as "lustrefilesystems" {
        /// Which file system this is, and where nodes find it.
        spec: LustreFileSystemSpec,
    }
    status(Subresource): LustreFileSystemStatus;
    columns: [
        Column::text("FSNAME", ".spec.name"),
        Column::text("MGSNIDS", ".spec.mgsNids"),
        Column::AGE,
        Column::text("MountRoot", ".spec.mountRoot").wide(),
        Column::text("StorageClass", ".spec.storageClassName").wide(),
    ];
}

model! {
    /// The identity and location of a global file system.
    pub struct LustreFileSystemSpec {
        required {
            /// Lustre's own name for the file system.
            #[schemars(length(min = 1, max = 8), extend("x-kubernetes-validations" = immutable()))]
            name: String,
            /// The management servers, as `host@net` items joined by `,` or `:`.
            #[schemars(extend("x-kubernetes-validations" = immutable()))]
            mgs_nids: String,
            /// The folder where nodes have it mounted. Copies may name any path beneath it.
            #[schemars(extend("x-kubernetes-validations" = rules(&[
                ("self.startsWith('/')", "must be an absolute path"),
                ("self == oldSelf", "may not change once the object exists"),
            ])))]
            mount_root: String,
        }
        defaulted {
            /// The storage class to put on its volumes and claims.
            #[schemars(extend("x-kubernetes-validations" = immutable()))]
            storage_class_name: String = "nnf-lustre-fs".to_owned(),
        }
        optional {
            /// The namespaces whose pods may mount it, by name.
            namespaces: BTreeMap<String, NamespaceAccess>,
        }
    }

    /// How one namespace may mount a global file system.
    pub struct NamespaceAccess {
        optional {
            /// Volume access modes, such as `ReadWriteMany`.
            modes: Vec<String>,
        }
    }

    /// The volumes and claims made for a global file system.
    pub struct LustreFileSystemStatus {
        optional {
            /// What exists for each namespace, by name.
            namespaces: BTreeMap<String, NamespaceAccessStatus>,
        }
    }

    /// The volumes and claims made for one namespace.
    pub struct NamespaceAccessStatus {
        optional {
            /// What exists for each access mode.
            modes: BTreeMap<String, AccessModeStatus>,
        }
    }

    /// The volume and claim for one namespace and access mode.
    pub struct AccessModeStatus {
        required {
            /// `Ready` once both exist, and `Pending` until then.
            state: String,
        }
        optional {
            /// The PersistentVolume.
            persistent_volume_ref: Option<NamedObject>,
            /// The PersistentVolumeClaim, in that namespace.
            persistent_volume_claim_ref: Option<NamedObject>,
            /// Why it is pending. Only warren has this field.
            message: String,
        }
    }

    /// An object whose kind and namespace go without saying.
    pub struct NamedObject {
        optional {
            /// Its name.
            name: String,
        }
    }
}
