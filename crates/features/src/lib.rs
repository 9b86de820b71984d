//! Node feature discovery. Internal to warren: nothing here is a stable interface.
//!
//! Each [`agent`] scans its machine, runs the rules on what it found, and publishes a NodeFeature
//! with the outcome in an annotation. The [`operator`] reads only that, decides what is allowed,
//! and is the only one to write to Nodes. So no process holds more than one machine's features.
//!
//! A label leaves a Node only when a complete outcome lacks it. With no outcome, nothing changes.

pub mod agent;
mod needs;
pub mod operator;
mod outcome;
mod policy;
mod precedence;

pub use needs::needs;

const FAMILY: &str = "features";
