//! What Slurm's hooks do. Internal to warren: nothing here is a stable interface.
//!
//! The scripts in `files/` only pass Slurm's arguments to `warren slurm`. Start at [`Hooks`], which
//! has one method for each call. They keep nothing between calls but the job's Workflow, so each
//! can be repeated after slurmctld restarts.

mod account;
mod controller;
mod error;
mod hooks;
mod install;
mod nodes;
mod stock;
mod submission;
mod sweep;

pub use error::Error;
pub use hooks::Hooks;
pub use install::{Installation, Installed};
pub use nodes::NodeRequest;
pub use stock::prolog;
pub use submission::{Verdict, judge};

type Result<T> = std::result::Result<T, Error>;
