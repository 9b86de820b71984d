//! Making a copy, or checking one, with the built-in engine.

use std::sync::Arc;

use warren_host::identity::{Credentials, Identity};
use warren_mover::{Decision, Error, Obstacle, Progress, Staging, decide, stage};
use warren_storage_common::ending::{Ending, Failure};

use super::protocol::{Report, on_stop_request, send};
use super::request::{CopyRequest, Task};
use crate::client_mount::SERVERS_FILE;

pub fn run(request: &CopyRequest, user: &Credentials) -> Ending {
    if let Err(error) = user.assume() {
        let Identity { user, group } = request.identity;
        let message = format!("cannot become user {user} and group {group}: {error}");
        return Ending::Failed(Failure::Unprepared, message);
    }
    let progress = Arc::new(Progress::default());
    let is_copying = match &request.task {
        Task::Checkpoint(task) => task.is_copy(),
        task => matches!(task, Task::Copy(_)),
    };
    let to_stop = Arc::clone(&progress);
    on_stop_request(move |is_cancelled| match is_cancelled && is_copying {
        true => to_stop.stop(),
        // The next agent resumes the copy.
        false => std::process::exit(1),
    });
    let outcome = match &request.task {
        Task::Copy(note) => copy(request, note, &progress),
        Task::Checkpoint(task) => task.run(request, &progress),
        Task::Check => check(request),
        Task::CheckDestination => request.staging.destination.check_writable().map(|()| checked()),
        Task::Discard => warren_mover::discard(&request.staging).map(|()| Ending::Cancelled),
        _ => look(request),
    };
    outcome.unwrap_or_else(|error| match error.is_source_missing() && !request.is_restore() {
        true => without_source(&error, request),
        false => ending_of(&error, request, user),
    })
}

fn look(request: &CopyRequest) -> Result<Ending, Error> {
    if request.depends_on_destination() && matches!(request.staging.destination.exists(), Ok(false))
    {
        send(&Report::DestinationAbsent);
    }
    send(&Report::Decided(decide(&request.staging)?));
    Ok(Ending::Skipped(String::new()))
}

fn check(request: &CopyRequest) -> Result<Ending, Error> {
    let found = warren_mover::check(&request.staging)?;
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

fn copy(request: &CopyRequest, note: &str, progress: &Progress) -> Result<Ending, Error> {
    let (outcome, summary) = request.measured(progress, || stage(&request.staging, progress));
    if let Some(obstacle) = outcome.as_ref().err().and_then(Error::obstacle)
        && let Some(decision) = decide_anew(&request.staging, obstacle)
    {
        send(&Report::Decided(decision));
        return Ok(Ending::Skipped("the results have to go elsewhere".into()));
    }
    let mut said = Vec::from_iter(Some(note.to_owned()).filter(|note| !note.is_empty()));
    if request.stores_output {
        said.push(summary.last_message.clone());
    }
    if request.logs_output {
        request.log(&summary.last_message);
    }
    send(&Report::Figures(summary.into()));
    send(&Report::Warnings(progress.warnings()));
    let to = outcome?.to_string_lossy().into();
    Ok(match request.staging.dry_run {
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

fn without_source(error: &Error, request: &CopyRequest) -> Ending {
    let Staging { source, results, .. } = &request.staging;
    let is_checkpoint = matches!(request.task, Task::Checkpoint(_));
    let is_unwritten = (results.is_some() || is_checkpoint && !request.is_optional)
        && source.is_unwritten(request.staged_at, SERVERS_FILE.as_ref());
    if is_unwritten {
        send(&Report::NothingWritten);
    }
    match request.is_optional {
        _ if is_checkpoint && (request.is_optional || is_unwritten) => {
            Ending::NoSource("the job has written no checkpoint".into())
        }
        true => Ending::NoSource(format!("the optional source is missing: {error}")),
        false => Ending::Failed(Failure::SourceMissing, error.to_string()),
    }
}

pub fn ending_of(error: &Error, request: &CopyRequest, credentials: &Credentials) -> Ending {
    let (mut message, Identity { user, group }) = (error.to_string(), request.identity);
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
        false if error.is_lack_of_space() => Failure::NoRoom,
        false => Failure::Incomplete,
    };
    Ending::Failed(failure, message)
}
