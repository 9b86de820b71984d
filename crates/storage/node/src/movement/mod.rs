//! NnfDataMovement: carrying out a copy on this node.
//!
//! The agent builds a `request`, and hands it to a [`worker`] process. That runs the built-in
//! `engine`, a step of a `checkpoint`, or a profile's own `commands`.

mod checkpoint;
mod claims;
mod command_lines;
mod commands;
mod dataset;
mod ends;
mod engine;
mod ledgers;
pub mod lookout;
mod metrics;
mod protocol;
mod request;
mod rules;
mod stores;
pub mod worker;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout};
use warren_api::dws::Severity;
use warren_api::lustre::LustreFileSystem;
use warren_api::nnf::{
    MovementState, NnfDataMovement, NnfDataMovementProfile, NnfDataMovementStatus,
    PROFILE_NAMESPACE,
};
use warren_kit::retry::through_outages;
use warren_kit::{Cache, Cluster, Error, Meta, Pass, Result, Scope, time};
use warren_mover::Decision;
use warren_plan::deadline;
use warren_plan::deadline::KILL_GRACE;
use warren_plan::names::finalizer;
use warren_plan::outcome::Stall;
use warren_storage_common::ending::{Ending, Failure};

use self::protocol::Report;
use self::request::{CopyRequest, Task};
use self::worker::{TIME_TO_STOP, Worker};
use super::Agent;
use crate::offload::is_offload;

/// Each copy has threads of its own, so a few are enough to fill the node's drives and links.
const MOST_COPIES_AT_ONCE: usize = 4;
/// A copy is given up after so many, in case it is what brings the node down.
const MOST_RESTARTS: u32 = 10;
const FINDINGS_SHOWN_AT_ONCE: u64 = 8;
const WRITE_AGAIN_AFTER: Duration = Duration::from_secs(1);

struct Mover {
    agent: Arc<Agent>,
    offered_profiles: Cache<NnfDataMovementProfile>,
    any_profile: Cache<NnfDataMovementProfile>,
    global_file_systems: Cache<LustreFileSystem>,
    secrets: Cache<Secret>,
    ledgers: ledgers::Ledgers,
    /// For staging, for rounds and checkpoints, and for offloads, so that no job that runs can hold up
    /// the start or the end of another.
    permits: [Semaphore; 3],
}

/// One pass over a movement that is due.
struct Attempt<'a> {
    mover: &'a Mover,
    pass: &'a Pass,
    movement: Arc<NnfDataMovement>,
    status: NnfDataMovementStatus,
}

pub(super) fn start(cluster: &mut Cluster, agent: &Arc<Agent>, is_storage_node: bool) {
    // Computes are many, and each watch is a connection. Their copies all name a profile.
    let offered =
        if is_storage_node { Scope::Namespace(PROFILE_NAMESPACE.into()) } else { Scope::Unwatched };
    let mover = Arc::new(Mover {
        agent: agent.clone(),
        offered_profiles: cluster.cache(offered),
        any_profile: cluster.cache(Scope::Unwatched),
        global_file_systems: cluster.cache(Scope::Unwatched),
        secrets: cluster.cache(Scope::Unwatched),
        ledgers: Default::default(),
        permits: std::array::from_fn(|_| Semaphore::new(MOST_COPIES_AT_ONCE)),
    });
    cluster.control(&agent.movements, &mover, reconcile);
}

/// One pass lasts as long as the copy, so the finalizer cannot go while anything is being written.
async fn reconcile(mover: &Mover, pass: &Pass, movement: Arc<NnfDataMovement>) -> Result<()> {
    let cache = &mover.agent.movements;
    if movement.is_deleting() {
        if !movement.is_finished() && movement.has_finalizer(finalizer::MOVEMENT) {
            Attempt::new(mover, pass, movement.clone()).discard_drafts().await;
        }
        return cache.remove_finalizer(&movement, finalizer::MOVEMENT).await.map(drop);
    }
    if movement.is_finished() {
        return Ok(());
    }
    if movement.spec.check_only {
        // A check leaves nothing to wait for or to clear away, and a job is waiting for the answer.
        pass.allow_interruption();
        return Attempt::new(mover, pass, movement).conclude().await.map(drop);
    }
    let held = match movement.spec.is_live {
        true => movement.clone(),
        false => cache.add_finalizer(&movement, finalizer::MOVEMENT).await?,
    };
    let mut attempt = Attempt::new(mover, pass, held);
    // The next agent resumes the copy.
    pass.allow_interruption();
    // Neither a watch nor a listing moves any data.
    let is_listing = movement.spec.dataset.is_some() && movement.spec.destination.is_none();
    let is_idle = checkpoint::is_watch(&movement.spec) || is_listing;
    let permits = &mover.permits
        [if is_offload(&movement) { 2 } else { usize::from(movement.spec.round > 0) }];
    let mut permit = permits.try_acquire().ok().filter(|_| !is_idle);
    if permit.is_none() && !is_idle {
        // A copy that is waiting its turn must not be taken for one that no agent has seen.
        attempt.status.state.get_or_insert(MovementState::Starting);
        attempt.publish().await?;
        permit = attempt.unless_cancelled(permits.acquire()).await.and_then(|permit| permit.ok());
    }
    let _permit = permit;
    // Staging in a second time would overwrite what the job has written since.
    let live = cache.fetch(&movement.key()).await?;
    let Some(live) = live.filter(|live| live.uid() == movement.uid() && !live.is_finished()) else {
        return Ok(());
    };
    if let Some(ended) = Attempt::new(mover, pass, live).conclude().await?.filter(|_| !is_idle) {
        metrics::count(&ended);
    }
    Ok(())
}

