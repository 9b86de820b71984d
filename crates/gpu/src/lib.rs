//! NVIDIA's GPU programs, kept as a ClusterPolicy asks. Internal to warren: nothing here is a
//! stable interface.
//!
//! Three pure planners decide: `labels` which nodes run what, `stack` the objects that run it, and
//! `upgrade` when a node's driver may be replaced. [`operator`] carries that out.
//!
//! Removing a driver's pod ends the GPU work on its node. So the pods select on labels that only
//! warren takes away, and no edit of a DaemonSet replaces them.

mod labels;
mod needs;
pub mod operator;
mod pod;
mod stack;
mod survey;
mod system;
mod upgrade;
mod work;
mod workload;

pub use needs::needs;

const FAMILY: &str = "gpu";
