//! `warren copy`.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use bytesize::ByteSize;
use warren_host::signals::{self, Signals};
use warren_mover::{Progress, Totals};

use crate::arguments::Copy;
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

fn copy_and_report(arguments: &Copy, progress: &Progress) -> Result<()> {
    let began = Instant::now();
    let copy = || warren_mover::copy(&arguments.source, &arguments.destination, progress);
    let mut bar = None;
    let redraw = move |totals: Totals| {
        let bar = bar.get_or_insert_with(|| terminal::bar(terminal::BYTES, "Copying", 0));
        bar.set_length(totals.bytes_found);
        bar.set_position(totals.bytes_copied);
    };
    if terminal::is_interactive() { progress.watch(REDRAW_EVERY, redraw, copy) } else { copy() }?;

    let (totals, seconds) = (progress.totals(), began.elapsed().as_secs_f64());
    terminal::say(format_args!(
        "Copied {}, {} and {}: {} in {seconds:.2} s ({}/s)",
        counted(totals.files, "file"),
        counted(totals.directories, "folder"),
        counted(totals.links, "link"),
        ByteSize(totals.bytes_copied),
        ByteSize((totals.bytes_copied as f64 / seconds) as u64),
    ));
    Ok(())
}
