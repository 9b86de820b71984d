//! `warren copy`.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Result;
use bytesize::ByteSize;
use warren_mover::Progress;

use crate::arguments::Copy;
use crate::terminal::{self, counted};

const REDRAW_EVERY: Duration = Duration::from_millis(200);

pub fn copy(arguments: &Copy) -> Result<()> {
    let (progress, began) = (Progress::default(), Instant::now());
    std::thread::scope(|scope| {
        let (_copying, ended) = mpsc::channel::<()>();
        if terminal::is_interactive() {
            let progress = &progress;
            scope.spawn(move || {
                let mut bar = None;
                while ended.recv_timeout(REDRAW_EVERY) == Err(RecvTimeoutError::Timeout) {
                    let (bar, totals) = (
                        bar.get_or_insert_with(|| terminal::bar(terminal::BYTES, "Copying", 0)),
                        progress.totals(),
                    );
                    bar.set_length(totals.bytes_found);
                    bar.set_position(totals.bytes_copied);
                }
            });
        }
        warren_mover::copy(&arguments.source, &arguments.destination, &progress)
    })?;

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