fn is_cancelled(movement: &NnfDataMovement) -> bool {
    movement.is_deleting() || movement.spec.cancel
}

impl<'a> Attempt<'a> {
    fn new(mover: &'a Mover, pass: &'a Pass, movement: Arc<NnfDataMovement>) -> Self {
        Self { mover, pass, status: movement.status.clone().unwrap_or_default(), movement }
    }

    /// Carries out the copy and writes its end. Gives nothing if it cannot begin yet.
    async fn conclude(mut self) -> Result<Option<Arc<NnfDataMovement>>> {
        let Some(ending) = self.carry_out().await? else {
            self.pass.retry();
            return Ok(None);
        };
        ending.record(&mut self.status);
        // Giving up on this write would mean making the whole copy again.
        self.write_with_retries().await.map(Some)
    }

    /// How the copy ended, or nothing if it cannot begin yet.
    async fn carry_out(&mut self) -> Result<Option<Ending>> {
        let is_restart = self.status.state == Some(MovementState::Running);
        let unprepared = |reason| Ending::Failed(Failure::Unprepared, reason);
        let (mover, pass) = (self.mover, self.pass);
        if stores::is_needed(&self.movement.spec) {
            self.movement =
                stores::await_access(&mover.agent, pass, &self.movement, is_cancelled).await?;
            self.status.public_key = mover.agent.fabrics.keys.public();
        }
        let built = self.unless_cancelled(request::build(mover, pass, &self.movement));
        Ok(Some(match built.await {
            None => {
                self.discard_drafts().await;
                Ending::Cancelled
            }
            Some(_) if is_restart && self.status.restarts >= MOST_RESTARTS => Ending::Failed(
                Failure::Incomplete,
                format!(
                    "the node's agent stopped more than {MOST_RESTARTS} times during this copy"
                ),
            ),
            Some(Ok(Err(ending))) => ending,
            Some(Ok(Ok(request))) if self.movement.spec.check_only => {
                self.run_worker(&request).await
            }
            Some(Ok(Ok(request))) => self.begin(request, is_restart).await?,
            Some(Err(Stall::Api(error))) => return Err(error),
            Some(Err(Stall::Failed(error))) if error.severity == Severity::Fatal => {
                Ending::Refused(*error)
            }
            Some(Err(_)) if !self.pass.has_lasted("unprepared", deadline::NODE.get()) => {
                return Ok(None);
            }
            Some(Err(stall)) => match stall.error() {
                Some(error) => Ending::Refused(error),
                None => unprepared(format!("gave up {}", stall.message().unwrap_or_default())),
            },
        }))
    }

    /// Removes the drafts that an earlier worker or other nodes may have left of a copy that is
    /// cancelled. Its end matters more, so this does what it can in a short time.
    async fn discard_drafts(&self) {
        let Self { mover, pass, movement, status } = self;
        let is_split = movement.spec.part.as_ref().is_some_and(|part| part.shares > 0);
        let discard = async {
            let movement =
                stores::await_access(&mover.agent, pass, movement, |_| false).await.ok()?;
            let request = request::build(mover, pass, &movement).await.ok()?.ok()?;
            let mut request = matches!(request.task, Task::Copy(_)).then_some(request)?;
            (request.task, request.staging.destination_was_absent) =
                (Task::Discard, status.destination_was_absent);
            request.staging.resume = status.start_time.as_ref().map(|time| time.0.into());
            if let Some((results, diversion)) =
                request.staging.results.as_mut().zip(status.diversion.as_ref())
            {
                results.diversion = diversion.number;
            }
            let mut worker = Worker::start(&request).await.ok()?;
            while !matches!(worker.next_report().await, Report::Ended(_)) {}
            worker.stop().await;
            Some(())
        };
        if is_split || status.state == Some(MovementState::Running) {
            timeout(TIME_TO_STOP, discard).await.ok();
        }
    }

