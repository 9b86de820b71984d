//! What the containers run that warren adds to users' namespaces. They have no privilege and no
//! credentials, and do nothing but wait.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use warren_directive::record::Record;
use warren_host::signals::{Signals, exit_status};
use warren_pods::outcome::{FILE, FOLDER, Outcome};

use crate::terminal::say;

/// Ends as the pod's outcome says, once the kubelet shows that.
pub async fn await_results() -> Result<ExitCode> {
    let mut signals = Signals::listen()?;
    say("Waiting for the pod's containers to end, and for their results to be saved");
    let (sender, received) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || sender.send(await_outcome()));
    tokio::select! {
        outcome = received => {
            let outcome = outcome?.context("cannot learn the outcome")?;
            say(&outcome.message);
            Ok(u8::from(outcome.is_failure).into())
        }
        // The kubelet shows a pod that it is stopping nothing new.
        signal = signals.next() => {
            say("The pod is being stopped. warren saves its results all the same");
            Ok(exit_status(signal.as_raw()).into())
        }
    }
}

fn await_outcome() -> Result<Outcome> {
    let changes = inotify::init(CreateFlags::CLOEXEC)?;
    // The kubelet replaces all of the volume's files with one rename.
    inotify::add_watch(&changes, FOLDER, WatchFlags::MOVED_TO)?;
    loop {
        let text = std::fs::read_to_string(Path::new(FOLDER).join(FILE)).unwrap_or_default();
        if !text.is_empty() {
            return Ok(Outcome::decode(&text)?);
        }
        rustix::io::retry_on_intr(|| rustix::io::read(&changes, &mut [0; 1024]))?;
    }
}

/// Lasts until it is killed.
pub async fn hold_claims() -> Result<()> {
    let _ignored = Signals::listen()?;
    say("Keeping a job's claims mounted until its results are saved");
    std::future::pending().await
}
