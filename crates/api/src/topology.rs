//! `topology.node.k8s.io`: each node's resources by NUMA zone, for schedulers.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::macros::{model, resource};

/// The API group.
pub const GROUP: &str = "topology.node.k8s.io";
/// The version that these types read and write.
pub const VERSION: &str = "v1alpha2";
/// The group and version, as in a manifest.
pub const API_VERSION: &str = "topology.node.k8s.io/v1alpha2";

resource! {
    /// Where in one node its CPUs, memory and devices are, and how many are free. It has the
    /// node's name.
    #[schemars(extend("required" = ["zones"]))]
    pub struct NodeResourceTopology in topology as "noderesourcetopologies", global {
        /// The parts of the node.
        zones: Vec<Zone>,
        /// Facts about the whole node, such as `topologyManagerPolicy`.
        attributes: Vec<Attribute>,
        /// The kubelet's policy and scope as one word, for schedulers that predate `attributes`.
        topology_policies: Vec<String>,
    }
    short_names: ["node-res-topo"];
}

model! {
    /// A part of a node whose resources are close to one another.
    pub struct Zone {
        required {
            /// What other zones call it, such as `node-0`.
            name: String,
            /// What sort of part it is: `Node` for a NUMA node.
            #[serde(rename = "type")]
            zone_type: String,
        }
        optional {
            /// The name of the zone that contains it.
            parent: String,
            /// How far it is to each zone.
            costs: Vec<Cost>,
            /// Facts about it.
            attributes: Vec<Attribute>,
            /// What it holds.
            resources: Vec<ZoneResource>,
        }
    }

    /// The distance to a zone.
    pub struct Cost {
        required {
            /// That zone's name.
            name: String,
            /// Higher is slower. Linux gives 10 for a zone's own memory.
            value: i64,
        }
    }

    /// A named fact.
    pub struct Attribute {
        required {
            /// What it is about.
            name: String,
            /// The fact.
            value: String,
        }
    }

    /// How much a zone has of one resource.
    pub struct ZoneResource {
        required {
            /// The resource, as a pod would ask for it.
            name: String,
            /// All there is.
            capacity: Quantity,
            /// The part that pods may have.
            allocatable: Quantity,
            /// The part of that which no pod has now.
            available: Quantity,
        }
    }
}
