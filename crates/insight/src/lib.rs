//! What a cluster is doing, and what holds it up. Internal to warren: nothing here is a stable
//! interface, apart from the JSON of an [`Overview`], an [`Explanation`], a [`Usage`] and a [`History`].
//!
//! Start at [`Observer`], the only code here that calls the API server. It reduces each object to
//! its health and its relations, and hands out a [`Graph`]. What follows is pure:
//! [`Overview::of`] sums a graph up, and [`explain`] follows one object down to what blocks it.
//! [`Usage::of`] says who holds the space, and [`History::of`] how jobs have ended. A [`Dashboard`]
//! serves all of that to a browser.
//!
//! Messages are only shown. Blockers and advice come from reasons and other typed fields: to advise
//! on a new cause, add it to the match in `advice/storage.rs`.
//!
//! Objects are read as plain JSON, so that one which is malformed, or was written by another
//! release, is still shown.

mod advice;
mod chain;
mod dashboard;
pub mod facts;
mod find;
mod follower;
mod graph;
pub mod history;
mod holdings;
mod implied;
mod kind;
mod links;
mod object;
mod observer;
pub mod overview;
mod read;
pub mod rows;
mod snapshot;
mod source;
#[cfg(test)]
mod tests;
pub mod text;
mod throughput;
mod timeline;
pub mod usage;
pub mod why;

pub use advice::Step;
pub use dashboard::Dashboard;
pub use find::Query;
pub use follower::Stay;
pub use graph::Graph;
pub use history::History;
pub use object::{Health, Id};
pub use observer::{Observer, Site};
pub use overview::Overview;
pub use source::Source;
pub use usage::Usage;
pub use why::{Explanation, explain};
