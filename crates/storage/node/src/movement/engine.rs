//! A worker's work with the built-in engine.

use std::sync::Arc;
use std::time::Duration;

use warren_host::identity::{Credentials, Identity};
use warren_mover::{Decision, Error, Obstacle, Progress, Staging, decide, stage};
use warren_storage_common::ending::{Ending, Failure};
use warren_storage_common::figures;

use super::order::{Order, Task};
use super::worker::{Report, send, when_called_off};
use crate::client_mount::SERVERS_FILE;

const REPORT_EVERY: Duration = Duration::from_millis(250);

pub fn run(order: &Order, user: &Credentials) -> Ending {
    if let Err(error) = user.assume() {
        let Identity { user, group } = order.identity;
        let message = format!("cannot become user {user} and group {group}: {error}");
        return Ending::Failed(Failure::Unprepared, message);
    }
    let progress = Arc::new(Progress::default());
    let is_copying = matches!(order.task, Task::Copy(_));
    let to_stop = Arc::clone(&progress);
    when_called_off(move |is_cancelled| match is_cancelled && is_copying {
        true => to_stop.stop(),
        // The next agent resumes the copy.
        false => std::process::exit(1),
    });
    let outcome = match &order.task {
        Task::Copy(note) => copy(order, note, &progress),
        Task::Check => check(order),
        Task::CheckDestination => order.staging.destination.check_writable().map(|()| checked()),
        Task::Discard => warren_mover::discard(&order.staging).map(|()| Ending::Cancelled),
        _ => look(order),
    };
    outcome.unwrap_or_else(|error| match error.is_source_missing() {
        true => without_source(&error, order),
        false => ending_of(&error, order, user),
    })
}

fn look(order: &Order) -> Result<Ending, Error> {
    if order.depends_on_destination() && matches!(order.staging.destination.exists(), Ok(false)) {
        send(&Report::DestinationAbsent);
    }
    send(&Report::Decided(decide(&order.staging)?));
    Ok(Ending::Skipped(String::new()))
}

fn check(order: &Order) -> Result<Ending, Error> {
    let found = warren_mover::check(&order.staging)?;
    send(&Report::Decided(found.decision));
    if found.peers_may_collide {
        send(&Report::PeersMayCollide);
    }
    Ok(match found.is_source_missing {
        true => Ending::NoSource("this is only a check, and the source does not exist".into()),
        false => checked(),
    })
}

fn checked() -> Ending {
    Ending::Skipped("this is only a check".into())
}

fn copy(order: &Order, note: &str, progress: &Progress) -> Result<Ending, Error> {
    let elapsed = order.clock();
    let mut reported = None;
    let report = |totals| {
        if reported.replace(totals) != Some(totals) {
            let figures = figures::progress(order.first_status(), &totals, elapsed());
            send(&Report::Figures(figures.into()));
        }
    };
    let outcome = progress.watch(REPORT_EVERY, report, || stage(&order.staging, progress));
    if let Some(obstacle) = outcome.as_ref().err().and_then(Error::obstacle)
        && let Some(decision) = decide_anew(&order.staging, obstacle)
    {
        send(&Report::Decided(decision));
        return Ok(Ending::Skipped("the results have to go elsewhere".into()));
    }
    let summary =
        figures::summary(order.first_status(), &progress.totals(), elapsed(), outcome.is_ok());
    let mut said = Vec::from_iter(Some(note.to_owned()).filter(|note| !note.is_empty()));
    if order.echo.to_status {
        said.push(summary.last_message.clone());
    }
    if order.echo.to_log {
        order.echo.log(&summary.last_message);
    }
    send(&Report::Figures(summary.into()));
    send(&Report::Warnings(progress.warnings()));
    let to = outcome?.to_string_lossy().into();
    Ok(match order.staging.dry_run {
        true => Ending::Skipped("this is a dry run".into()),
        false => Ending::Copied { to, message: said.join("\n") },
    })
}

/// The next place for results that have met `obstacle`. A share has no say in that.
fn decide_anew(staging: &Staging, obstacle: &Obstacle) -> Option<Decision> {
    let mut staging = staging.clone();
    let is_share = staging.split.is_some_and(|split| split.own.is_some());
    let results =
        staging.results.as_mut().filter(|it| !it.diversion_folder.is_empty() && !is_share)?;
    (results.diversion, results.own_since) = (results.diversion + 1, None);
    Some(Decision { obstacle: Some(obstacle.clone()), ..decide(&staging).ok()? })
}

fn without_source(error: &Error, order: &Order) -> Ending {
    let Staging { source, results, .. } = &order.staging;
    if results.is_some() && source.is_unwritten(order.staged_at, SERVERS_FILE.as_ref()) {
        send(&Report::NothingWritten);
    }
    match order.is_optional {
        true => Ending::NoSource(format!("the optional source is missing: {error}")),
        false => Ending::Failed(Failure::SourceMissing, error.to_string()),
    }
}

pub fn ending_of(error: &Error, order: &Order, credentials: &Credentials) -> Ending {
    let (mut message, Identity { user, group }) = (error.to_string(), order.identity);
    if error.is_denial() {
        message += &match credentials.lacks_other_groups {
            false => format!(" (as user {user})"),
            true => format!(
                " (as user {user}, in group {group} only, since this node cannot look up their other groups)"
            ),
        };
    }
    let failure = match error.is_invalid() {
        _ if error.needs_other_storage() => Failure::SourceMissing,
        true => Failure::BadRequest,
        false => Failure::Incomplete,
    };
    Ending::Failed(failure, message)
}
