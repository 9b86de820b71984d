use crate::crd::Column;
use crate::macros::{model, resource};

resource! {
    /// A server with the S3 API that jobs may stage from and to, with their users' own credentials.
    pub struct ObjectStore in site as "objectstores", global {
        /// Where it is.
        spec: ObjectStoreSpec,
    }
    columns: [
        Column::text("URL", ".spec.url"),
        Column::text("REGION", ".spec.region"),
        Column::text("BUCKETS", ".spec.buckets"),
        Column::AGE,
    ];
}

resource! {
    /// A source whose cached copies the members of a group share, where each would have their own.
    pub struct PublishedDataset in site as "publisheddatasets", global {
        /// Which source, and for whom.
        spec: PublishedDatasetSpec,
    }
    columns: [
        Column::text("SOURCE", ".spec.source"),
        Column::text("GROUP", ".spec.groupID"),
        Column::AGE,
    ];
}

model! {
    /// One server.
    pub struct ObjectStoreSpec {
        required {
            /// Its scheme, host and port, such as `https://s3.eu-west-1.amazonaws.com`.
            #[schemars(length(max = 512), pattern(r"^https?://[\]\[A-Za-z0-9._:-]+/?$"))]
            url: String,
        }
        optional {
            /// The region to sign requests for. Empty means the user's, or else `us-east-1`.
            #[schemars(length(max = 64))]
            region: String,
            /// The only buckets that jobs may use there. Empty means all.
            #[schemars(length(max = 1000))]
            buckets: Vec<String>,
            /// In PEM, the authorities to trust for it besides each node's own.
            #[schemars(length(max = 65_536))]
            ca_bundle: String,
        }
    }

    /// One publication.
    pub struct PublishedDatasetSpec {
        required {
            /// A path in a global file system or an `s3://` address, as `dataset` directives have it.
            #[schemars(length(max = 4096), pattern("^(/|s3://)"))]
            source: String,
            /// The group whose members share the copies.
            #[serde(rename = "groupID")]
            group_id: u32,
            /// The user who fetches and owns them, and so is trusted with what the group reads.
            #[serde(rename = "userID")]
            user_id: u32,
        }
    }
}
