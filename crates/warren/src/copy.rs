//! `warren copy`.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use bytesize::ByteSize;
use serde_json::json;
use warren_host::signals::{self, Signals};
use warren_mover::{CopyOptions, Progress, Totals};

use crate::arguments::Listing;
use crate::arguments::copies::Copy;
use crate::ledgers::Remembered;
use crate::stores;
use crate::terminal::{self, counted};

const REDRAW_EVERY: Duration = Duration::from_millis(200);

/// A signal has the copy clear away its partial files first, and a second one does not wait for that.
pub async fn copy(arguments: Copy) -> Result<ExitCode> {
    let (progress, mut signals) = (Arc::new(Progress::default()), Signals::listen()?);
    let shared = Arc::clone(&progress);
    let mut copying = tokio::task::spawn_blocking(move || copy_and_report(&arguments, &shared));
    let signal = tokio::select! {
        outcome = &mut copying => return outcome?.map(|()| ExitCode::SUCCESS),
        signal = signals.next() => signal,
    };
    progress.stop();
    let status = signals::exit_status(signal.as_raw());
    tokio::select! {
        outcome = copying => outcome?.unwrap_or_else(terminal::print_error),
        _ = signals.next_deliberate() => std::process::exit(status.into()),
    }
    Ok(status.into())
}

fn copy_and_report(arguments: &Copy, progress: &Arc<Progress>) -> Result<()> {
    let Copy { source, destination, dry_run, .. } = arguments;
    let in_store = stores::staging_for(arguments)?;
    let remembered = in_store.is_none().then(|| Remembered::of(source, destination)).flatten();
    let options = CopyOptions {
        excluded: arguments.excluded.clone(),
        is_update: arguments.update,
        verifies: arguments.verify,
        ledger: remembered.as_ref().map(|it| Arc::clone(&it.ledger)),
    };
    let began = Instant::now();
    let copy = || match (&in_store, dry_run) {
        (Some((store, staging)), true) => store.preview(staging, progress).map(Some),
        (Some((store, staging)), false) => store.stage(staging, progress).map(|_| None),
        (None, true) => warren_mover::preview(source, destination, &options, progress).map(Some),
        (None, false) => {
            warren_mover::copy_with(source, destination, &options, progress).map(|()| None)
        }
    };
    let mut bar = None;
    let redraw = move |totals: Totals| {
        let bar = bar.get_or_insert_with(|| terminal::bar(terminal::BYTES, "Copying", 0));
        bar.set_length(totals.bytes_found);
        bar.set_position(totals.bytes_copied);
    };
    let has_bar = terminal::is_interactive() && !dry_run;
    let planned = if has_bar { progress.watch(REDRAW_EVERY, redraw, copy) } else { copy() }?;
    let planned =
        planned.map(|paths| Vec::from_iter(paths.iter().map(|it| it.display().to_string())));

    let (totals, seconds) = (progress.totals(), began.elapsed().as_secs_f64());
    // Without the record, the next copy only takes longer.
    remembered.filter(|_| !dry_run).map(|it| it.save(&totals));
    progress.warnings().iter().for_each(|warning| terminal::say(format_args!("Note: {warning}")));
    if let Listing::Json = arguments.output {
        let mut report = json!({
            "files": totals.files,
            "directories": totals.directories,
            "links": totals.links,
            "bytes": totals.bytes_copied,
            "upToDate": totals.up_to_date,
            "seconds": seconds,
            "dryRun": dry_run,
        });
        planned.into_iter().for_each(|paths| report["paths"] = json!(paths));
        return Ok(terminal::print(|out| writeln!(out, "{report:#}"))?);
    }
    let mut lines = planned.iter().flatten().map(|path| terminal::escape_controls(path));
    terminal::print(|out| lines.try_for_each(|line| writeln!(out, "{line}")))?;
    let speed = ByteSize((totals.bytes_copied as f64 / seconds) as u64);
    terminal::say(format_args!(
        "{} {}, {} and {}: {}{}{}",
        if *dry_run { "Would copy" } else { "Copied" },
        counted(totals.files, "file"),
        counted(totals.directories, "folder"),
        counted(totals.links, "link"),
        ByteSize(totals.bytes_copied),
        if *dry_run { String::new() } else { format!(" in {seconds:.2} s ({speed}/s)") },
        if arguments.update || totals.up_to_date > 0 {
            format!("; {} up to date", counted(totals.up_to_date, "file"))
        } else {
            String::new()
        },
    ));
    Ok(())
}