    async fn begin(&mut self, mut request: CopyRequest, is_restart: bool) -> Result<Ending> {
        if !is_restart && request.needs_look() {
            let look = CopyRequest { task: Task::Look, ..request.clone() };
            match self.run_worker(&look).await {
                Ending::Skipped(_) => {}
                ending => return Ok(ending),
            }
        }
        let status = &mut self.status;
        let began = status.start_time.get_or_insert_with(time::now).0.into();
        status.state = Some(MovementState::Running);
        status.restarts += u32::from(is_restart);
        status.command_status = Some(request.first_status());
        request.staging.destination_was_absent = status.destination_was_absent;
        request.staging.resume = request.staging.resume.or(is_restart.then_some(began));
        if let Some(results) = &mut request.staging.results {
            let asked = Decision { diversion: results.diversion, obstacle: None };
            status.diversion = status.diversion.take().or_else(|| rules::diversion(asked));
            results.own_since = is_restart.then_some(began);
        }
        loop {
            let diversion = self.diversion();
            request.staging.results.iter_mut().for_each(|results| results.diversion = diversion);
            // Another pass would take a write whose reply was lost for a copy that was cut short.
            self.movement = self.write_with_retries().await?;
            match self.run_worker(&request).await {
                // Something came in the way, and the worker has found the next place.
                Ending::Skipped(_) if self.diversion() != diversion => {}
                ending => return Ok(ending),
            }
            request.staging.results.iter_mut().for_each(|results| results.own_since = None);
        }
    }

    fn diversion(&self) -> u32 {
        self.status.diversion.as_ref().map_or(0, |diversion| diversion.number)
    }

    /// Has a worker carry out `request`, and returns once the worker has gone.
    async fn run_worker(&mut self, request: &CopyRequest) -> Ending {
        let mut worker = match Worker::start(request).await {
            Ok(worker) => worker,
            Err(error) => {
                let message = format!("cannot start the copy: {error}");
                return Ending::Failed(Failure::Incomplete, message);
            }
        };
        let (mut due, mut is_status_stale) = (Instant::now() + request.progress_interval, false);
        let (mut findings_shown, mut last_shown) = (0, Instant::now());
        let ending = loop {
            let report = tokio::select! {
                biased;
                () = self.cancelled() => {
                    worker.cancel().await;
                    break Ending::Cancelled;
                }
                () = sleep_until(due), if is_status_stale => {
                    // The copy matters more than the news of it.
                    is_status_stale = self.publish().await.is_err();
                    due = Instant::now() + request.progress_interval.max(WRITE_AGAIN_AFTER);
                    continue;
                }
                report = worker.next_report() => report,
            };
            match report {
                Report::Launched(figures) => {
                    self.status.command_status = Some(*figures);
                    (due, is_status_stale) = (Instant::now(), true);
                }
                Report::Figures(figures) => {
                    self.status.command_status = Some(*figures);
                    is_status_stale |= !request.progress_interval.is_zero();
                }
                Report::DestinationAbsent => self.status.destination_was_absent = true,
                Report::Decided(decision) => self.status.diversion = rules::diversion(decision),
                Report::PeersMayCollide => self.status.peers_may_collide = true,
                Report::NothingWritten => self.status.nothing_written = true,
                Report::Checkpoint(findings) => {
                    self.status.checkpoint = Some(findings);
                    // A round that hears of a finding need not wait out the grace. But each is a
                    // write, and some jobs change their state all the time.
                    let is_shown = findings_shown < FINDINGS_SHOWN_AT_ONCE
                        || last_shown.elapsed() >= KILL_GRACE;
                    if checkpoint::is_watch(&self.movement.spec) && is_shown {
                        (findings_shown, last_shown) = (findings_shown + 1, Instant::now());
                        is_status_stale = true;
                    }
                }
                Report::Dataset(findings) => self.status.dataset = Some(findings),
                Report::Warnings(warnings) => self.status.warnings = warnings,
                Report::Ended(ending) => break ending,
            }
        };
        worker.stop().await;
        ending
    }

    async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.cancelled() => None,
            outcome = work => Some(outcome),
        }
    }

    /// Ends when the movement is cancelled or deleted.
    async fn cancelled(&self) {
        let Self { mover, pass, movement, .. } = self;
        let is_wanted =
            |now: Arc<NnfDataMovement>| now.uid() == movement.uid() && !is_cancelled(&now);
        while mover.agent.movements.get(pass, &movement.key()).is_some_and(is_wanted) {
            pass.changed().await;
        }
    }

    async fn publish(&mut self) -> Result<()> {
        self.movement = self.write().await?;
        Ok(())
    }

    /// Writes the status through an outage and one conflict. A second means that it has gone.
    async fn write_with_retries(&self) -> Result<Arc<NnfDataMovement>> {
        match through_outages(|| self.write()).await {
            Err(Error::Stale { .. }) => through_outages(|| self.write()).await,
            written => written,
        }
    }

    async fn write(&self) -> Result<Arc<NnfDataMovement>> {
        let set = |movement: &mut NnfDataMovement| movement.status = Some(self.status.clone());
        self.mover.agent.movements.update_status(self.pass, &self.movement, set).await
    }
}
