//! What the tasks of one copy share: the bucket, the failures so far, and the signal to halt.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::CWD;
use rustix::io::Errno;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

use super::Store;
use super::bucket::Bucket;
use super::problem::Problem;
use crate::error::Error;
use crate::failure::{Action, Failures};
use crate::file_system::{FileSystem, Tuning};
use crate::inode::PathAt;
use crate::progress::Progress;
use crate::results::Obstacle;
use crate::staging::Staging;

/// Each waits for a whole round trip, so it takes many to keep a distant store busy.
pub const MOST_OBJECTS_AT_ONCE: usize = 128;
const MOST_OPEN_UPLOADS: usize = 8;
/// How often an object or a file is copied that keeps changing, or arrives damaged.
pub const TRIES: usize = 4;
/// The most that is read from files and not yet sent, or asked for in ranges, in KiB.
const BUDGET: u32 = 128 << 10;
/// Nothing announces that a [`Progress`] has been stopped.
const LOOK_EVERY: Duration = Duration::from_millis(50);

pub struct Run {
    pub store: Store,
    pub staging: Staging,
    pub bucket: Bucket,
    pub progress: Arc<Progress>,
    pub failures: Mutex<Failures>,
    /// What results have met that they may not replace.
    obstacle: Mutex<Option<Obstacle>>,
    /// A permit for each upload in parts that may be open.
    pub uploads: Semaphore,
    budget: Semaphore,
    is_halted: watch::Sender<bool>,
}

impl Run {
    /// Does `work` on threads of its own, which also read and write the files.
    pub fn block_on<T, F: Future<Output = Result<T, Error>>>(
        store: &Store,
        staging: &Staging,
        progress: &Arc<Progress>,
        work: impl FnOnce(Arc<Self>) -> F,
    ) -> Result<T, Error> {
        let (action, remote, local) = match staging.source.bucket() {
            Some(_) => (Action::Read, &staging.source, &staging.destination),
            None => (Action::Write, &staging.destination, &staging.source),
        };
        let place = remote.beneath(&remote.names());
        let path = local.beneath(&local.names());
        let nearest = path.ancestors().find_map(|it| PathAt::new(&CWD, it).follow_to_folder().ok());
        let threads = nearest.map(FileSystem::of).map_or(1, |it| Tuning::between(it, it).threads);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .enable_all()
            .build();
        let runtime = runtime.map_err(|_| Error::failed(action.because(Errno::AGAIN), &place))?;
        runtime.block_on(async {
            let bucket =
                Bucket::open(store, remote.bucket().unwrap_or_default(), staging.results.is_some());
            let run = Arc::new(Self {
                store: store.clone(),
                staging: staging.clone(),
                bucket: bucket.map_err(|problem| problem.refusing(action, &place))?,
                progress: Arc::clone(progress),
                failures: Mutex::default(),
                obstacle: Mutex::default(),
                uploads: Semaphore::new(MOST_OPEN_UPLOADS),
                budget: Semaphore::new(BUDGET as usize),
                is_halted: watch::Sender::new(false),
            });
            let watcher = Arc::clone(&run);
            tokio::spawn(async move {
                while !watcher.progress.is_stopped() {
                    tokio::time::sleep(LOOK_EVERY).await;
                }
                watcher.halt();
            });
            work(run).await
        })
    }

    pub fn halt(&self) {
        self.is_halted.send_replace(true);
    }

    pub fn is_halted(&self) -> bool {
        *self.is_halted.borrow()
    }

    /// Drops `work` if the copy halts first.
    pub async fn unless_halted<T>(
        &self,
        work: impl Future<Output = Result<T, Problem>>,
    ) -> Result<T, Problem> {
        let mut is_halted = self.is_halted.subscribe();
        tokio::select! {
            biased;
            _ = is_halted.wait_for(|it| *it) => Err(Problem::Halted),
            outcome = work => outcome,
        }
    }

    /// Waits until so many more `bytes` may be under way. More than the budget go alone.
    pub async fn reserve(&self, bytes: u64) -> impl Sized + '_ {
        self.budget.acquire_many(bytes.div_ceil(1024).min(BUDGET.into()) as u32).await
    }

    pub fn fail(&self, problem: &Problem, action: Action, path: &Path) {
        if !matches!(problem, Problem::Halted) {
            let failure = problem.at(action, path);
            self.failures.lock().record_as(failure.fault, || failure);
        }
        if problem.is_general() {
            self.halt();
        }
    }

    pub fn obstruct(&self, obstacle: Obstacle) {
        self.obstacle.lock().get_or_insert(obstacle);
        self.halt();
    }

    /// What has halted the work, if that is an obstacle. Other work can then begin.
    pub fn take_obstacle(&self) -> Option<Obstacle> {
        self.obstacle.lock().take().inspect(|_| _ = self.is_halted.send_replace(false))
    }

    /// Adds `task` to `tasks`, once there is room for it.
    pub async fn spawn(
        &self,
        tasks: &mut JoinSet<()>,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        self.await_all_but(MOST_OBJECTS_AT_ONCE - 1, tasks).await;
        tasks.spawn(task);
    }

    pub async fn await_all_but(&self, left: usize, tasks: &mut JoinSet<()>) {
        while tasks.len() > left {
            if let Some(Err(_)) = tasks.join_next().await {
                let lost = Problem::Unanswered("a task of the copy has crashed".into());
                self.fail(&lost, Action::Write, &self.staging.destination.root);
            }
        }
    }

    /// How the work has ended.
    pub fn conclude(&self) -> Result<(), Error> {
        let failures = std::mem::take(&mut *self.failures.lock());
        match self.obstacle.lock().take() {
            _ if self.progress.is_stopped() => Err(Error::stopped()),
            Some(obstacle) => Err(Error::obstructed(obstacle)),
            None if !failures.is_empty() => Err(Error::incomplete(failures)),
            None => Ok(()),
        }
    }
}

/// Runs `parts` on all threads, a few at a time, and gives their results in order. It ends at the
/// first failure, and none of them is running once it has.
pub async fn in_parallel<T: Send + 'static>(
    parts: impl Iterator<Item = impl Future<Output = Result<T, Problem>> + Send + 'static>,
) -> Result<Vec<T>, Problem> {
    const AT_ONCE: usize = 16;
    let (mut parts, mut tasks, mut done) = (parts.enumerate(), JoinSet::new(), Vec::new());
    loop {
        for (index, part) in parts.by_ref().take(AT_ONCE - tasks.len()) {
            tasks.spawn(async move { part.await.map(|it| (index, it)) });
        }
        let Some(ended) = tasks.join_next().await else { break };
        match ended.unwrap_or_else(|crash| Err(Problem::of(&crash))) {
            Ok(result) => done.push(result),
            Err(problem) => {
                tasks.shutdown().await;
                return Err(problem);
            }
        }
    }
    done.sort_by_key(|(index, _)| *index);
    Ok(done.into_iter().map(|(_, result)| result).collect())
}

/// The ranges of at most `step` bytes that make up `length`.
pub fn cut(length: u64, step: u64) -> impl Iterator<Item = std::ops::Range<u64>> {
    (0..length.div_ceil(step)).map(move |index| index * step..length.min((index + 1) * step))
}
