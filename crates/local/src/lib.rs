//! A private Kubernetes on this machine, with warren running in it. Internal to warren: nothing
//! here is a stable interface.
//!
//! Start at [`up`], [`down`] and [`purge`]. They work from what they find in the cluster's
//! [`Folder`], so each can be interrupted and run again.

mod certificates;
mod control_plane;
mod daemon;
mod down;
mod error;
mod etcd_space;
mod fetch;
mod folder;
pub mod logs;
mod mount_points;
mod ports;
pub mod programs;
mod roles;
mod run_lock;
mod settings;
mod survey;
mod up;

pub use down::{down, purge};
pub use error::Error;
pub use folder::Folder;
pub use programs::Programs;
pub use run_lock::{RunLock, running_jobs};
pub use settings::{Rack, Request, Settings, host_node_name};
pub use survey::{Content, LiveJob, Survey, Valuable};
pub use up::up;

/// What is going on, for whoever is waiting.
pub enum Event<'a> {
    Fetching(&'a str),
    Received {
        received: u64,
        size: u64,
    },
    Starting(&'a str),
    /// Something that the user did not ask for and should know.
    Notice(&'a str),
}
