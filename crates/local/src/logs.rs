//! Keeping the logs of a cluster's processes within bounds.
//!
//! Kubernetes' programs cannot reopen their output, so a full log is copied and then emptied. Each
//! process appends, and so carries on at the start.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

const LARGEST_BYTES: u64 = 8 << 20;
const LOOK_EVERY: Duration = Duration::from_secs(5);

/// Watches over the logs in `folder` until the process ends.
pub fn keep_bounded(folder: PathBuf) {
    std::thread::spawn(move || {
        loop {
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                let is_full = entry.metadata().is_ok_and(|it| it.len() > LARGEST_BYTES);
                let log = entry.path();
                if is_full
                    && log.extension().is_some_and(|it| it == "log")
                    && let Err(error) = rotate(&log)
                {
                    tracing::warn!("cannot rotate {}: {error}", log.display());
                }
            }
            std::thread::sleep(LOOK_EVERY);
        }
    });
}

/// The log is emptied even if the disk has no room for its copy.
fn rotate(log: &Path) -> io::Result<()> {
    let copied = fs::copy(log, log.with_extension("log.1"));
    File::options().write(true).open(log)?.set_len(0)?;
    copied.map(drop)
}
