//! NnfDataMovement: carrying out a copy on this storage node.

mod ends;
mod figures;
pub mod worker;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::Instant;
use warren_api::dws::{ErrorType, ResourceError, Severity};
use warren_api::lustre::LustreFileSystem;
use warren_api::nnf::{
    BUILT_IN_COMMAND, CommandStatus, MovementResult, MovementState, NnfDataMovement,
    NnfDataMovementProfile, NnfDataMovementProfileData, NnfDataMovementStatus, PROFILE_NAMESPACE,
};
use warren_kit::{Cache, Cluster, Key, Meta, Pass, Result, Scope, time};

use self::worker::{Ending, Failure, Order, Report, Worker};
use super::Agent;
use crate::deadline;
use crate::names::finalizer;
use crate::outcome::{Stall, Step, hold, release};

/// Each copy has threads of its own, so a few are enough to fill the node's drives and links.
const MOST_COPIES_AT_ONCE: usize = 4;
const WRITE_AGAIN_AFTER: Duration = Duration::from_secs(1);

struct Mover {
    agent: Arc<Agent>,
    movements: Cache<NnfDataMovement>,
    offered_profiles: Cache<NnfDataMovementProfile>,
    any_profile: Cache<NnfDataMovementProfile>,
    global_file_systems: Cache<LustreFileSystem>,
    turns: Semaphore,
}

pub(super) fn start(cluster: &mut Cluster, agent: &Arc<Agent>, own: Scope) {
    let mover = Arc::new(Mover {
        agent: agent.clone(),
        movements: cluster.cache(own),
        offered_profiles: cluster.cache(Scope::Namespace(PROFILE_NAMESPACE.into())),
        any_profile: cluster.cache(Scope::Unwatched),
        global_file_systems: cluster.cache(Scope::Unwatched),
        turns: Semaphore::new(MOST_COPIES_AT_ONCE),
    });
    cluster.control(&mover.movements, &mover, reconcile);
}

/// One pass lasts as long as the copy, so the finalizer cannot go while anything is being written.
async fn reconcile(mover: &Mover, pass: &Pass, movement: Arc<NnfDataMovement>) -> Result<()> {
    let cache = &mover.movements;
    if movement.is_deleting() {
        return release(cache, &movement, finalizer::MOVEMENT).await;
    }
    if movement.is_finished() {
        return Ok(());
    }
    let movement = hold(cache, &movement, finalizer::MOVEMENT).await?;
    let turn = mover.turns.try_acquire().ok();
    if turn.is_none() && movement.status.is_none() {
        // A copy that is waiting its turn must not be taken for one that no agent has seen.
        let queued = NnfDataMovementStatus::default().with_state(MovementState::Starting);
        publish(mover, pass, &movement, &queued).await?;
    }
    let _turn = match turn {
        Some(turn) => Some(turn),
        None => tokio::select! {
            turn = mover.turns.acquire() => turn.ok(),
            () = called_off(mover, pass, &movement) => None,
        },
    };
    // Staging in a second time would overwrite what the job has written since.
    let live = cache.fetch(&movement.key()).await?;
    let is_due = |live: &Arc<NnfDataMovement>| {
        live.uid() == movement.uid() && !live.is_deleting() && !live.is_finished()
    };
    let Some(movement) = live.filter(is_due) else { return Ok(()) };

    let mut status = movement.status.clone().unwrap_or_default();
    let ending = if movement.spec.cancel {
        Ending::Cancelled
    } else {
        match prepare(mover, pass, &movement).await {
            Ok(Some((order, profile))) => {
                run(mover, pass, &movement, &order, &profile, &mut status).await?
            }
            Ok(None) => Ending::Skipped,
            Err(Stall::Api(error)) => return Err(error),
            Err(Stall::Waiting(_)) if !pass.has_lasted("unprepared", deadline::NODE.get()) => {
                pass.retry();
                return Ok(());
            }
            Err(Stall::Waiting(reason)) => {
                Ending::Failed(Failure::Unprepared, format!("gave up waiting for {reason}"))
            }
            Err(Stall::Failed(error)) => Ending::Failed(Failure::Unprepared, error.user_message),
        }
    };
    conclude(&mut status, ending);
    // Giving up on this write would mean making the whole copy again.
    loop {
        match publish(mover, pass, &movement, &status).await {
            Err(error @ (warren_kit::Error::Request(_) | warren_kit::Error::Timeout(_))) => {
                tracing::warn!("NnfDataMovement {}: {error}", movement.key());
                tokio::time::sleep(WRITE_AGAIN_AFTER).await;
            }
            other => return other,
        }
    }
}

