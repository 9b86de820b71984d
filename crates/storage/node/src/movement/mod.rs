//! NnfDataMovement: carrying out a copy on this storage node.
//!
//! The agent draws up an [`order`], and hands it to a [`worker`] process. That runs the built-in
//! [`engine`], or a profile's own [`commands`].

mod commands;
mod ends;
mod engine;
mod order;
mod rules;
mod tally;
pub mod worker;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout};
use warren_api::dws::{ErrorType, Severity};
use warren_api::lustre::LustreFileSystem;
use warren_api::nnf::{
    MovementState, NnfDataMovement, NnfDataMovementProfile, NnfDataMovementStatus,
    PROFILE_NAMESPACE,
};
use warren_kit::retry::through_outages;
use warren_kit::{Cache, Cluster, Error, Meta, Pass, Result, Scope, time};
use warren_mover::Decision;
use warren_plan::deadline;
use warren_plan::names::finalizer;
use warren_plan::outcome::Stall;
use warren_storage_common::ending::{Ending, Failure};

use self::order::{Order, Task};
use self::worker::{Report, TIME_TO_STOP, Worker};
use super::Agent;

/// Each copy has threads of its own, so a few are enough to fill the node's drives and links.
const MOST_COPIES_AT_ONCE: usize = 4;
/// In case it is the copy that brings the node down.
const MOST_RESTARTS: u32 = 10;
const WRITE_AGAIN_AFTER: Duration = Duration::from_secs(1);

struct Mover {
    agent: Arc<Agent>,
    movements: Cache<NnfDataMovement>,
    offered_profiles: Cache<NnfDataMovementProfile>,
    any_profile: Cache<NnfDataMovementProfile>,
    global_file_systems: Cache<LustreFileSystem>,
    secrets: Cache<Secret>,
    turns: Semaphore,
}

/// One pass over a movement that is due.
struct Attempt<'a> {
    mover: &'a Mover,
    pass: &'a Pass,
    movement: Arc<NnfDataMovement>,
    status: NnfDataMovementStatus,
}

pub(super) fn start(cluster: &mut Cluster, agent: &Arc<Agent>, own: Scope) {
    let mover = Arc::new(Mover {
        agent: agent.clone(),
        movements: cluster.cache(own),
        offered_profiles: cluster.cache(Scope::Namespace(PROFILE_NAMESPACE.into())),
        any_profile: cluster.cache(Scope::Unwatched),
        global_file_systems: cluster.cache(Scope::Unwatched),
        secrets: cluster.cache(Scope::Unwatched),
        turns: Semaphore::new(MOST_COPIES_AT_ONCE),
    });
    cluster.control(&mover.movements, &mover, reconcile);
}

/// One pass lasts as long as the copy, so the finalizer cannot go while anything is being written.
async fn reconcile(mover: &Mover, pass: &Pass, movement: Arc<NnfDataMovement>) -> Result<()> {
    let cache = &mover.movements;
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
        // It leaves nothing to wait for or to clear away, and a job is waiting for the answer.
        pass.allow_interruption();
        return Attempt::new(mover, pass, movement).conclude().await.map(drop);
    }
    let mut attempt =
        Attempt::new(mover, pass, cache.add_finalizer(&movement, finalizer::MOVEMENT).await?);
    // The next agent resumes the copy.
    pass.allow_interruption();
    let mut turn = mover.turns.try_acquire().ok();
    if turn.is_none() {
        // A copy that is waiting its turn must not be taken for one that no agent has seen.
        attempt.status.state.get_or_insert(MovementState::Starting);
        attempt.publish().await?;
        turn = attempt.unless_called_off(mover.turns.acquire()).await.and_then(|turn| turn.ok());
    }
    let _turn = turn;
    // Staging in a second time would overwrite what the job has written since.
    let live = cache.fetch(&movement.key()).await?;
    let Some(live) = live.filter(|live| live.uid() == movement.uid() && !live.is_finished()) else {
        return Ok(());
    };
    if let Some(ended) = Attempt::new(mover, pass, live).conclude().await? {
        tally::count(&ended);
    }
    Ok(())
}

impl<'a> Attempt<'a> {
    fn new(mover: &'a Mover, pass: &'a Pass, movement: Arc<NnfDataMovement>) -> Self {
        Self { mover, pass, status: movement.status.clone().unwrap_or_default(), movement }
    }

    /// Gives the movement once its end has been written.
    async fn conclude(mut self) -> Result<Option<Arc<NnfDataMovement>>> {
        let Some(ending) = self.carry_out().await? else {
            self.pass.retry();
            return Ok(None);
        };
        ending.record(&mut self.status);
        // Giving up on this write would mean making the whole copy again.
        self.insist().await.map(Some)
    }

    /// Gives nothing if the copy cannot begin yet.
    async fn carry_out(&mut self) -> Result<Option<Ending>> {
        let is_restart = self.status.state == Some(MovementState::Running);
        let unprepared = |reason| Ending::Failed(Failure::Unprepared, reason);
        let drawn_up =
            self.unless_called_off(order::draw_up(self.mover, self.pass, &self.movement));
        Ok(Some(match drawn_up.await {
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
            Some(Ok(Ok(order))) if self.movement.spec.check_only => self.follow(&order).await,
            Some(Ok(Ok(order))) => self.begin(order, is_restart).await?,
            Some(Err(Stall::Api(error))) => return Err(error),
            Some(Err(Stall::Failed(error))) if error.severity == Severity::Fatal => {
                let is_users = error.error_type == ErrorType::User;
                let failure = if is_users { Failure::BadRequest } else { Failure::Unprepared };
                Ending::Failed(failure, error.user_message)
            }
            Some(Err(_)) if !self.pass.has_lasted("unprepared", deadline::NODE.get()) => {
                return Ok(None);
            }
            Some(Err(Stall::Failed(error))) => unprepared(error.user_message),
            Some(Err(Stall::Waiting(reason))) => {
                unprepared(format!("gave up waiting for {reason}"))
            }
        }))
    }

