//! Storage for Kubernetes pods. All of it is pure; the operator and the agent's CSI plugin act on it.
//!
//! warren is the scheduler of a pod that has `#DW` lines in an annotation:
//!
//! 1. [`request`] reads the lines, and [`grant`] decides as whom the pod may act.
//! 2. [`injection`] gives the new pod an ephemeral claim, which has the stock scheduler choose a node
//!    with room, and a last container, which ends only once the results are safe.
//! 3. [`life`] makes the pod a Workflow, and [`driving`] takes that through its states as the pod's
//!    [`work`] goes on. The pods of a Job share a second Workflow, which [`sharing`] ends.
//! 4. A [`delivery`] on the claim's volume tells the node what to mount, and an [`outcome`] on the pod
//!    tells the last container how to end.
//!
//! [`claims`] is for ordinary claims of the StorageClass, which have no Workflow.

pub mod claims;
pub mod delivery;
pub mod driving;
pub mod grant;
pub mod holder;
pub mod injection;
pub mod life;
pub mod names;
pub mod outcome;
pub mod request;
pub mod sharing;
#[cfg(test)]
mod tests;
pub mod volume;
pub mod work;