/// Gives nothing if the copy is to be skipped.
async fn prepare(
    mover: &Mover,
    pass: &Pass,
    movement: &NnfDataMovement,
) -> Step<Option<(Order, NnfDataMovementProfileData)>> {
    let profile =
        match movement.spec.profile_reference.as_ref().filter(|named| named.name.is_some()) {
            Some(reference) => mover.any_profile.fetch(&Key::from(reference)).await?,
            None => {
                mover.offered_profiles.all(pass).into_iter().find(|profile| profile.data.default)
            }
        };
    let profile = profile.ok_or(ends::Error::NoProfile)?.data.clone();
    if profile.command.trim() != BUILT_IN_COMMAND {
        return Err(ends::Error::ForeignCommand.into());
    }
    if mover.agent.pool.is_null() || movement.spec.user_config.as_ref().is_some_and(|c| c.dryrun) {
        return Ok(None);
    }
    let (source, index_directory) =
        ends::resolve(mover, pass, movement.spec.source.as_ref()).await?;
    let (destination, _) = ends::resolve(mover, pass, movement.spec.destination.as_ref()).await?;
    let order = Order {
        user: movement.spec.user_id,
        group: movement.spec.group_id,
        source,
        destination,
        index_directory,
        create_destination: profile.create_dest_dir,
    };
    Ok(Some((order, profile)))
}

async fn run(
    mover: &Mover,
    pass: &Pass,
    movement: &Arc<NnfDataMovement>,
    order: &Order,
    profile: &NnfDataMovementProfileData,
    status: &mut NnfDataMovementStatus,
) -> Result<Ending> {
    let command = CommandStatus::default()
        .with_command(format!("{BUILT_IN_COMMAND} {} {}", order.source, order.destination));
    status.restarts += u32::from(status.state == Some(MovementState::Running));
    (status.state, status.start_time) = (Some(MovementState::Running), Some(time::now()));
    status.command_status = Some(command.clone());
    publish(mover, pass, movement, status).await?;

    let mut worker = match Worker::start(order).await {
        Ok(worker) => worker,
        Err(error) => {
            return Ok(Ending::Failed(
                Failure::Incomplete,
                format!("cannot start the copy: {error}"),
            ));
        }
    };
    let interval = Duration::from_secs(profile.progress_interval_seconds.into());
    let (began, mut published) = (Instant::now(), Instant::now());
    let ending = loop {
        let report = tokio::select! {
            report = worker.next_report() => report,
            () = called_off(mover, pass, movement) => break Ending::Cancelled,
        };
        let Report { totals, ending } = report;
        let is_complete = matches!(ending, Some(Ending::Copied(_)));
        status.command_status =
            Some(figures::describe(command.clone(), &totals, began.elapsed(), is_complete));
        if let Some(ending) = ending {
            break ending;
        }
        if !interval.is_zero() && published.elapsed() >= interval {
            published = Instant::now();
            // The copy matters more than the news of it.
            publish(mover, pass, movement, status).await.ok();
        }
    };
    worker.stop().await;
    Ok(ending)
}

/// Ends when the movement is cancelled or deleted.
async fn called_off(mover: &Mover, pass: &Pass, movement: &NnfDataMovement) {
    let is_wanted = |now: Arc<NnfDataMovement>| {
        now.uid() == movement.uid() && !now.is_deleting() && !now.spec.cancel
    };
    while mover.movements.get(pass, &movement.key()).is_some_and(is_wanted) {
        pass.changed().await;
    }
}

fn conclude(status: &mut NnfDataMovementStatus, ending: Ending) {
    let now = time::now();
    status.start_time.get_or_insert_with(|| now.clone());
    (status.state, status.end_time) = (Some(MovementState::Finished), Some(now));
    status.status = Some(match ending {
        Ending::Copied(path) => {
            status.copied_to = path;
            MovementResult::Success
        }
        Ending::Skipped => {
            status.message =
                "nothing was copied: this is a dry run, or the node has the null pool".into();
            MovementResult::Success
        }
        Ending::Cancelled => MovementResult::Cancelled,
        Ending::Failed(failure, message) => {
            let (result, whose) = match failure {
                Failure::SourceMissing | Failure::BadPath => {
                    (MovementResult::Invalid, ErrorType::User)
                }
                Failure::Unprepared => (MovementResult::Invalid, ErrorType::Internal),
                Failure::Incomplete => (MovementResult::Failed, ErrorType::Internal),
            };
            status.error = Some(ResourceError::new(whose, Severity::Fatal, &message));
            (status.message, status.source_missing) = (message, failure == Failure::SourceMissing);
            result
        }
    });
}

async fn publish(
    mover: &Mover,
    pass: &Pass,
    movement: &Arc<NnfDataMovement>,
    status: &NnfDataMovementStatus,
) -> Result<()> {
    let set = |movement: &mut NnfDataMovement| movement.status = Some(status.clone());
    mover.movements.update_status(pass, movement, set).await.map(drop)
}
