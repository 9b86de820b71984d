//! The process that makes one copy. It is a process of its own so that it can become the job's
//! user for good, and be stopped at any moment.
//!
//! It reads one order as a line of JSON, and writes a report a line until it ends. It also ends
//! when its input closes, so it cannot outlive an agent that is killed.

use std::io::{self, Read, Write};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use warren_api::nnf::CommandStatus;
use warren_host::identity::Credentials;
use warren_host::logging;
use warren_mover::{Decision, Lock};
use warren_storage_common::ending::{Ending, Failure};

use super::order::{Order, Task};
use super::{commands, engine};

/// The hidden subcommand under which the program calls [`serve`].
pub const SUBCOMMAND: &str = "copy-worker";
/// Long enough for a worker to end a profile's commands, or put a copy's drafts, in good order.
pub(super) const TIME_TO_STOP: Duration = Duration::from_secs(15);

#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    /// The first figures of a profile's command, which say what it is.
    Launched(Box<CommandStatus>),
    Figures(Box<CommandStatus>),
    DestinationAbsent,
    Decided(Decision),
    PeersMayCollide,
    NothingWritten,
    Warnings(Vec<String>),
    Ended(Ending),
}

/// The agent's handle on a worker.
pub(super) struct Worker {
    child: Child,
    lifeline: Option<ChildStdin>,
    reports: Lines<BufReader<ChildStdout>>,
}

impl Worker {
    pub async fn start(order: &Order) -> io::Result<Self> {
        // This very program, even if its file has been replaced since.
        let mut child = Command::new("/proc/self/exe")
            .arg0("warren")
            .arg(SUBCOMMAND)
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (mut stdin, stdout) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        stdin.write_all((serde_json::to_string(order)? + "\n").as_bytes()).await?;
        Ok(Self { child, lifeline: Some(stdin), reports: BufReader::new(stdout).lines() })
    }

    /// Loses nothing if it is dropped before it ends.
    pub async fn next_report(&mut self) -> Report {
        let line = self.reports.next_line().await.ok().flatten();
        if let Some(report) = line.and_then(|line| serde_json::from_str(&line).ok()) {
            return report;
        }
        let message = format!("the copying process ended unfinished ({})", self.kill().await);
        Report::Ended(Ending::Failed(Failure::Incomplete, message))
    }

    /// Tells the worker that the copy will not be resumed, so that it leaves no drafts.
    pub async fn cancel(&mut self) {
        if let Some(lifeline) = &mut self.lifeline {
            lifeline.write_all(b"\n").await.ok();
        }
    }

    /// Returns once the worker has gone, and has no more files open.
    pub async fn stop(mut self) {
        self.lifeline = None;
        let last_words = async { while let Ok(Some(_)) = self.reports.next_line().await {} };
        tokio::time::timeout(TIME_TO_STOP, last_words).await.ok();
        self.kill().await;
    }

    /// Returns how the worker ended.
    async fn kill(&mut self) -> String {
        // There is an id only until the worker has been waited for, and so long it is its own.
        if let Some(group) = self.child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            kill_process_group(group, Signal::KILL).ok();
        }
        self.child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string())
    }
}

/// The worker's whole life.
pub fn serve() -> io::Result<()> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let order: Order = serde_json::from_str(&line)?;
    // The worker of an agent that was killed may still be ending its commands.
    let _turn = Lock::take(&format!("copy-{}", order.uid), TIME_TO_STOP);
    logging::start(order.echo.is_log_json).map_err(io::Error::other)?;
    let ending = match (prepare(&order), &order.task) {
        (Err(error), _) => Ending::Failed(Failure::Unprepared, error.to_string()),
        (Ok(user), Task::Run(commands)) => commands::run(&order, commands, &user),
        (Ok(user), _) => engine::run(&order, &user),
    };
    if let Ending::Failed(_, message) = &ending {
        order.echo.log(message);
    }
    send(&Report::Ended(ending));
    Ok(())
}

fn prepare(order: &Order) -> io::Result<Credentials> {
    let credentials = order.host.credentials(order.identity).map_err(io::Error::other)?;
    order.host.borrow(&order.globals)?;
    Ok(credentials)
}

/// Calls `react`, on another thread, once the agent wants the worker to end or has died. It is
/// told whether the copy was cancelled.
pub(super) fn when_called_off(react: impl FnOnce(bool) + Send + 'static) {
    std::thread::spawn(|| {
        react(matches!(io::stdin().read_to_end(&mut Vec::new()), Ok(1..)));
    });
}

/// If nobody is listening, the worker is being called off too.
pub(super) fn send(report: &Report) {
    if let Ok(line) = serde_json::to_string(report) {
        writeln!(io::stdout(), "{line}").ok();
    }
}
