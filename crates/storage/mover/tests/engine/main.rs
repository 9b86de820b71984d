//! The engine as its callers see it, on real files.
#![allow(clippy::unwrap_used)]

mod checkpoints;
mod collisions;
mod confinement;
mod cp_rules;
mod failures;
mod fidelity;
mod file_systems;
mod links;
mod overwriting;
mod patterns;
mod permissions;
mod remembering;
mod repeating;
mod resuming;
mod splitting;
mod staging;
mod support;
