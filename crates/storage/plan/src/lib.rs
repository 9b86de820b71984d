//! Deciding what a job needs next.

pub mod counts;
pub mod deadline;
pub mod failure;
pub mod fate;
pub mod kept;
pub mod layout;
pub mod mount_paths;
pub mod names;
pub mod outcome;
