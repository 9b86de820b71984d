//! How long things may take before they are reported as a problem. Each is set once, at start.

use std::sync::OnceLock;
use std::time::Duration;

/// For a node to take one step, as the operator sees it.
pub static NODE: Deadline = Deadline::new(300);

pub struct Deadline {
    pub default_seconds: u64,
    chosen: OnceLock<u64>,
}

impl Deadline {
    const fn new(default_seconds: u64) -> Self {
        Self { default_seconds, chosen: OnceLock::new() }
    }

    pub fn set(&self, seconds: u64) {
        self.chosen.set(seconds).ok();
    }

    pub fn get(&self) -> Duration {
        Duration::from_secs(self.chosen.get().copied().unwrap_or(self.default_seconds))
    }
}

/// Longer than a scheduler usually lets a job live between SIGTERM and SIGKILL.
pub const KILL_GRACE: Duration = Duration::from_secs(60);
