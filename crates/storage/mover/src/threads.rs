//! Threads that start only when work is waiting, and end when none is left.

use std::thread::{self, Scope};

use parking_lot::{Condvar, Mutex, MutexGuard};

/// Decides which waiting task goes next.
pub trait Queue: Send {
    type Task;
    fn push(&mut self, task: Self::Task);
    fn pop(&mut self) -> Option<Self::Task>;
    fn is_empty(&self) -> bool;
}

impl<T: Send> Queue for Vec<T> {
    type Task = T;

    fn push(&mut self, task: T) {
        Vec::push(self, task);
    }

    fn pop(&mut self) -> Option<T> {
        Vec::pop(self)
    }

    fn is_empty(&self) -> bool {
        Vec::is_empty(self)
    }
}

/// Runs `work` on every task in `queue`, and on every task that it submits through its second
/// argument. The calling thread takes part, so this finishes even if no thread can be started.
pub fn run<Q: Queue>(
    max_threads: usize,
    queue: Q,
    work: impl Fn(Q::Task, &dyn Fn(Q::Task)) + Sync,
) {
    let state = Mutex::new(State { queue, threads: 1, busy: 0 });
    let pool = Pool { state, changed: Condvar::new(), max_threads, work };
    thread::scope(|scope| pool.serve(scope));
}

struct Pool<Q, W> {
    state: Mutex<State<Q>>,
    changed: Condvar,
    max_threads: usize,
    work: W,
}

struct State<Q> {
    queue: Q,
    threads: usize,
    busy: usize,
}

impl<Q: Queue, W: Fn(Q::Task, &dyn Fn(Q::Task)) + Sync> Pool<Q, W> {
    fn serve<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) {
        while let Some(task) = self.take(scope) {
            let _busy = Busy(&self.state, &self.changed);
            (self.work)(task, &|task| {
                let mut state = self.state.lock();
                state.queue.push(task);
                self.recruit(state, scope);
            });
        }
    }

    fn take<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) -> Option<Q::Task> {
        let mut state = self.state.lock();
        loop {
            if let Some(task) = state.queue.pop() {
                state.busy += 1;
                self.recruit(state, scope);
                return Some(task);
            }
            if state.busy == 0 {
                return None;
            }
            self.changed.wait(&mut state);
        }
    }

    /// Finds one more thread for the queue. That one finds the next, while work is waiting.
    fn recruit<'scope>(
        &'scope self,
        mut state: MutexGuard<'_, State<Q>>,
        scope: &'scope Scope<'scope, '_>,
    ) {
        if state.queue.is_empty() {
            return;
        }
        if state.busy < state.threads {
            self.changed.notify_one();
        } else if state.threads < self.max_threads {
            state.threads += 1;
            drop(state);
            // At the process limit the copy goes on with the threads that it has.
            let _ = thread::Builder::new().spawn_scoped(scope, move || self.serve(scope));
        }
    }
}

/// Marks a thread idle when its task ends, by a panic too, so that the others never hang.
struct Busy<'a, Q>(&'a Mutex<State<Q>>, &'a Condvar);

impl<Q> Drop for Busy<'_, Q> {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.busy -= 1;
        if state.busy == 0 {
            self.1.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    const MAX_THREADS: usize = 8;

    #[test]
    fn tasks_that_block_get_a_thread_each() {
        let all_running = Barrier::new(MAX_THREADS);
        let finished = AtomicUsize::new(0);
        run(MAX_THREADS, vec![true], |first, submit| {
            if first {
                (1..MAX_THREADS).for_each(|_| submit(false));
            }
            all_running.wait();
            finished.fetch_add(1, Ordering::Relaxed);
        });
        assert_eq!(finished.into_inner(), MAX_THREADS);
    }

    #[test]
    #[should_panic]
    fn a_panic_reaches_the_caller_instead_of_hanging() {
        run(MAX_THREADS, Vec::from_iter(0..100), |task: u32, _| assert_ne!(task, 50));
    }
}
