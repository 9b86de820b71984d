use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::{Deserialize, Deserializer};

use super::{ComputeNode, ResourceError};
use crate::crd::Column;
use crate::macros::{model, resource, words};

resource! {
    /// The machine's layout: its storage nodes and the computes attached to each.
    pub struct SystemConfiguration in dws as "systemconfigurations" {
        /// The layout as it is meant to be.
        spec: SystemConfigurationSpec,
    }
    status(Subresource): SystemConfigurationStatus;
    columns: [Column::READY, Column::AGE];
}

resource! {
    /// One storage node, as a scheduler sees it. It has the node's name.
    #[schemars(extend("required" = ["spec"]))]
    pub struct Storage in dws as "storages" {
        /// The administrator's switches.
        spec: StorageSpec,
    }
    status(Subresource): StorageStatus;
    columns: [
        Column::text("State", ".spec.state"),
        Column::text("Status", ".status.status"),
        Column::text("Mode", ".spec.mode"),
        Column::new("Age", "date", ".metadata.creationTimestamp"),
    ];
}

words! {
    /// Whether a storage node may take new work.
    pub enum StorageState {
        /// It may.
        Enabled = "Enabled",
        /// It may not.
        Disabled = "Disabled",
    }

    /// Who writes a Storage's status.
    pub enum StorageMode {
        /// The operator, from what the node reports.
        Live = "Live",
        /// Whoever is testing.
        Testing = "Testing",
    }

    /// The condition of a node, link or drive.
    pub enum ResourceStatus {
        /// Coming up.
        Starting = "Starting",
        /// Usable.
        Ready = "Ready",
        /// Switched off on purpose.
        Disabled = "Disabled",
        /// Not there.
        NotPresent = "NotPresent",
        /// Known, but not answering.
        Offline = "Offline",
        /// Broken.
        Failed = "Failed",
        /// Working, but in need of attention.
        Degraded = "Degraded",
        /// Being emptied of work.
        Drained = "Drained",
        /// None of these.
        Unknown = "Unknown",
        /// Cut off from its storage. warren never says so.
        Fenced = "Fenced",
    }
    later "Fenced"

    /// The kind of drives in a storage node.
    pub enum StorageMedium {
        /// NVMe flash.
        Nvme = "NVMe",
    }

    /// How computes are attached to a storage node.
    pub enum AccessProtocol {
        /// PCI Express.
        Pcie = "PCIe",
    }
}

model! {
    /// The intended layout of the machine.
    pub struct SystemConfigurationSpec {
        required {
            /// How long a released port rests before it is handed out again.
            ports_cooldown_in_seconds: u32 = 60,
        }
        optional {
            /// The nodes that hold storage.
            storage_nodes: Vec<StorageNode>,
            /// Computes that are attached to no storage node.
            external_compute_nodes: Vec<ComputeNode>,
            /// Ports for users' containers: numbers, or ranges written `START-END`.
            #[serde(deserialize_with = "any_ports")]
            ports: Vec<IntOrString>,
        }
    }

    /// A storage node and the computes attached to it.
    pub struct StorageNode {
        required {
            /// The node's name.
            name: String,
            /// Its type. warren looks after those of type `Rabbit`.
            #[serde(rename = "type")]
            node_type: String,
        }
        optional {
            /// The computes that can reach its drives.
            computes_access: Vec<AttachedCompute>,
        }
    }

    /// A compute that is attached to a storage node.
    pub struct AttachedCompute {
        required {
            /// The compute's name.
            name: String,
            /// The storage node's slot that it is attached to.
            index: usize,
        }
    }

    /// How far the layout has been put into effect.
    pub struct SystemConfigurationStatus {
        required {
            /// Whether every storage node has its Storage and every compute its namespace.
            ready: bool,
        }
        optional {
            /// Why not.
            error: Option<ResourceError>,
        }
    }

    /// The administrator's switches for a storage node.
    pub struct StorageSpec {
        defaulted {
            /// Whether it may take new work.
            state: StorageState = StorageState::Enabled,
            /// Who writes the status.
            mode: StorageMode = StorageMode::Live,
        }
        optional {
            /// If set, the node takes no new work, for this reason. Unlike enabling a node, clearing
            /// this lifts no fence. Only warren has this field.
            #[schemars(length(max = 1024))]
            drain_reason: Option<String>,
        }
    }

    /// What a storage node has, and its condition.
    pub struct StorageStatus {
        required {
            /// Its total size in bytes, allocated or not.
            capacity: u64 = 0,
        }
        optional {
            /// Its condition.
            status: Option<ResourceStatus>,
            /// The reason for that condition, if it is not Ready.
            message: String,
            /// The spec's `drainReason`, once that is in force. Only warren has this field.
            drain_reason: Option<String>,
            /// Whether it needs a reboot before it can be used again.
            reboot_required: bool,
            /// The kind of drives that it has.
            #[serde(rename = "type")]
            medium: Option<StorageMedium>,
            /// Those drives.
            devices: Vec<StorageDevice>,
            /// The bytes in which its pool measures out devices, or 0 if it has no devices. Only
            /// warren has this field.
            device_unit: u64,
            /// The bytes that belong to no object. Only warren has this field.
            unaccounted_bytes: u64,
            /// The nodes that can reach them.
            access: StorageAccess,
        }
    }

    /// One drive.
    pub struct StorageDevice {
        optional {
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
            wear_level: Option<i64>,
            /// Its condition.
            status: Option<ResourceStatus>,
        }
    }

    /// The nodes that can reach a storage node's drives.
    pub struct StorageAccess {
        optional {
            /// How they are attached.
            protocol: Option<AccessProtocol>,
            /// The storage nodes among them.
            servers: Vec<AttachedNode>,
            /// The computes among them.
            computes: Vec<AttachedNode>,
        }
    }

    /// A node that can reach some drives.
    pub struct AttachedNode {
        optional {
            /// The node's name.
            name: String,
            /// The condition of its link.
            status: Option<ResourceStatus>,
        }
    }
}

/// The schema allows numbers that `IntOrString` cannot hold. Such a one is read as text, so that
/// it does not make the whole layout unreadable.
fn any_ports<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<IntOrString>, D::Error> {
    let read = |entry: serde_json::Value| {
        IntOrString::deserialize(&entry).unwrap_or_else(|_| IntOrString::String(entry.to_string()))
    };
    Ok(Vec::deserialize(input)?.into_iter().map(read).collect())
}

/// Ends the name of a Storage that is not called as its node is. Flux takes no job to a host that
/// has the name of a Storage.
const POOL_SUFFIX: &str = ".flash-pool";

/// The names that the Storage of `node` may have: the node's own, and one that no host has.
pub fn storage_names(node: &str) -> [String; 2] {
    [node.into(), format!("{node}{POOL_SUFFIX}")]
}

/// The node that is meant by a Storage's name, also in a Servers or a SystemConfiguration.
pub fn node_of_storage(name: &str) -> &str {
    name.strip_suffix(POOL_SUFFIX).unwrap_or(name)
}

impl SystemConfigurationSpec {
    /// The names of the attached computes, and then of the external ones. A name may be repeated.
    pub fn computes(&self) -> impl Iterator<Item = &str> {
        let attached = self.storage_nodes.iter().flat_map(|node| &node.computes_access);
        attached.map(|it| &*it.name).chain(self.external_compute_nodes.iter().map(|it| &*it.name))
    }
}
