//! One task per object, which runs a pass and then sleeps until something that it read changes.

use std::collections::HashSet;
use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::{RwLock, mpsc};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::cache::Untyped;
use crate::metrics::{self, Counters};
use crate::pass::Timers;
use crate::retry::Backoff;
use crate::stored::{Shared, typed};
use crate::{Error, Key, Object, Pass, Result};

static RECONCILES: LazyLock<Counters> =
    LazyLock::new(|| metrics::register("reconciles", "Passes of a controller over one object"));
static ERRORS: LazyLock<Counters> =
    LazyLock::new(|| metrics::register("reconcile_errors", "Passes that have to be repeated"));

/// An object with many children is woken by each of them, and looks at them all. Resting for this
/// many times as long as a pass computed lets the next take in many changes, which keeps the
/// whole cost linear.
const REST_PER_WORK: u32 = 10;
/// A shorter rest is not worth its delay, and a longer one would be noticed.
const RESTS: std::ops::Range<Duration> = Duration::from_millis(10)..Duration::from_secs(2);

/// Each pass holds this for reading, so whoever gets it for writing has seen the last one end.
pub(crate) type Passes = Arc<RwLock<()>>;

/// Any `async fn(&Context, &Pass, Arc<K>) -> Result<()>`.
pub trait Reconcile<'a, K, C: 'a>:
    Fn(&'a C, &'a Pass, Arc<K>) -> Self::Future + Copy + Send + Sync + 'static
{
    type Future: Future<Output = Result<()>> + Send;
}

impl<'a, K, C: 'a, F, Fut> Reconcile<'a, K, C> for F
where
    F: Fn(&'a C, &'a Pass, Arc<K>) -> Fut + Copy + Send + Sync + 'static,
    Fut: Future<Output = Result<()>> + Send,
{
    type Future = Fut;
}

/// A [`Reconcile`] with its context, for objects of any kind.
pub(crate) trait Reconciler: Send + Sync {
    fn reconcile<'a>(&'a self, pass: &'a Pass, object: Shared) -> BoxFuture<'a, Result<()>>;
}

pub(crate) fn erased<K, C, F>(context: Arc<C>, reconcile: F) -> Arc<dyn Reconciler>
where
    K: Object,
    C: Send + Sync + 'static,
    F: for<'a> Reconcile<'a, K, C>,
{
    struct Typed<K, C, F>(Arc<C>, F, PhantomData<K>);

    impl<K: Object, C: Send + Sync + 'static, F: for<'a> Reconcile<'a, K, C>> Reconciler
        for Typed<K, C, F>
    {
        fn reconcile<'a>(&'a self, pass: &'a Pass, object: Shared) -> BoxFuture<'a, Result<()>> {
            self.1(&self.0, pass, typed(object)).boxed()
        }
    }

    Arc::new(Typed(context, reconcile, PhantomData))
}

pub(crate) async fn run_all(cache: Untyped, passes: Passes, reconciler: Arc<dyn Reconciler>) {
    let (sender, mut added) = mpsc::unbounded_channel();
    cache.store.lock().send_added_keys_to(sender);
    let (mut running, mut tasks) = (HashSet::new(), JoinSet::new());
    loop {
        let key = tokio::select! {
            Some(key) = added.recv() => key,
            // An object of the same name may have been added while the task was ending, so look once more.
            Some(Ok(key)) = tasks.join_next() => {
                running.remove(&key);
                key
            }
            else => return,
        };
        if cache.store.lock().get(&key).is_some() && running.insert(key.clone()) {
            let runner = Runner::new(cache.kind, format!("{} {key}", cache.kind), passes.clone());
            tasks.spawn(run_one(cache.clone(), key, runner, reconciler.clone()));
        }
    }
}

/// Reconciles one object until it has gone, and then returns its key.
async fn run_one(
    cache: Untyped,
    key: Key,
    mut runner: Runner,
    reconciler: Arc<dyn Reconciler>,
) -> Key {
    let mut uid = None;
    loop {
        let pass = runner.begin();
        let Some(object) = cache.get(&pass, &key) else { return key };
        if uid.get_or_insert_with(|| object.uid().to_owned()) != object.uid() {
            return key;
        }
        runner.run(&pass, reconciler.reconcile(&pass, object)).await;
        runner.await_next(pass).await;
    }
}

/// Any `async fn(&Context, &Pass) -> Result<()>`.
pub trait ReconcileSingleton<'a, C: 'a>:
    Fn(&'a C, &'a Pass) -> Self::Future + Send + Sync + 'static
{
    type Future: Future<Output = Result<()>> + Send;
}

impl<'a, C: 'a, F, Fut> ReconcileSingleton<'a, C> for F
where
    F: Fn(&'a C, &'a Pass) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<()>> + Send,
{
    type Future = Fut;
}

