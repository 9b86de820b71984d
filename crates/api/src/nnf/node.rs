use std::collections::BTreeMap;

use super::{Health, ResourceStatus};
use crate::crd::Column;
use crate::macros::{model, resource, words};

resource! {
    /// What a storage node's agent reports of its hardware.
    pub struct NnfNode in nnf as "nnfnodes" {
        /// Which node this is.
        spec: NnfNodeSpec,
    }
    status(Subresource): NnfNodeStatus;
    columns: [
        Column::text("STATE", ".spec.state"),
        Column::text("HEALTH", ".status.health"),
        Column::text("STATUS", ".status.status"),
        Column::AGE,
        Column::text("POD", ".spec.pod").wide(),
    ];
}

resource! {
    /// A storage node's own notes on its allocations. Nothing else should read them.
    pub struct NnfNodeECData in nnf as "nnfnodeecdata" {
        /// Has no fields.
        spec: NnfNodeECDataSpec,
    }
    status(Subresource): NnfNodeECDataStatus;
}

words! {
    /// What an administrator wants of a node.
    pub enum NodeState {
        /// In service.
        Enable = "Enable",
        /// Out of service.
        Disable = "Disable",
    }
}

model! {
    /// The identity of a storage node.
    pub struct NnfNodeSpec {
        required {
            /// `Disable` takes the node out of service, as disabling its Storage does.
            state: NodeState,
        }
        optional {
            /// The node's name.
            name: String,
            /// The pod that its agent runs in, if any.
            pod: String,
        }
    }

    /// The hardware of a storage node, and its condition.
    pub struct NnfNodeStatus {
        optional {
            /// Where the node is in its life.
            status: ResourceStatus,
            /// How healthy it is.
            health: Health,
            /// Set by a fencing agent when it has cut the node off.
            fenced: bool,
            /// Its address on Lustre's network.
            lnet_nid: String,
            /// The bytes that are not allocated.
            capacity: u64,
            /// The bytes that are.
            capacity_allocated: u64,
            /// The bytes in which its pool measures out devices, or 0 if it has no devices. Only
            /// warren has this field.
            device_unit: u64,
            /// Whether its pool's volumes cannot be enlarged. Only warren has this field.
            fixed_sizes: bool,
            /// The hosts that can reach its drives: itself as ID 0, then its computes.
            servers: Vec<ServerStatus>,
            /// Its drives.
            drives: Vec<DriveStatus>,
            /// What its pool holds that no object accounts for. Only warren has this field.
            unaccounted: Vec<UnaccountedData>,
        }
    }

    /// Something in a pool that belongs to no object. It stays until an administrator frees it.
    pub struct UnaccountedData {
        optional {
            /// Its name in the pool.
            id: String,
            /// The object that it was made for. Empty if the pool has no record of it either.
            object: String,
            /// Its size, if it is on record.
            bytes: u64,
            /// Where it is on the node.
            location: String,
        }
    }

    /// A host that can reach a storage node's drives.
    pub struct ServerStatus {
        optional {
            /// 0 for the storage node, and one more than its index for a compute.
            id: String,
            /// A name for people.
            name: String,
            /// The host's node name.
            hostname: String,
            /// The condition of its link.
            status: ResourceStatus,
            /// The health of its link.
            health: Health,
        }
    }

    /// One drive of a storage node.
    pub struct DriveStatus {
        optional {
            /// Identifies the drive within the node.
            id: String,
            /// A name for people.
            name: String,
            /// Its make and model.
            model: String,
            /// Its serial number.
            serial_number: String,
            /// The firmware that it runs.
            firmware_version: String,
            /// Where it is plugged in.
            slot: String,
            /// Its size in bytes.
            capacity: u64,
            /// The share of its rated life that is used up, in percent.
            wear_level: i64,
            /// Where it is in its life.
            status: ResourceStatus,
            /// How healthy it is.
            health: Health,
        }
    }

    /// Empty.
    pub struct NnfNodeECDataSpec {}

    /// A storage node's notes.
    pub struct NnfNodeECDataStatus {
        optional {
            /// Base64 values, by store and then by key.
            data: BTreeMap<String, BTreeMap<String, String>>,
        }
    }
}
