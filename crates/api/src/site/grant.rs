use crate::crd::Column;
use crate::macros::{model, resource};

resource! {
    /// What the pods of one namespace may do beyond using scratch and their own claims. It has the
    /// name of that namespace.
    pub struct StorageGrant in site as "storagegrants", global {
        /// What is granted.
        spec: StorageGrantSpec,
    }
    columns: [
        Column::text("USERS", ".spec.userIDs"),
        Column::text("FILESYSTEMS", ".spec.fileSystems"),
        Column::AGE,
    ];
}

model! {
    /// Whom a namespace's pods may act as, and where.
    pub struct StorageGrantSpec {
        optional {
            /// The users as whom its pods may copy files and use persistent storage. The first is
            /// given to a pod that names none.
            #[serde(rename = "userIDs")]
            #[schemars(length(max = 10_000))]
            user_ids: Vec<u32>,
            /// The groups that they may have for that. The first is given to a pod that names none.
            #[serde(rename = "groupIDs")]
            #[schemars(length(max = 10_000))]
            group_ids: Vec<u32>,
            /// The `mountRoot` of each global file system that they may copy from and to.
            #[schemars(length(max = 100), inner(pattern("^/")))]
            file_systems: Vec<String>,
        }
    }
}
