//! This machine's processes, files and users. Nothing here knows of Kubernetes.

pub mod command;
pub mod durable;
pub mod files;
pub mod identity;
pub mod kernel;
pub mod logging;
pub mod mount_table;
pub mod process;
pub mod process_table;
pub mod rooted;
pub mod shell;
pub mod signals;
pub mod subreaper;
pub mod versioned;
