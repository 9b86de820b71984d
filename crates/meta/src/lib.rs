//! What code needs in order to read and build Kubernetes objects without a client: their keys and
//! metadata ([`Meta`]), their spellings of names, times and text, and how a request can fail.
//!
//! Planners depend on this crate and not on `warren-kit`, so they cannot reach an API server.

pub mod conditions;
mod error;
mod foreign;
pub mod names;
mod object;
pub mod quantity;
pub mod table;
pub mod text;
pub mod time;

pub use error::{Error, Result, describe};
pub use object::{Key, Meta, Object};
