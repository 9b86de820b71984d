use k8s_openapi::api::core::v1::ObjectReference;

use super::ResourceError;
use crate::crd::Column;
use crate::macros::{model, resource, words};

resource! {
    /// One directive, restated as requirements that a scheduler can place.
    pub struct DirectiveBreakdown in dws as "directivebreakdowns" {
        /// The directive to restate.
        spec: DirectiveBreakdownSpec,
    }
    status(Subresource): DirectiveBreakdownStatus;
    columns: [Column::READY, Column::ERROR, Column::AGE];
}

words! {
    /// How long storage lasts.
    pub enum Lifetime {
        /// Until the job's teardown.
        Job = "job",
        /// Until it is destroyed.
        Persistent = "persistent",
    }

    /// How a set's capacity is spread over storage nodes.
    pub enum AllocationStrategy {
        /// One allocation of that capacity for each compute.
        PerCompute = "AllocatePerCompute",
        /// Any number of allocations that add up to it.
        AcrossServers = "AllocateAcrossServers",
        /// Exactly one allocation.
        SingleServer = "AllocateSingleServer",
        /// One allocation on each storage node. warren never asks for it.
        PerServer = "AllocatePerServer",
    }
    later "AllocatePerServer"

    /// What a set of allocations is for.
    pub enum AllocationLabel {
        /// Bare block devices.
        Raw = "raw",
        /// XFS file systems.
        Xfs = "xfs",
        /// GFS2 file systems.
        Gfs2 = "gfs2",
        /// Lustre's management target.
        Mgt = "mgt",
        /// Lustre's metadata targets.
        Mdt = "mdt",
        /// Lustre's management and metadata targets, combined.
        MgtMdt = "mgtmdt",
        /// Lustre's object targets.
        Ost = "ost",
    }

    /// A way in which allocations may share a node.
    pub enum ColocationType {
        /// No two with the same key on one node.
        Exclusive = "exclusive",
    }

    /// A way for a compute to reach storage.
    pub enum LinkType {
        /// Attached to the storage node.
        Physical = "physical",
        /// Over the network.
        Network = "network",
    }

    /// How much a constraint matters.
    pub enum Priority {
        /// The job cannot run without it.
        Mandatory = "mandatory",
        /// The job is better off with it.
        BestEffort = "bestEffort",
    }
}

model! {
    /// A directive and its author.
    pub struct DirectiveBreakdownSpec {
        required {
            /// The whole `#DW` line.
            directive: String,
            /// The job's user.
            #[serde(rename = "userID")]
            user_id: u32,
        }
    }

    /// What a directive needs.
    pub struct DirectiveBreakdownStatus {
        required {
            /// Whether the requirements are complete.
            ready: bool,
        }
        optional {
            /// The storage to allocate, if there is any.
            storage: Option<StorageBreakdown>,
            /// What the job's computes must satisfy, if it uses the storage.
            compute: Option<ComputeBreakdown>,
            /// Services that the scheduler should start on the computes.
            required_daemons: Vec<String>,
            /// The same, as v1alpha7 calls it.
            requires: Vec<String>,
            /// Why the directive could not be restated.
            error: Option<ResourceError>,
        }
    }

    /// The storage that a directive needs.
    pub struct StorageBreakdown {
        required {
            /// How long it lasts.
            lifetime: Lifetime,
        }
        optional {
            /// The Servers in which the scheduler writes its choice of nodes.
            reference: Option<ObjectReference>,
            /// The sets of allocations to place.
            allocation_sets: Vec<RequiredAllocationSet>,
        }
    }

    /// A set of like allocations that has to be placed.
    pub struct RequiredAllocationSet {
        required {
            /// What they are for. The set in Servers carries the same label.
            label: AllocationLabel,
            /// How the capacity is to be spread.
            allocation_strategy: AllocationStrategy,
            /// The least capacity that will do, in bytes.
            #[schemars(range(min = 1))]
            minimum_capacity: u64,
        }
        optional {
            /// Limits on where they go and how many there are.
            constraints: AllocationConstraints,
        }
    }

    /// Limits on the placement of a set.
    pub struct AllocationConstraints {
        optional {
            /// Labels, as `key=value`, that a node's Storage must carry.
            labels: Vec<String>,
            /// The exact number of allocations.
            #[schemars(range(min = 1))]
            count: Option<u32>,
            /// A hint at the number of allocations, from 1 (few) to 10 (many).
            #[schemars(range(min = 1, max = 10))]
            scale: Option<u32>,
            /// Rules on sharing a node with other allocations.
            colocation: Vec<Colocation>,
        }
    }

    /// A rule on sharing a storage node.
    pub struct Colocation {
        required {
            /// The kind of rule.
            #[serde(rename = "type")]
            colocation_type: ColocationType,
            /// Allocations with the same key fall under the rule together.
            key: String,
        }
    }

    /// What a directive needs of the job's computes.
    pub struct ComputeBreakdown {
        optional {
            /// Limits on which computes may be chosen.
            constraints: ComputeConstraints,
        }
    }

    /// Limits on the choice of computes.
    pub struct ComputeConstraints {
        optional {
            /// Where computes must be in relation to each set of allocations.
            location: Vec<LocationConstraint>,
        }
    }

    /// Where computes must be in relation to one set of allocations.
    pub struct LocationConstraint {
        required {
            /// The links that they need to it.
            access: Vec<LinkConstraint>,
            /// The set, as a field of a Servers.
            reference: ObjectReference,
        }
    }

    /// A link that computes need to storage.
    pub struct LinkConstraint {
        required {
            /// The kind of link.
            #[serde(rename = "type")]
            link_type: LinkType,
            /// Whether the job can do without it.
            priority: Priority,
        }
    }
}