    /// For a copy that is called off with no worker at it, and that an earlier worker or other nodes
    /// may have begun. Its end matters more, so this does what it can in a short time.
    async fn discard_drafts(&self) {
        let Self { mover, pass, movement, status } = self;
        let is_split = movement.spec.part.as_ref().is_some_and(|part| part.shares > 0);
        let discard = async {
            let order = order::draw_up(mover, pass, movement).await.ok()?.ok()?;
            let mut order = matches!(order.task, Task::Copy(_)).then_some(order)?;
            (order.task, order.staging.destination_was_absent) =
                (Task::Discard, status.destination_was_absent);
            if let Some((results, diversion)) =
                order.staging.results.as_mut().zip(status.diversion.as_ref())
            {
                results.diversion = diversion.number;
            }
            let mut worker = Worker::start(&order).await.ok()?;
            while !matches!(worker.next_report().await, Report::Ended(_)) {}
            worker.stop().await;
            Some(())
        };
        if is_split || status.state == Some(MovementState::Running) {
            timeout(TIME_TO_STOP, discard).await.ok();
        }
    }

    async fn begin(&mut self, mut order: Order, is_restart: bool) -> Result<Ending> {
        if !is_restart && order.needs_look() {
            let look = Order { task: Task::Look, ..order.clone() };
            match self.follow(&look).await {
                Ending::Skipped(_) => {}
                ending => return Ok(ending),
            }
        }
        let status = &mut self.status;
        let began = status.start_time.get_or_insert_with(time::now).0.into();
        status.state = Some(MovementState::Running);
        status.restarts += u32::from(is_restart);
        status.command_status = Some(order.first_status());
        order.staging.destination_was_absent = status.destination_was_absent;
        order.staging.resume = order.staging.resume.or(is_restart.then_some(began));
        if let Some(results) = &mut order.staging.results {
            let asked = Decision { diversion: results.diversion, obstacle: None };
            status.diversion = status.diversion.take().or_else(|| rules::diversion(asked));
            results.own_since = is_restart.then_some(began);
        }
        loop {
            let diversion = self.diversion();
            order.staging.results.iter_mut().for_each(|results| results.diversion = diversion);
            // Another pass would take a write whose reply was lost for a copy that was cut short.
            self.movement = self.insist().await?;
            match self.follow(&order).await {
                // Something came in the way, and the worker has found the next place.
                Ending::Skipped(_) if self.diversion() != diversion => {}
                ending => return Ok(ending),
            }
            order.staging.results.iter_mut().for_each(|results| results.own_since = None);
        }
    }

    fn diversion(&self) -> u32 {
        self.status.diversion.as_ref().map_or(0, |diversion| diversion.number)
    }

    /// Has a worker carry out `order`, and returns once the worker has gone.
    async fn follow(&mut self, order: &Order) -> Ending {
        let mut worker = match Worker::start(order).await {
            Ok(worker) => worker,
            Err(error) => {
                return Ending::Failed(
                    Failure::Incomplete,
                    format!("cannot start the copy: {error}"),
                );
            }
        };
        let (mut due, mut has_news) = (Instant::now() + order.progress_interval, false);
        let ending = loop {
            let report = tokio::select! {
                biased;
                () = self.called_off() => {
                    worker.cancel().await;
                    break Ending::Cancelled;
                }
                () = sleep_until(due), if has_news => {
                    // The copy matters more than the news of it.
                    has_news = self.publish().await.is_err();
                    due = Instant::now() + order.progress_interval.max(WRITE_AGAIN_AFTER);
                    continue;
                }
                report = worker.next_report() => report,
            };
            match report {
                Report::Launched(figures) => {
                    self.status.command_status = Some(*figures);
                    (due, has_news) = (Instant::now(), true);
                }
                Report::Figures(figures) => {
                    self.status.command_status = Some(*figures);
                    has_news |= !order.progress_interval.is_zero();
                }
                Report::DestinationAbsent => self.status.destination_was_absent = true,
                Report::Decided(decision) => self.status.diversion = rules::diversion(decision),
                Report::PeersMayCollide => self.status.peers_may_collide = true,
                Report::NothingWritten => self.status.nothing_written = true,
                Report::Warnings(warnings) => self.status.warnings = warnings,
                Report::Ended(ending) => break ending,
            }
        };
        worker.stop().await;
        ending
    }

    async fn unless_called_off<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.called_off() => None,
            outcome = work => Some(outcome),
        }
    }

    /// Ends when the movement is cancelled or deleted.
    async fn called_off(&self) {
        let Self { mover, pass, movement, .. } = self;
        let is_wanted = |now: Arc<NnfDataMovement>| {
            now.uid() == movement.uid() && !now.is_deleting() && !now.spec.cancel
        };
        while mover.movements.get(pass, &movement.key()).is_some_and(is_wanted) {
            pass.changed().await;
        }
    }

    async fn publish(&mut self) -> Result<()> {
        self.movement = self.write().await?;
        Ok(())
    }

    /// Outlasts an outage, and a conflict. One that stays means that the movement has gone.
    async fn insist(&self) -> Result<Arc<NnfDataMovement>> {
        match through_outages(|| self.write()).await {
            Err(Error::Stale { .. }) => through_outages(|| self.write()).await,
            written => written,
        }
    }

    async fn write(&self) -> Result<Arc<NnfDataMovement>> {
        let set = |movement: &mut NnfDataMovement| movement.status = Some(self.status.clone());
        self.mover.movements.update_status(self.pass, &self.movement, set).await
    }
}
