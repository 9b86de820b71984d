use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use super::ResourceError;
use crate::crd::Column;
use crate::macros::{model, resource};

resource! {
    /// The compute nodes that the scheduler gave a job.
    pub struct Computes in dws as "computes" {
        /// The nodes.
        #[serde(skip_serializing_if = "crate::macros::is_default")]
        data: Vec<ComputeNode>,
    }
}

resource! {
    /// The storage nodes that the scheduler chose for one directive.
    pub struct Servers in dws as "servers" {
        /// The choice. If it is still empty at Setup, warren makes it.
        spec: ServersSpec,
    }
    status(Subresource): ServersStatus;
    columns: [Column::READY, Column::ERROR, Column::AGE];
}

model! {
    /// A compute node.
    pub struct ComputeNode {
        required {
            /// The node's name.
            name: String,
        }
    }

    /// Where a directive's allocations go.
    pub struct ServersSpec {
        optional {
            /// One set for each in the DirectiveBreakdown.
            allocation_sets: Vec<PlacedAllocationSet>,
        }
    }

    /// Where one set of like allocations goes.
    pub struct PlacedAllocationSet {
        required {
            /// The label of the DirectiveBreakdown's set that this answers.
            label: String,
            /// The bytes in each allocation.
            #[schemars(range(min = 1))]
            allocation_size: u64,
            /// The storage nodes. One may appear more than once.
            storage: Vec<PlacedNode>,
        }
    }

    /// One storage node's share of a set.
    pub struct PlacedNode {
        required {
            /// The node, which is also the name of its Storage.
            name: String,
            /// How many allocations it holds.
            #[schemars(range(min = 1))]
            allocation_count: usize,
        }
    }

    /// What is really allocated.
    pub struct ServersStatus {
        required {
            /// Whether every allocation has been made. It stays true afterwards.
            ready: bool,
        }
        optional {
            /// The figures for each set.
            allocation_sets: Vec<AllocatedSet>,
            /// When the figures last changed.
            last_update: Option<MicroTime>,
            /// Why they could not be gathered.
            error: Option<ResourceError>,
        }
    }

    /// What is really allocated of one set.
    pub struct AllocatedSet {
        required {
            /// The set's label.
            label: String,
            /// The figure for each storage node, by name.
            storage: BTreeMap<String, AllocatedNode>,
        }
    }

    /// What one node has allocated of a set.
    pub struct AllocatedNode {
        required {
            /// Bytes, over all of its allocations: 0 before they are made and after they are freed.
            allocation_size: u64,
        }
        defaulted {
            /// Whether the node has made all of its file systems.
            ready: bool = false,
        }
    }
}
