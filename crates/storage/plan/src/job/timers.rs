//! A job's deadlines. They count from times in its status, so they outlast a restart.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use warren_meta::time;
use warren_meta::time::Timers;

pub struct JobTimers {
    pub now: MicroTime,
    stored: BTreeMap<String, MicroTime>,
    running: RefCell<BTreeMap<String, MicroTime>>,
    next_deadline: Cell<Option<Duration>>,
}

impl JobTimers {
    /// `stored` says when the waits began that the status has on record.
    pub fn new(now: MicroTime, stored: BTreeMap<String, MicroTime>) -> Self {
        Self { now, stored, running: RefCell::default(), next_deadline: Cell::default() }
    }

    /// Whether `limit` has gone by since `start`.
    pub fn has_passed(&self, start: &MicroTime, limit: Duration) -> bool {
        let left = limit.saturating_sub(time::between(start, &self.now));
        if !left.is_zero() {
            self.next_deadline.set(Some(self.next_deadline.get().map_or(left, |it| it.min(left))));
        }
        left.is_zero()
    }

    /// When each wait began that the plan has asked about.
    pub fn running(&self) -> BTreeMap<String, MicroTime> {
        self.running.borrow().clone()
    }

    /// How long it is until the first deadline that the plan has asked about.
    pub fn next_deadline(&self) -> Option<Duration> {
        self.next_deadline.get()
    }
}

impl Timers for JobTimers {
    fn has_lasted(&self, name: &'static str, limit: Duration) -> bool {
        let start = self.stored.get(name).unwrap_or(&self.now);
        self.running.borrow_mut().insert(name.into(), start.clone());
        self.has_passed(start, limit)
    }
}
