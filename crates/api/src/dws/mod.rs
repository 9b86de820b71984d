//! `dataworkflowservices.github.io`: what a scheduler sees of a job's storage.
//!
//! Start at [`Workflow`].

mod breakdown;
mod client_mount;
mod error;
mod inventory;
mod job_state;
pub mod labels;
mod persistent;
mod placement;
mod reason;
mod rule;
mod state;
mod system_status;
mod workflow;
mod workflow_rules;

pub use breakdown::*;
pub use client_mount::*;
pub use error::*;
pub use inventory::*;
pub use job_state::*;
pub use persistent::*;
pub use placement::*;
pub use reason::*;
pub use rule::*;
pub use state::*;
pub use system_status::*;
pub use workflow::*;

/// The API group.
pub const GROUP: &str = "dataworkflowservices.github.io";
/// The version that these types read and write.
pub const VERSION: &str = "v1alpha2";
/// A version that is served as well, and has the same fields.
pub const LATER_VERSION: &str = crate::versions::LATER_DWS;
/// The group and version, as in a manifest.
pub const API_VERSION: &str = "dataworkflowservices.github.io/v1alpha2";

/// The namespace whose directive rules apply to new workflows.
pub const RULE_NAMESPACE: &str = "dws-system";
