//! What a worker tells its agent, and how it hears that it has to stop.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};
use warren_api::nnf::{CheckpointFindings, CommandStatus, DatasetFindings};
use warren_mover::Decision;
use warren_storage_common::ending::Ending;

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The first figures of a profile's command, which say what it is.
    Launched(Box<CommandStatus>),
    Figures(Box<CommandStatus>),
    DestinationAbsent,
    Decided(Decision),
    PeersMayCollide,
    NothingWritten,
    Checkpoint(CheckpointFindings),
    Dataset(DatasetFindings),
    Warnings(Vec<String>),
    Ended(Ending),
}

/// Calls `react`, on another thread, once the agent wants the worker to end or has died. It is
/// told whether the copy was cancelled.
pub fn on_stop_request(react: impl FnOnce(bool) + Send + 'static) {
    std::thread::spawn(|| {
        react(matches!(io::stdin().read_to_end(&mut Vec::new()), Ok(1..)));
    });
}

/// Sends `report` to the agent. If that has gone, the worker is about to stop too.
pub fn send(report: &Report) {
    if let Ok(line) = serde_json::to_string(report) {
        writeln!(io::stdout(), "{line}").ok();
    }
}