pub(crate) async fn run_singleton<C, F: for<'a> ReconcileSingleton<'a, C>>(
    subject: &'static str,
    passes: Passes,
    context: Arc<C>,
    reconcile: F,
) {
    let mut runner = Runner::new(subject, subject.to_owned(), passes);
    loop {
        let pass = runner.begin();
        runner.run(&pass, reconcile(&context, &pass).boxed()).await;
        runner.await_next(pass).await;
    }
}

/// What carries over from one pass to the next.
struct Runner {
    controller: &'static str,
    subject: String,
    passes: Passes,
    timers: Timers,
    backoff: Backoff,
    rest_until: Option<Instant>,
}

impl Runner {
    fn new(controller: &'static str, subject: String, passes: Passes) -> Self {
        // The series of errors has to exist before anything has failed, so that it can be queried.
        drop(ERRORS.get_or_create(&vec![("controller", controller), ("reason", "internal")]));
        let (timers, backoff) = (Timers::new(), Backoff::default());
        Self { controller, subject, passes, timers, backoff, rest_until: None }
    }

    fn begin(&mut self) -> Pass {
        Pass::after(std::mem::take(&mut self.timers))
    }

    async fn await_next(&mut self, pass: Pass) {
        self.timers = pass.finish().await;
        if let Some(until) = self.rest_until.take() {
            tokio::time::sleep_until(until).await;
        }
    }

    /// The work is boxed so that an object at rest does not hold a pass's worth of memory.
    async fn run(&mut self, pass: &Pass, work: BoxFuture<'_, Result<()>>) {
        pass.hold_up_drain(self.passes.clone().read_owned().await);
        let (mut work, mut busy) = (AssertUnwindSafe(work).catch_unwind(), Duration::ZERO);
        let timed = std::future::poll_fn(|context| {
            let began = thread_time();
            let progress = work.poll_unpin(context);
            busy += thread_time().saturating_sub(began);
            progress
        });
        let (began, outcome) = (Instant::now(), timed.await);
        let rest = (busy * REST_PER_WORK).min(RESTS.end);
        self.rest_until = (rest >= RESTS.start).then(|| began + rest);
        pass.allow_interruption();
        let failure = match outcome {
            Ok(Ok(())) => pass.wants_retry().then_some("unfinished"),
            Ok(Err(error)) => {
                match error {
                    Error::Stale { .. } => tracing::debug!("{}: {error}", self.subject),
                    _ => tracing::warn!("{}: {error}", self.subject),
                }
                Some(error.reason())
            }
            Err(_) => {
                tracing::error!("{}: the controller panicked", self.subject);
                Some("panic")
            }
        };
        let controller = ("controller", self.controller);
        RECONCILES.get_or_create(&vec![controller]).inc();
        match failure {
            None => self.backoff = Backoff::default(),
            Some(reason) => {
                ERRORS.get_or_create(&vec![controller, ("reason", reason)]).inc();
                pass.wake_in(self.backoff.next_delay());
            }
        }
    }
}

/// This thread's CPU time. Wall-clock time on a busy machine is mostly other processes'.
fn thread_time() -> Duration {
    let used = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    used.try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_costly_pass_is_followed_by_a_rest() {
        const WORK: Duration = Duration::from_millis(5);
        async fn work(starts: &mpsc::UnboundedSender<Instant>, pass: &Pass) -> Result<()> {
            starts.send(Instant::now()).ok();
            let began = thread_time();
            while thread_time() < began + WORK {}
            pass.waker.wake();
            Ok(())
        }
        let (sender, mut starts) = mpsc::unbounded_channel();
        tokio::spawn(run_singleton("work", Passes::default(), Arc::new(sender), work));
        let (first, second) = (starts.recv().await.unwrap(), starts.recv().await.unwrap());
        assert!(second - first >= WORK * REST_PER_WORK);
    }

    #[tokio::test(start_paused = true)]
    async fn a_drain_waits_for_a_pass_unless_that_allows_interruption() {
        const WORK: Duration = Duration::from_secs(5);
        async fn work(is_interruptible: &bool, pass: &Pass) -> Result<()> {
            if *is_interruptible {
                pass.allow_interruption();
            }
            sleep(WORK).await;
            pass.wake_in(Duration::ZERO);
            Ok(())
        }
        for (is_interruptible, expected) in [(false, WORK), (true, Duration::ZERO)] {
            let (passes, began) = (Passes::default(), Instant::now());
            tokio::spawn(run_singleton("work", passes.clone(), Arc::new(is_interruptible), work));
            tokio::task::yield_now().await;
            drop(passes.write().await);
            assert_eq!(began.elapsed(), expected);
        }
    }
}
