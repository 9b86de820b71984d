//! One run of a controller over one object, and what should cause the next.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedRwLockReadGuard};
use tokio::time::Instant;

/// When each condition that an object is timing was first seen.
pub(crate) type Timers = HashMap<&'static str, Instant>;

/// Wakes a pass when something that it read has changed.
pub(crate) struct Waker {
    pub(crate) id: u64,
    is_woken: AtomicBool,
    notify: Notify,
}

impl Waker {
    pub(crate) fn wake(&self) {
        self.is_woken.store(true, Ordering::Relaxed);
        self.notify.notify_one();
    }
}

/// Lets something outside the cluster, such as a file, cause another pass.
#[derive(Clone, Default)]
pub struct Trigger(Arc<Mutex<Vec<Weak<Waker>>>>);

impl Trigger {
    /// Has the next [`Self::fire`] wake `pass`.
    pub fn listen(&self, pass: &Pass) {
        let mut wakers = self.0.lock();
        wakers.retain(|waker| waker.strong_count() > 0);
        wakers.push(Arc::downgrade(&pass.waker));
    }

    /// Wakes every pass that has listened since the last firing. Any thread may call it.
    pub fn fire(&self) {
        self.0.lock().drain(..).filter_map(|waker| waker.upgrade()).for_each(|waker| waker.wake());
    }
}

/// One call of a reconciler. It records what the call read and which timers it set, and these
/// decide when the next call is due.
pub struct Pass {
    pub(crate) waker: Arc<Waker>,
    earlier_timers: Timers,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    unsubscribes: Vec<Box<dyn FnOnce() + Send>>,
    timers: Timers,
    wake_at: Option<Instant>,
    wants_retry: bool,
    holds_up_drain: Option<OwnedRwLockReadGuard<()>>,
}

impl Default for Pass {
    fn default() -> Self {
        Self::after(Timers::new())
    }
}

impl Pass {
    pub(crate) fn after(earlier_timers: Timers) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let waker = Arc::new(Waker { id, is_woken: AtomicBool::new(false), notify: Notify::new() });
        Self { waker, earlier_timers, state: Mutex::default() }
    }

    /// Whether every pass over this object has asked about `condition` for at least `limit`.
    /// If not, another pass is due when it will have. A pass that does not ask resets the timer,
    /// and so does a restart.
    pub fn has_lasted(&self, condition: &'static str, limit: Duration) -> bool {
        let now = Instant::now();
        let since = self.earlier_timers.get(condition).copied().unwrap_or(now);
        let due = since + limit;
        if now < due {
            self.wake_in(due - now);
        }
        self.state.lock().timers.insert(condition, since);
        now >= due
    }

    /// How long every pass has asked about `condition`. This schedules no further pass.
    pub fn time_in(&self, condition: &'static str) -> Duration {
        self.has_lasted(condition, Duration::ZERO);
        self.earlier_timers.get(condition).map_or(Duration::ZERO, Instant::elapsed)
    }

    /// Whether the last pass did not ask about `condition`.
    pub fn is_new(&self, condition: &'static str) -> bool {
        self.has_lasted(condition, Duration::ZERO);
        !self.earlier_timers.contains_key(condition)
    }

    /// Starts the timer of `condition` afresh at the next pass that asks about it.
    pub fn reset_clock(&self, condition: &'static str) {
        self.state.lock().timers.remove(condition);
    }

    /// Asks for another pass after a growing delay, for failures that no event will announce
    /// the end of.
    pub fn retry(&self) {
        self.state.lock().wants_retry = true;
    }

    /// Waits for the next change to anything that this pass has read.
    pub async fn changed(&self) {
        self.waker.notify.notified().await;
    }

    /// Asks for another pass after `delay`, unless one comes sooner.
    pub fn wake_in(&self, delay: Duration) {
        let at = Instant::now() + delay;
        let mut state = self.state.lock();
        state.wake_at = Some(state.wake_at.map_or(at, |earlier| earlier.min(at)));
    }

    /// Lets a process that is stopping cut this pass short, for long work that can be resumed.
    pub fn allow_interruption(&self) {
        self.state.lock().holds_up_drain = None;
    }

    pub(crate) fn hold_up_drain(&self, guard: OwnedRwLockReadGuard<()>) {
        self.state.lock().holds_up_drain = Some(guard);
    }

    pub(crate) fn wants_retry(&self) -> bool {
        self.state.lock().wants_retry
    }

    pub(crate) fn on_end(&self, unsubscribe: impl FnOnce() + Send + 'static) {
        self.state.lock().unsubscribes.push(Box::new(unsubscribe));
    }

    /// Waits until the next pass is due, and returns the timers for it to go on with.
    pub(crate) async fn finish(self) -> Timers {
        let wake_at = self.state.lock().wake_at;
        if !self.waker.is_woken.load(Ordering::Relaxed) {
            match wake_at {
                Some(at) => drop(tokio::time::timeout_at(at, self.changed()).await),
                None => self.changed().await,
            }
        }
        std::mem::take(&mut self.state.lock().timers)
    }
}

impl crate::time::Timers for Pass {
    fn has_lasted(&self, name: &'static str, limit: Duration) -> bool {
        Self::has_lasted(self, name, limit)
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        for unsubscribe in self.state.get_mut().unsubscribes.drain(..) {
            unsubscribe();
        }
    }
}

/// Calls `look` again whenever something that it read changes, until it gives a value.
pub async fn wait_for<T>(mut look: impl FnMut(&Pass) -> Option<T>) -> T {
    let mut timers = Timers::new();
    loop {
        let pass = Pass::after(timers);
        if let Some(found) = look(&pass) {
            return found;
        }
        timers = pass.finish().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[tokio::test(start_paused = true)]
    async fn a_deadline_wakes_the_object_once_and_on_time() {
        let (start, mut passes) = (Instant::now(), 0);
        wait_for(|pass| {
            passes += 1;
            pass.has_lasted("waiting", MINUTE).then_some(())
        })
        .await;
        assert_eq!((start.elapsed(), passes), (MINUTE, 2));
    }

    #[tokio::test(start_paused = true)]
    async fn a_pass_that_does_not_ask_resets_the_timer() {
        let first = Pass::default();
        assert!(!first.has_lasted("waiting", MINUTE));
        let second = Pass::after(first.finish().await);
        second.waker.wake();
        let third = Pass::after(second.finish().await);
        assert!(!third.has_lasted("waiting", MINUTE));
    }
}
