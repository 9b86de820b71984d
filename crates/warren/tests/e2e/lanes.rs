//! Which tests run at the same time, and how long each takes.
//!
//! Tests that share a cluster form a lane, and run one after another. A test takes one of the few
//! slots only once its lane is free, so no slot is spent on queueing. That needs a thread for each
//! test. A slot that would stay empty goes to a long lane, which then has a second cluster.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use libtest_mimic::Trial;
use parking_lot::{Condvar, Mutex};

/// The lane of the tests that share nothing.
pub const ALONE: &str = "alone";
/// The longest lanes come first, since they set the pace. The others run through one by one, as even
/// an idle cluster costs time.
const ORDER: [&str; 9] =
    ["machines", "guest", "single", "rack", "sweep", "kubelet", "shared", "roomy", "impatient"];
/// The lanes that are long enough to be worth a second cluster.
const WIDE: [&str; 2] = ["single", "rack"];
/// Most of a test is spent waiting, but more than this would starve the clusters on two cores.
const SLOTS: usize = 5;

static QUEUE: Mutex<Queue> =
    Mutex::new(Queue { listed: 0, waiting: BTreeMap::new(), running: Vec::new() });
static CHANGED: Condvar = Condvar::new();
static TIMES: Mutex<Vec<(Duration, &str, &str)>> = Mutex::new(Vec::new());

struct Queue {
    listed: usize,
    /// The lane of each waiting test, by its place in the list.
    waiting: BTreeMap<usize, &'static str>,
    running: Vec<&'static str>,
}

impl Queue {
    fn next(&self) -> Option<usize> {
        let busy = |lane| self.running.iter().filter(|it| **it == lane && lane != ALONE).count();
        let most = |lane| if WIDE.contains(&lane) { 2 } else { 1 };
        let rank = |lane| ORDER.iter().position(|it| *it == lane).unwrap_or(ORDER.len());
        let free = self.waiting.iter().filter(|(_, lane)| busy(**lane) < most(**lane));
        let next = free.min_by_key(|(_, lane)| (busy(**lane), rank(**lane)));
        next.map(|(place, _)| *place).filter(|_| self.running.len() < SLOTS)
    }
}

/// Frees its slot even if the test panics.
struct Running {
    name: &'static str,
    lane: &'static str,
    since: Instant,
}

impl Drop for Running {
    fn drop(&mut self) {
        TIMES.lock().push((self.since.elapsed(), self.lane, self.name));
        let mut queue = QUEUE.lock();
        let slot = queue.running.iter().position(|lane| *lane == self.lane).unwrap();
        queue.running.swap_remove(slot);
        CHANGED.notify_all();
    }
}

pub fn trial(
    name: &'static str,
    lane: &'static str,
    test: impl FnOnce() + Send + 'static,
) -> Trial {
    let place = {
        let mut queue = QUEUE.lock();
        queue.listed += 1;
        queue.listed
    };
    let run = move || {
        let mut queue = QUEUE.lock();
        queue.waiting.insert(place, lane);
        CHANGED.wait_while(&mut queue, |queue| queue.next() != Some(place));
        queue.waiting.remove(&place);
        queue.running.push(lane);
        CHANGED.notify_all();
        drop(queue);
        let _running = Running { name, lane, since: Instant::now() };
        test();
        Ok(())
    };
    Trial::test(name, run).with_kind(lane)
}

/// Whether another test is waiting for the cluster of `lane`.
pub fn has_more(lane: &str) -> bool {
    QUEUE.lock().waiting.values().any(|waiting| *waiting == lane)
}

/// Prints the time of each lane and of the slowest tests, or of all if `WARREN_TEST_TIMES` is set.
pub fn print_times() {
    let (mut times, mut lanes) = (TIMES.lock(), BTreeMap::<_, Duration>::new());
    times.sort_by(|a, b| b.cmp(a));
    times.iter().for_each(|(time, lane, _)| *lanes.entry(lane).or_default() += *time);
    let shown = if std::env::var_os("WARREN_TEST_TIMES").is_some() { usize::MAX } else { 10 };
    for (time, lane, name) in times.iter().take(shown) {
        println!("{:6.1} s  [{lane}] {name}", time.as_secs_f64());
    }
    for (lane, time) in lanes {
        println!("{:6.1} s  [{lane}] in all", time.as_secs_f64());
    }
}
