//! The process that makes one copy. It is a process of its own so that it can become the job's
//! user for good, and be stopped at any moment.
//!
//! It reads one request as a line of JSON, and writes a report a line until it ends. It also ends
//! when its input closes, so it cannot outlive an agent that is killed.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, getuid, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use warren_host::identity::Credentials;
use warren_host::logging;
use warren_mover::Lock;
use warren_storage_common::ending::{Ending, Failure};

use super::protocol::{Report, send};
use super::request::{CopyRequest, Task};
use super::{claims, commands, engine, lookout};
use crate::host;

/// The hidden subcommand under which the program calls [`serve`].
pub const SUBCOMMAND: &str = "copy-worker";
/// Long enough for a worker to end a profile's commands, or put a copy's drafts, in good order.
pub(super) const TIME_TO_STOP: Duration = Duration::from_secs(15);

/// The agent's handle on a worker.
pub(super) struct Worker {
    child: Child,
    stdin: Option<ChildStdin>,
    reports: Lines<BufReader<ChildStdout>>,
}

impl Worker {
    pub async fn start(request: &CopyRequest) -> io::Result<Self> {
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
        stdin.write_all((serde_json::to_string(request)? + "\n").as_bytes()).await?;
        Ok(Self { child, stdin: Some(stdin), reports: BufReader::new(stdout).lines() })
    }

    /// The next report. Dropping the future early loses none.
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
        if let Some(stdin) = &mut self.stdin {
            stdin.write_all(b"\n").await.ok();
        }
    }

    /// Returns once the worker has gone, and has no more files open.
    pub async fn stop(mut self) {
        self.stdin = None;
        let drain = async { while let Ok(Some(_)) = self.reports.next_line().await {} };
        tokio::time::timeout(TIME_TO_STOP, drain).await.ok();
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

/// The `main` of a worker process.
pub fn serve() -> io::Result<()> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let request: CopyRequest = serde_json::from_str(&line)?;
    // The worker of an agent that was killed may still be ending its commands.
    let _lock = Lock::take(&format!("copy-{}", request.uid), TIME_TO_STOP);
    logging::start(request.is_log_json).map_err(io::Error::other)?;
    let ending = match (prepare(&request), &request.task) {
        (Err(error), _) => Ending::Failed(Failure::Unprepared, error.to_string()),
        (Ok(user), Task::Run(commands)) => commands::run(&request, commands, &user),
        (Ok(user), _) => engine::run(&request, &user),
    };
    if let Ending::Failed(_, message) = &ending {
        request.log(message);
    }
    send(&Report::Ended(ending));
    Ok(())
}

fn prepare(request: &CopyRequest) -> io::Result<Credentials> {
    let credentials = match &request.groups {
        Some(groups) => request.identity.credentials_with(|| Some(groups.clone())),
        None => request.host.credentials(request.identity),
    };
    let credentials = credentials.map_err(io::Error::other)?;
    request.host.bind_folders(&request.globals)?;
    if let Some(claim) = &request.claim {
        host::make_own_mount_namespace()?;
        claims::graft(claim)?;
    }
    let is_live = matches!(&request.task, Task::Checkpoint(task) if task.looks_at_processes());
    if (is_live || request.staging.leaves_busy_files) && request.identity.user != getuid().as_raw()
    {
        lookout::start(request.identity.user)?;
    }
    Ok(credentials)
}
