//! Making a copy, or checking one, with the built-in engine.

use std::path::PathBuf;
use std::sync::Arc;

use warren_host::identity::{Credentials, Identity};
use warren_mover::objects::Store;
use warren_mover::{Checked, Decision, Error, Obstacle, Progress, Staging, decide, stage};
use warren_storage_common::ending::{Ending, Failure};

use super::dataset;
use super::ledgers::Borrowed;
use super::protocol::{Report, on_stop_request, send};
use super::request::{CopyRequest, Task};
use crate::client_mount::SERVERS_FILE;

pub fn run(request: &CopyRequest, user: &Credentials) -> Ending {
    let borrowed = request.ledger.as_deref().filter(|_| request.is_copy()).and_then(Borrowed::at);
    if let Err(error) = user.assume() {
        let Identity { user, group } = request.identity;
        let message = format!("cannot become user {user} and group {group}: {error}");
        return Ending::Failed(Failure::Unprepared, message);
    }
    let store = request.store.as_ref().map(|it| it.open(&request.staging, request.host.root()));
    let engine = match store.transpose() {
        Ok(store) => &Engine(store),
        Err(refusal) => return Ending::Failed(Failure::BadRequest, refusal),
    };
    let progress = Arc::new(Progress::default());
    let is_copying = match &request.task {
        Task::Checkpoint(task) => task.is_copy(),
        _ => request.is_copy(),
    };
    let to_stop = Arc::clone(&progress);
    on_stop_request(move |is_cancelled| match is_cancelled && is_copying {
        true => to_stop.stop(),
        // The next agent resumes the copy.
        false => std::process::exit(1),
    });
    let outcome = match &request.task {
        Task::Copy(note) => {
            let ledger = borrowed.as_ref().map(|it| it.ledger.clone());
            let staging = &Staging { ledger, ..request.staging.clone() };
            copy(request, engine, note, &progress, || {
                let replica = request.original.as_ref().map(|it| staging.replicate(it, &progress));
                // The source can serve even if the user may not read the first copy of it.
                let landed = replica
                    .and_then(Result::ok)
                    .map_or_else(|| engine.stage(staging, &progress), Ok)?;
                borrowed.map(Borrowed::save);
                Ok(landed)
            })
        }
        Task::Fill(fill) => copy(request, engine, "", &progress, || {
            fill.run(&request.staging, engine.0.as_ref(), |it| engine.stage(it, &progress))
        }),
        Task::List(groups) => dataset::list(&request.staging, engine.0.as_ref(), groups),
        Task::Checkpoint(task) => task.run(request, &progress),
        Task::Check => check(request, engine),
        Task::CheckDestination => engine.check_writable(&request.staging).map(|()| checked()),
        Task::Discard => engine.discard(&request.staging).map(|()| Ending::Cancelled),
        _ => look(request, engine),
    };
    outcome.unwrap_or_else(|error| match error.is_source_missing() && !request.is_restore() {
        true => without_source(&error, request),
        false => ending_of(&error, request, user),
    })
}

/// The engine's calls, for files alone or with one end in this object store.
struct Engine(Option<Store>);

impl Engine {
    fn stage(&self, staging: &Staging, progress: &Arc<Progress>) -> Result<PathBuf, Error> {
        self.0.as_ref().map_or_else(|| stage(staging, progress), |it| it.stage(staging, progress))
    }

    fn decide(&self, staging: &Staging) -> Result<Decision, Error> {
        self.0.as_ref().map_or_else(|| decide(staging), |it| it.decide(staging))
    }

    fn check(&self, staging: &Staging) -> Result<Checked, Error> {
        self.0.as_ref().map_or_else(|| warren_mover::check(staging), |it| it.check(staging))
    }

    fn check_writable(&self, staging: &Staging) -> Result<(), Error> {
        self.0
            .as_ref()
            .map_or_else(|| staging.destination.check_writable(), |it| it.check_writable(staging))
    }

    fn discard(&self, staging: &Staging) -> Result<(), Error> {
        self.0.as_ref().map_or_else(|| warren_mover::discard(staging), |it| it.discard(staging))
    }
}

fn look(request: &CopyRequest, engine: &Engine) -> Result<Ending, Error> {
    if request.depends_on_destination() && matches!(request.staging.destination.exists(), Ok(false))
    {
        send(&Report::DestinationAbsent);
    }
    send(&Report::Decided(engine.decide(&request.staging)?));
    Ok(Ending::Skipped(String::new()))
}

fn check(request: &CopyRequest, engine: &Engine) -> Result<Ending, Error> {
    let found = engine.check(&request.staging)?;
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

/// Has `stage` make the copy, and reports on it.
fn copy(
    request: &CopyRequest,
    engine: &Engine,
    note: &str,
    progress: &Progress,
    stage: impl FnOnce() -> Result<PathBuf, Error>,
) -> Result<Ending, Error> {
    let (outcome, summary) = request.measured(progress, stage);
    if let Some(obstacle) = outcome.as_ref().err().and_then(Error::obstacle)
        && let Some(decision) = decide_anew(engine, &request.staging, obstacle)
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
fn decide_anew(engine: &Engine, staging: &Staging, obstacle: &Obstacle) -> Option<Decision> {
    let mut staging = staging.clone();
    let is_share = staging.split.is_some_and(|split| split.own.is_some());
    let results =
        staging.results.as_mut().filter(|it| !it.diversion_folder.is_empty() && !is_share)?;
    (results.diversion, results.own_since) = (results.diversion + 1, None);
    Some(Decision { obstacle: Some(obstacle.clone()), ..engine.decide(&staging).ok()? })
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
