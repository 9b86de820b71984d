//! A worker's work with the built-in engine.

use std::time::Duration;

use warren_mover::{Error, Progress, stage};

use super::order::{Order, Task};
use super::worker::{Report, send, when_called_off};
use crate::ending::{Ending, Failure};
use crate::figures;
use crate::identity::{Credentials, Identity};

const REPORT_EVERY: Duration = Duration::from_millis(250);

pub fn run(order: &Order, user: &Credentials) -> Ending {
    if let Err(error) = user.assume() {
        let Identity { user, group } = order.identity;
        let message = format!("cannot become user {user} and group {group}: {error}");
        return Ending::Failed(Failure::Unprepared, message);
    }
    when_called_off(|| std::process::exit(1));
    let Task::Copy(note) = &order.task else {
        if matches!(order.staging.destination.exists(), Ok(false)) {
            send(&Report::DestinationAbsent);
        }
        return Ending::Skipped(String::new());
    };

    let (progress, elapsed) = (Progress::default(), order.clock());
    let mut reported = None;
    let report = |totals| {
        if reported.replace(totals) != Some(totals) {
            let figures = figures::progress(order.first_status(), &totals, elapsed());
            send(&Report::Figures(figures.into()));
        }
    };
    let outcome = progress.watch(REPORT_EVERY, report, || stage(&order.staging, &progress));
    let summary =
        figures::summary(order.first_status(), &progress.totals(), elapsed(), outcome.is_ok());
    let mut said = Vec::from_iter(Some(note.clone()).filter(|note| !note.is_empty()));
    if order.echo.to_status {
        said.push(summary.last_message.clone());
    }
    if order.echo.to_log {
        order.echo.log(&summary.last_message);
    }
    send(&Report::Figures(summary.into()));
    match outcome {
        Ok(_) if order.staging.dry_run => Ending::Skipped("this is a dry run".into()),
        Ok(path) => Ending::Copied { to: path.to_string_lossy().into(), message: said.join("\n") },
        Err(error) => ending_of(&error, order, user),
    }
}

pub fn ending_of(error: &Error, order: &Order, credentials: &Credentials) -> Ending {
    let (mut message, Identity { user, group }) = (error.to_string(), order.identity);
    if message.contains("permission denied") {
        message += &match credentials.lacks_other_groups {
            false => format!(" (as user {user})"),
            true => format!(
                " (as user {user}, in group {group} only, since this node cannot look up their other groups)"
            ),
        };
    }
    match error.is_source_missing() {
        true => Ending::without_source(&order.staging.source.path, message),
        false if error.is_invalid() => Ending::Failed(Failure::BadRequest, message),
        false => Ending::Failed(Failure::Incomplete, message),
    }
}
