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

/// Compiles a pod's conversions from and to JSON here, once. They are large, and kit and the
/// planners then share them.
#[doc(hidden)]
pub fn pod_through_json(json: serde_json::Value) -> serde_json::Result<serde_json::Value> {
    serde_json::to_value(&serde_json::from_value::<k8s_openapi::api::core::v1::Pod>(json)?)
}
