//! What a cluster is doing, and what holds it up. Internal to warren: nothing here is a stable
//! interface, apart from the JSON of an [`Overview`] and an [`Explanation`].
//!
//! Start at [`Observer`], the only code here that calls the API server. It reduces each object to
//! its health and its relations, and hands out a [`Graph`]. What follows is pure:
//! [`Overview::of`] sums a graph up, and [`explain`] follows one object down to what blocks it.
//! A [`Dashboard`] serves both to a browser.
//!
//! Messages are only shown. Blockers and advice come from reasons and other typed fields: to advise
//! on a new cause, add it to the match in `advice/storage.rs`.
//!
//! Objects are read as plain JSON, so that one which is malformed, or was written by another
//! release, is still shown.

mod advice;
mod chain;
mod dashboard;
mod find;
mod graph;
mod kind;
mod object;
mod observer;
pub mod overview;
mod read;
mod snapshot;
mod source;
#[cfg(test)]
mod tests;
pub mod text;
mod throughput;
mod timeline;
pub mod why;

pub use advice::Step;
pub use dashboard::Dashboard;
pub use find::Query;
pub use graph::Graph;
pub use object::{Health, Id};
pub use observer::{Observer, Stay, StoppedProcesses};
pub use overview::Overview;
pub use source::Source;
pub use why::{Explanation, explain};
