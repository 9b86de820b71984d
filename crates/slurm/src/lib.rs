//! What Slurm's hooks do. Internal to warren: nothing here is a stable interface.
//!
//! The scripts in `files/` only pass Slurm's arguments to `warren slurm`. Start at [`validate`], which
//! answers `sbatch`, and at [`Hooks`], which has one method for each later call. Between calls there
//! are only the job's Workflow and its history in Slurm's folder for the job, so each call can be
//! repeated after slurmctld restarts.

mod account;
mod controller;
mod dependents;
mod ending;
mod error;
mod flash;
mod history;
mod hooks;
mod install;
mod nodes;
mod outcome;
mod script;
mod settings;
mod status;
mod stock;
mod submission;
mod sweep;
mod trial;

pub use dependents::epilog;
pub use error::Error;
pub use hooks::Hooks;
pub use install::{Installation, Installed};
pub use nodes::NodeRequest;
pub use stock::{prolog, stock_epilog};
pub use submission::SubmitOptions;
pub use trial::{Verdict, validate};

type Result<T> = std::result::Result<T, Error>;
