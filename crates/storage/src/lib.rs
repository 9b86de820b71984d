//! Job-scoped storage. Internal to warren: nothing here is a stable interface.
//!
//! There are three entry points. [`operator::start`] runs the cluster-wide controllers, which
//! turn a Workflow into objects in the namespaces of its nodes. [`node::start`] runs one node's
//! agent, which acts on those and is the only code that touches a disk. [`client::Job`] plays
//! the scheduler for one job.
//!
//! Each controller decides with a pure function and then writes only what differs. Every step
//! is safe to repeat, and none depends on the one before it having been seen.

mod attendance;
pub mod client;
mod client_mounts;
mod counts;
pub mod deadline;
pub mod directive;
mod ending;
pub mod failure;
mod fate;
mod figures;
mod fs_names;
pub mod identity;
pub mod kept;
mod mount_paths;
mod names;
mod needs;
pub mod node;
pub mod operator;
mod outcome;
mod paths;
pub mod processes;
mod profiles;
pub mod record;

pub use names::{NODE_ANNOTATION, SYSTEM_NAMESPACE};
pub use needs::needs;

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
