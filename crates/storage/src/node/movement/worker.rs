//! The process that makes one copy. It is a process of its own so that it can become the job's
//! user for good, and be stopped at any moment.
//!
//! It reads one [`Order`] as a line of JSON, and writes a [`Report`] a line until it ends.

use std::fmt;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
pub(super) use warren_mover::Totals;
use warren_mover::{Confined, Progress, Staging};

use crate::identity::Identity;

/// The hidden subcommand under which the program calls [`serve`].
pub const SUBCOMMAND: &str = "copy-worker";
const REPORT_EVERY: Duration = Duration::from_millis(250);

#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub user: u32,
    pub group: u32,
    pub source: End,
    pub destination: End,
    pub index_directory: Option<String>,
    pub create_destination: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct End {
    pub root: PathBuf,
    /// Empty, or starting with a slash.
    rest: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Report {
    #[serde(with = "TotalsOnTheWire")]
    pub totals: Totals,
    pub ending: Option<Ending>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Totals")]
struct TotalsOnTheWire {
    directories: u64,
    files: u64,
    links: u64,
    bytes_copied: u64,
    bytes_found: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Ending {
    /// To this path.
    Copied(String),
    Skipped,
    Cancelled,
    Failed(Failure, String),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Failure {
    SourceMissing,
    /// Refused for any other reason to do with the user's two paths.
    BadPath,
    /// Refused for a reason that is not the user's doing.
    Unprepared,
    /// Begun, but not everything was copied.
    Incomplete,
}

impl End {
    pub fn new(root: impl Into<PathBuf>, rest: &str) -> Self {
        Self { root: root.into(), rest: rest.into() }
    }

    fn confined(self) -> Confined {
        let path =
            self.rest.strip_prefix('/').filter(|path| !path.is_empty()).unwrap_or(&self.rest);
        Confined { path: path.into(), root: self.root }
    }
}

impl fmt::Display for End {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", self.root.display(), self.rest)
    }
}

/// The agent's handle on a worker.
pub(super) struct Worker {
    child: Child,
    /// The worker ends when this closes, so that it cannot outlive an agent that is killed.
    _lifeline: ChildStdin,
    reports: Lines<BufReader<ChildStdout>>,
}

impl Worker {
    pub async fn start(order: &Order) -> io::Result<Self> {
        // This very program, even if its file has been replaced since.
        let mut child = Command::new("/proc/self/exe")
            .arg0("warren")
            .arg(SUBCOMMAND)
            .env_clear()
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (mut stdin, stdout) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        stdin.write_all((serde_json::to_string(order)? + "\n").as_bytes()).await?;
        Ok(Self { child, _lifeline: stdin, reports: BufReader::new(stdout).lines() })
    }

    pub async fn next_report(&mut self) -> Report {
        let line = self.reports.next_line().await.ok().flatten();
        if let Some(report) = line.and_then(|line| serde_json::from_str(&line).ok()) {
            return report;
        }
        self.stop().await;
        let status =
            self.child.wait().await.map_or_else(|e| e.to_string(), |status| status.to_string());
        let ending = Ending::Failed(
            Failure::Incomplete,
            format!("the copying process ended unfinished ({status})"),
        );
        Report { totals: Totals::default(), ending: Some(ending) }
    }

    /// Returns once the worker has gone, and has no more files open.
    pub async fn stop(&mut self) {
        if let Err(error) = self.child.kill().await {
            tracing::warn!("cannot stop a copy: {error}");
        }
    }
}

/// The worker's whole life.
pub fn serve() -> io::Result<()> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let order: Order = serde_json::from_str(&line)?;
    let note = match become_user(Identity { user: order.user, group: order.group }) {
        Ok(note) => note,
        Err(reason) => {
            return send(Totals::default(), Some(Ending::Failed(Failure::Unprepared, reason)));
        }
    };
    std::thread::spawn(|| {
        io::stdin().read_to_end(&mut Vec::new()).ok();
        std::process::exit(1)
    });

    let staging = Staging {
        source: order.source.confined(),
        destination: order.destination.confined(),
        index_directory: order.index_directory,
        create_destination: order.create_destination,
    };
    let (progress, (sender, result)) = (Progress::default(), mpsc::channel());
    std::thread::scope(|scope| {
        let (staging, progress) = (&staging, &progress);
        scope.spawn(move || sender.send(warren_mover::stage(staging, progress)).ok());
        loop {
            match result.recv_timeout(REPORT_EVERY) {
                Err(RecvTimeoutError::Timeout) => send(progress.totals(), None)?,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(io::Error::other("the engine stopped"));
                }
                Ok(outcome) => {
                    return send(
                        progress.totals(),
                        Some(ending_of(outcome, &staging.source.path, &note)),
                    );
                }
            }
        }
    })
}

fn ending_of(
    outcome: Result<PathBuf, warren_mover::Error>,
    source: &str,
    permission_note: &str,
) -> Ending {
    let error = match outcome {
        Ok(path) => return Ending::Copied(path.to_string_lossy().into()),
        Err(error) => error,
    };
    let mut message = error.to_string();
    if message.to_lowercase().contains("permission denied") {
        message += permission_note;
    }
    let failure = match error.is_source_missing() {
        // The results that the user meant are probably there, and must not be thrown away.
        true if source.contains(['*', '?', '[', '{', '$']) => {
            message += " (patterns and variables in a path are not expanded)";
            Failure::BadPath
        }
        true => Failure::SourceMissing,
        false if error.is_invalid() => Failure::BadPath,
        false => Failure::Incomplete,
    };
    Ending::Failed(failure, message)
}

/// Returns what to add to a permission error.
fn become_user(identity: Identity) -> Result<String, String> {
    let Identity { user, group } = identity;
    let credentials = identity.credentials().map_err(|error| error.to_string())?;
    credentials
        .assume()
        .map_err(|error| format!("cannot become user {user} and group {group}: {error}"))?;
    Ok(match credentials.lacks_other_groups {
        false => format!(" (as user {user})"),
        true => format!(
            " (as user {user}, in group {group} only, since this node cannot look up their other groups)"
        ),
    })
}

fn send(totals: Totals, ending: Option<Ending>) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(&Report { totals, ending })?)
}
