//! The process that looks at a job's processes for a worker. The worker has become the user, and so
//! cannot see into a program that runs under `sg` or is setuid.
//!
//! The lookout stays root. It answers each line of JSON with another, and ends when its input closes.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use warren_api::dws::JobIdentity;
use warren_host::process_table::{Entry, ended_children};
use warren_mover::checkpoint::{Member, Members};
use warren_storage_common::processes;

/// The hidden subcommand under which the program calls [`serve`].
pub const SUBCOMMAND: &str = "copy-lookout";

static PIPES: Mutex<Option<(ChildStdin, BufReader<ChildStdout>)>> = Mutex::new(None);

#[derive(Serialize, Deserialize)]
enum Question {
    FilesWrittenBy(u32),
    Members(JobIdentity),
}

impl Question {
    fn answer(&self) -> io::Result<Value> {
        Ok(match self {
            Self::FilesWrittenBy(user) => json!(warren_mover::files_written_by(*user)?),
            Self::Members(job) => {
                // In this order, a process that is missing from the first is counted in the second.
                let (live, ended) = (processes::members(job, &[])?, ended_children()?);
                let member = |it: &Entry| {
                    let ended_children = ended.get(&it.id).copied().unwrap_or_default();
                    (it.id, Member { started: it.started, ended_children })
                };
                json!(Members::from_iter(live.iter().map(member)))
            }
        })
    }

    /// A worker that has not changed its user has no lookout, and looks for itself.
    fn ask<T: DeserializeOwned>(&self) -> io::Result<T> {
        let Some((questions, answers)) = &mut *PIPES.lock() else {
            return Ok(serde_json::from_value(self.answer()?)?);
        };
        let mut line = String::new();
        writeln!(questions, "{}", json!(self))?;
        answers.read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }
}

pub(super) fn start(user: u32) -> io::Result<()> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("warren").arg(SUBCOMMAND).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn()?;
    let pipes = child.stdin.take().zip(child.stdout.take().map(BufReader::new));
    *PIPES.lock() = Some(pipes.ok_or(ErrorKind::BrokenPipe)?);
    warren_mover::set_lookout(Box::new(move || Question::FilesWrittenBy(user).ask()));
    Ok(())
}

pub(super) fn members(job: &JobIdentity) -> io::Result<Members> {
    Question::Members(job.clone()).ask()
}

/// The `main` of a lookout.
pub fn serve() -> io::Result<()> {
    io::stdin().lines().try_for_each(|line| {
        writeln!(io::stdout(), "{}", serde_json::from_str::<Question>(&line?)?.answer()?)
    })
}
