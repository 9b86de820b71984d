//! The job's own command or script.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, waitpid,
};
use tempfile::NamedTempFile;
use tokio::process::Command;
use warren_kit::process::stat_field;
use warren_kit::signals::Signals;
use warren_storage::directive::script::{LARGEST_SCRIPT, Script};
use warren_storage::identity::{Credentials, Identity};

use crate::terminal::{self, complain, counted};

const PARENT_FIELD: usize = 4;

pub struct JobCommand {
    command: Command,
    /// Stands in for a script that was saved in a form that its interpreter cannot read.
    _clean_copy: Option<NamedTempFile>,
}

/// The command could not be started, so there are no results.
pub struct NotRun {
    program: OsString,
    cause: io::Error,
    pub status: u8,
}

impl fmt::Display for NotRun {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "cannot run {}: {}", self.program.display(), self.cause)
    }
}

impl JobCommand {
    /// The command, if there is one, and the script's directives.
    pub fn new(
        script: Option<&Path>,
        words: Vec<OsString>,
        identity: Identity,
    ) -> Result<(Option<Self>, Vec<String>)> {
        let credentials = identity.credentials()?;
        let (mut line, mut clean_copy, mut directives) = (Vec::new(), None, Vec::new());
        if let Some(path) = script {
            let (script, copy) = read(path, identity)
                .with_context(|| format!("cannot use the script {}", path.display()))?;
            line.extend(script.interpreter.into_iter().map(OsString::from));
            line.push(std::path::absolute(copy.as_ref().map_or(path, NamedTempFile::path))?.into());
            (clean_copy, directives) = (copy, script.directives);
        }
        line.extend(words);
        let command = line.split_first().map(|(program, arguments)| {
            let mut command = Command::new(program);
            command.args(arguments);
            if identity != Identity::own() {
                run_as(&mut command, credentials);
            }
            Self { command, _clean_copy: clean_copy }
        });
        Ok((command, directives))
    }

    /// Returns the exit status as a shell would give it, once nothing of the job is left running.
    pub async fn run(
        mut self,
        environment: &BTreeMap<String, String>,
        signals: &mut Signals,
    ) -> Result<u8, NotRun> {
        // Orphans then become our children, and can be found afterwards.
        set_child_subreaper(Some(getpid())).ok();
        let bystanders = children();
        let mut child = self.command.envs(environment).spawn().map_err(|cause| NotRun {
            program: self.command.as_std().get_program().into(),
            status: if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 },
            cause,
        })?;

        let mut has_been_asked = false;
        let ended = loop {
            let number = tokio::select! {
                // A Ctrl-C that ended the command must not also count against staging out.
                biased;
                number = signals.next() => number,
                ended = child.wait() => break ended,
            };
            let signal =
                if has_been_asked { Some(Signal::KILL) } else { Signal::from_named_raw(number) };
            // The terminal sends Ctrl-C to the command itself, and twice may mean more than once.
            let has_it_already = signal == Some(Signal::INT) && is_in_foreground();
            let pid = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
            if let Some((pid, signal)) = pid.zip(signal).filter(|_| !has_it_already) {
                kill_process(pid, signal).ok();
            }
            has_been_asked = true;
        };
        end_leftovers(&bystanders);
        Ok(ended.map_or(1, |status| match status.signal() {
            Some(signal) => status_for_signal(signal),
            None => status.code().and_then(|code| u8::try_from(code).ok()).unwrap_or(1),
        }))
    }
}

pub fn status_for_signal(signal: i32) -> u8 {
    u8::try_from(128 + signal).unwrap_or(1)
}

fn read(path: &Path, identity: Identity) -> Result<(Script, Option<NamedTempFile>)> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    (&file).take(LARGEST_SCRIPT + 1).read_to_end(&mut bytes)?;
    let script = Script::read(&bytes)?;
    // A pipe cannot be read a second time.
    if script.text == bytes && file.metadata()?.is_file() {
        return Ok((script, None));
    }
    let mut copy = NamedTempFile::with_prefix("warren-job-")?;
    copy.write_all(&script.text)?;
    std::os::unix::fs::fchown(&copy, Some(identity.user), None)?;
    Ok((script, Some(copy)))
}

#[allow(unsafe_code, reason = "the standard library cannot yet set a child's supplementary groups")]
fn run_as(command: &mut Command, credentials: Credentials) {
    // SAFETY: `assume` makes system calls only; it neither allocates nor takes a lock.
    unsafe { command.pre_exec(move || credentials.assume()) };
}

fn is_in_foreground() -> bool {
    const GROUP_FIELD: usize = 5;
    const FOREGROUND_GROUP_FIELD: usize = 8;
    let field = |number| stat_field(std::process::id(), number);
    terminal::is_interactive() && field(GROUP_FIELD) == field(FOREGROUND_GROUP_FIELD)
}

/// As any scheduler does when a job ends. They would keep its storage from being unmounted.
fn end_leftovers(bystanders: &[Pid]) {
    let mut count = 0;
    loop {
        // An id stays ours until we reap it, so it cannot have passed to a stranger.
        let leftovers = children().into_iter().filter(|pid| !bystanders.contains(pid));
        let mut is_any = false;
        for pid in leftovers {
            let had_ended =
                waitpid(Some(pid), WaitOptions::NOHANG).is_ok_and(|status| status.is_some());
            let is_killed = !had_ended && kill_process(pid, Signal::KILL).is_ok();
            if is_killed {
                waitpid(Some(pid), WaitOptions::empty()).ok();
            }
            count += u64::from(is_killed);
            is_any |= had_ended || is_killed;
        }
        if !is_any {
            break;
        }
    }
    if count > 0 {
        complain(format_args!("ended {} that the command left running", counted(count, "program")));
    }
}

fn children() -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    let ours = ids.filter(|&id| stat_field(id, PARENT_FIELD) == Some(std::process::id().into()));
    ours.filter_map(|id| Pid::from_raw(id.cast_signed())).collect()
}
