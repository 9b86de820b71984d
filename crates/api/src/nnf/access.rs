use k8s_openapi::api::core::v1::ObjectReference;
use schemars::{Schema, SchemaGenerator, json_schema};

use crate::crd::Column;
use crate::dws::{MountState, Reason, ResourceError};
use crate::macros::{model, resource, words};

resource! {
    /// Makes one NnfStorage available to a group of nodes.
    pub struct NnfAccess in nnf as "nnfaccesses" {
        /// The storage, the nodes, and whether they should have it mounted.
        spec: NnfAccessSpec,
    }
    status(Subresource): NnfAccessStatus;
    columns: [
        Column::text("DESIREDSTATE", ".spec.desiredState"),
        Column::text("STATE", ".status.state"),
        Column::READY,
        Column::ERROR,
        Column::AGE,
    ];
}

words! {
    /// Which of a storage node's allocations each client gets.
    pub enum AccessTarget {
        /// One of its own.
        Single = "single",
        /// Every one.
        All = "all",
        /// The first, together with the other clients.
        Shared = "shared",
    }

    /// The workflow states in which an access can end.
    pub enum AccessEnd {
        /// Before computes mount.
        PreRun = "PreRun",
        /// After the job.
        PostRun = "PostRun",
        /// With everything else.
        Teardown = "Teardown",
    }
}

model! {
    /// Who should mount what.
    pub struct NnfAccessSpec {
        required {
            /// Whether the clients should have the storage mounted.
            desired_state: MountState,
            /// The workflow state in which the access is expected to end.
            #[schemars(schema_with = "access_end")]
            teardown_state: AccessEnd,
            /// Which allocations each client gets.
            target: AccessTarget,
            /// The NnfStorage.
            storage_reference: ObjectReference,
            /// The user who is given a bare device.
            #[serde(rename = "userID")]
            user_id: u32,
            /// The group that is given a bare device.
            #[serde(rename = "groupID")]
            group_id: u32,
            /// When false, devices are attached to the clients but not mounted.
            make_client_mounts: bool = true,
            /// Whether to go ahead without computes that are offline.
            ignore_offline_computes: bool = false,
        }
        optional {
            /// The Computes that lists the clients. Without it they are the storage's own nodes.
            client_reference: Option<ObjectReference>,
            /// Where a client mounts its one allocation.
            mount_path: String,
            /// With target `all`, the folder that holds a `<node>-<n>` mount for each allocation.
            mount_path_prefix: String,
            /// If true, the clients cannot write, and any number of such accesses can have the
            /// storage at once. Only warren has this field.
            read_only: bool,
            /// If set, only these of the computes are clients, and each gets the storage's first
            /// allocation. Only warren has this field.
            clients: Vec<String>,
        }
    }

    /// How far the clients have come.
    pub struct NnfAccessStatus {
        required {
            /// The state being worked towards, or reached.
            state: MountState,
            /// Whether every client has reached it.
            ready: bool,
        }
        optional {
            /// What it has been waiting for, when that takes a while. Only warren has this field.
            waiting_for: String,
            /// The same, for programs. Only warren has this field.
            reason: Option<Reason>,
            /// Where the storage really is, if `mountPath` is on every client a symbolic link to
            /// the same place. Only warren has this field.
            link_target: String,
            /// The first failure among the clients.
            error: Option<ResourceError>,
        }
    }
}

/// The published schema narrows the workflow states with `allOf`, and so does this one.
fn access_end(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "string", "allOf": [{ "enum": AccessEnd::ALL }] })
}
