//! A replica's term as leader.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

/// One stretch of leadership. A term expires by itself, so a process that was frozen finds it over
/// before it has inputs from the API server.
#[derive(Clone)]
pub struct Term(Arc<Mutex<Instant>>);

impl Term {
    pub(crate) fn until(end: Instant) -> Self {
        Self(Arc::new(Mutex::new(end)))
    }

    pub(crate) fn is_over(&self) -> bool {
        Instant::now() >= self.end()
    }

    pub(crate) fn end(&self) -> Instant {
        *self.0.lock()
    }

    pub(crate) fn set_end(&self, end: Instant) {
        *self.0.lock() = end;
    }
}
