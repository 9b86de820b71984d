//! What the machine consists of. Agents report in with an NnfNode, a SystemConfiguration says
//! what is attached to what, and each Storage shows a scheduler the result.

pub mod abandoned;
mod condition;
pub mod derive;
pub mod renewals;
pub mod storage;
pub mod system;
pub mod taints;
