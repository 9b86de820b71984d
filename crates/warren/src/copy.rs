//! `warren copy`.

use std::time::{Duration, Instant};

use anyhow::Result;
use bytesize::ByteSize;
use warren_mover::{Progress, Totals};

use crate::arguments::Copy;
use crate::terminal::{self, counted};

const REDRAW_EVERY: Duration = Duration::from_millis(200);

pub fn copy(arguments: &Copy) -> Result<()> {
    let (progress, began) = (Progress::default(), Instant::now());
    let copy = || warren_mover::copy(&arguments.source, &arguments.destination, &progress);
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
