use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::macros::{model, resource, words};

resource! {
    /// Hands out host ports for users' containers.
    pub struct NnfPortManager in nnf as "nnfportmanagers" {
        /// Where the ports come from, and who wants some.
        spec: NnfPortManagerSpec,
    }
    status(Subresource): NnfPortManagerStatus;
}

words! {
    /// Whether a port manager can work.
    pub enum PortManagerState {
        /// It can.
        Ready = "Ready",
        /// It has no list of ports.
        SystemConfigurationNotFound = "SystemConfigurationNotFound",
    }

    /// What became of a request for ports.
    pub enum PortGrantState {
        /// Granted.
        InUse = "InUse",
        /// Withdrawn; the ports may be taken.
        Free = "Free",
        /// Withdrawn; the ports are resting.
        Cooldown = "Cooldown",
        /// Not granted, for lack of a list of ports.
        InvalidConfiguration = "InvalidConfiguration",
        /// Not granted, as too few ports are free.
        InsufficientResources = "InsufficientResources",
    }
}

model! {
    /// The source of ports and the requests for them.
    pub struct NnfPortManagerSpec {
        required {
            /// The SystemConfiguration whose `ports` are handed out.
            system_configuration: ObjectReference,
            /// The requests, one per requester. Removing one gives its ports back.
            allocations: Vec<PortRequest>,
        }
    }

    /// A request for ports.
    pub struct PortRequest {
        required {
            /// Who wants them.
            requester: ObjectReference,
            /// How many.
            count: usize = 1,
        }
    }

    /// The ports handed out.
    pub struct NnfPortManagerStatus {
        required {
            /// Whether the manager can work.
            status: PortManagerState,
        }
        optional {
            /// The answer to each request.
            allocations: Vec<PortGrant>,
        }
    }

    /// The answer to a request for ports.
    pub struct PortGrant {
        required {
            /// What became of the request.
            status: PortGrantState,
        }
        optional {
            /// Who made it.
            requester: Option<ObjectReference>,
            /// The ports granted.
            ports: Vec<u16>,
            /// When it was withdrawn, which starts the cooldown.
            time_unallocated: Option<Time>,
        }
    }
}
