//! This machine's processes, files and users. Nothing here knows of Kubernetes.

pub mod durable;
pub mod files;
pub mod identity;
pub mod logging;
pub mod process;
pub mod signals;
pub mod versioned;
