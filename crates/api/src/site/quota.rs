use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::crd::{Column, rules};
use crate::macros::{model, resource};

resource! {
    /// How much flash a job, a user and a group may hold. A cluster has one, called `default`.
    #[schemars(extend("x-kubernetes-validations" = rules(&[(
        "self.metadata.name == 'default'",
        "a cluster has one StorageQuota, whose name has to be default",
    )])))]
    pub struct StorageQuota in site as "storagequotas", global {
        /// The limits.
        spec: StorageQuotaSpec,
    }
    columns: [Column::AGE];
}

model! {
    /// The limits for everyone, and the exceptions. A limit that is not set does not apply.
    pub struct StorageQuotaSpec {
        optional {
            /// The limits of every user.
            each_user: Limits,
            /// The limits of every group, for all of its jobs together.
            each_group: Limits,
            /// By numeric user ID, the limits that replace those of `eachUser`.
            #[schemars(length(max = 10_000), extend("x-kubernetes-validations" = numeric_keys()))]
            users: BTreeMap<String, Limits>,
            /// By numeric group ID, the limits that replace those of `eachGroup`.
            #[schemars(length(max = 10_000), extend("x-kubernetes-validations" = numeric_keys()))]
            groups: BTreeMap<String, Limits>,
        }
    }

    /// The limits of one user or group. Each is a size such as `2TiB`, a share such as `25%`, or
    /// `unlimited`.
    pub struct Limits {
        optional {
            /// The storage that one job makes. A share is of all the pools together.
            job: Option<Limit>,
            /// Running jobs' storage, persistent storage and kept results together. A share is of
            /// all the pools together.
            total: Option<Limit>,
            /// Persistent storage and kept results. A share is of all the pools together.
            lasting: Option<Limit>,
            /// The same on any one storage node. A share is of that node's pool.
            lasting_per_node: Option<Limit>,
        }
    }
}

/// A size such as `2TiB`, a share such as `25%`, or `unlimited`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limit(pub String);

impl StorageQuota {
    /// The name of the one that counts.
    pub const NAME: &str = "default";
}

impl JsonSchema for Limit {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Limit".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let (size, share) =
            (r"[0-9]{1,9}(\.[0-9]{1,9})?[KMGTP]i?B?", r"(100|[0-9]{1,2}(\.[0-9]{1,4})?)%");
        json_schema!({ "type": "string", "pattern": format!("^({size}|{share}|unlimited)$") })
    }
}

/// A name would match nobody, as jobs carry only numbers.
fn numeric_keys() -> serde_json::Value {
    rules(&[(
        "self.all(id, id.matches('^(0|[1-9][0-9]{0,9})$'))",
        "each key has to be a numeric ID, as `id -u` or `id -g` prints it",
    )])
}
