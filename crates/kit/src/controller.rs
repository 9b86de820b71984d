//! One task per object, which runs a pass and then sleeps until something that it read changes.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::pass::Clocks;
use crate::{Cache, Error, Key, Meta, Object, Pass, Result};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const SLOWEST_RETRY: Duration = Duration::from_secs(15);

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

pub(crate) async fn supervise<K, C, F>(cache: Cache<K>, context: Arc<C>, reconcile: F)
where
    K: Object,
    C: Send + Sync + 'static,
    F: for<'a> Reconcile<'a, K, C>,
{
    let (sender, mut arrivals) = mpsc::unbounded_channel();
    cache.store.lock().announce_to(sender);
    let (mut tended, mut tasks) = (HashSet::new(), JoinSet::new());
    loop {
        let key = tokio::select! {
            Some(key) = arrivals.recv() => key,
            // A namesake may have arrived while the task was ending, so look once more.
            Some(Ok(key)) = tasks.join_next() => {
                tended.remove(&key);
                key
            }
            else => return,
        };
        if cache.store.lock().get(&key).is_some() && tended.insert(key.clone()) {
            tasks.spawn(tend(cache.clone(), key, context.clone(), reconcile));
        }
    }
}

/// Returns the key once its object has gone.
async fn tend<K, C, F>(cache: Cache<K>, key: Key, context: Arc<C>, reconcile: F) -> Key
where
    K: Object,
    F: for<'a> Reconcile<'a, K, C>,
{
    let (mut runner, mut uid) = (Runner::new(format!("{} {key}", K::KIND)), None);
    loop {
        let pass = runner.begin();
        let Some(object) = cache.get(&pass, &key) else { return key };
        if uid.get_or_insert_with(|| object.uid().to_owned()) != object.uid() {
            return key;
        }
        runner.run(&pass, reconcile(&context, &pass, object).boxed()).await;
        runner.clocks = pass.finish().await;
    }
}

/// Any `async fn(&Context, &Pass) -> Result<()>`.
pub trait Keep<'a, C: 'a>: Fn(&'a C, &'a Pass) -> Self::Future + Send + Sync + 'static {
    type Future: Future<Output = Result<()>> + Send;
}

impl<'a, C: 'a, F, Fut> Keep<'a, C> for F
where
    F: Fn(&'a C, &'a Pass) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<()>> + Send,
{
    type Future = Fut;
}

pub(crate) async fn keep<C, F: for<'a> Keep<'a, C>>(subject: &str, context: Arc<C>, reconcile: F) {
    let mut runner = Runner::new(subject.to_owned());
    loop {
        let pass = runner.begin();
        runner.run(&pass, reconcile(&context, &pass).boxed()).await;
        runner.clocks = pass.finish().await;
    }
}

/// What carries over from one pass to the next.
struct Runner {
    subject: String,
    clocks: Clocks,
    failures: u32,
}

impl Runner {
    fn new(subject: String) -> Self {
        Self { subject, clocks: Clocks::new(), failures: 0 }
    }

    fn begin(&mut self) -> Pass {
        Pass::after(std::mem::take(&mut self.clocks))
    }

    /// The work is boxed so that an object at rest does not hold a pass's worth of memory.
    async fn run(&mut self, pass: &Pass, work: BoxFuture<'_, Result<()>>) {
        let outcome = AssertUnwindSafe(work).catch_unwind().await;
        match &outcome {
            Ok(Ok(())) => {}
            Ok(Err(error @ Error::Stale { .. })) => tracing::debug!("{}: {error}", self.subject),
            Ok(Err(error)) => tracing::warn!("{}: {error}", self.subject),
            Err(_) => tracing::error!("{}: the controller panicked", self.subject),
        }
        if matches!(outcome, Ok(Ok(()))) && !pass.wants_retry() {
            self.failures = 0;
        } else {
            pass.wake_in(backoff(self.failures));
            self.failures += 1;
        }
    }
}

/// Doubles with each failure. The jitter keeps objects that failed together from retrying so.
fn backoff(failures: u32) -> Duration {
    let delay = FIRST_RETRY.saturating_mul(2u32.saturating_pow(failures)).min(SLOWEST_RETRY);
    delay.mul_f64(0.75 + fastrand::f64() / 4.0)
}
