use std::collections::BTreeMap;

use crate::macros::{model, resource, words};

resource! {
    /// What the scheduler knows of the computes. Only `default` in the namespace `default` counts.
    pub struct SystemStatus in dws as "systemstatuses" {
        /// The scheduler's word.
        data: SystemStatusData,
    }
}

words! {
    /// Whether the scheduler has a compute in service.
    pub enum SystemNodeStatus {
        /// It has.
        Enabled = "Enabled",
        /// The compute is down or drained, so an unmount that it owes is soon given up on.
        Disabled = "Disabled",
    }
}

model! {
    /// The state of the computes.
    pub struct SystemStatusData {
        optional {
            /// By name. One that is not listed is enabled.
            nodes: BTreeMap<String, SystemNodeStatus>,
        }
    }
}
