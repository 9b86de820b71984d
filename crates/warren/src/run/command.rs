//! The job's own command or script.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;
use warren_directive::script::{LARGEST_SCRIPT, Script};
use warren_host::identity::{Credentials, Identity};
use warren_host::signals::Signals;

use super::processes::{Ended, Processes};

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
                run_as(command.envs(identity.environment()), credentials);
            }
            Self { command, _clean_copy: clean_copy }
        });
        Ok((command, directives))
    }

    /// Returns once nothing of the job is left running.
    pub async fn run(
        mut self,
        environment: &BTreeMap<String, String>,
        signals: &mut Signals,
    ) -> Result<Ended, NotRun> {
        let started = Processes::start(self.command.envs(environment));
        let processes = started.map_err(|cause| NotRun {
            program: self.command.get_program().into(),
            status: if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 },
            cause,
        })?;
        Ok(processes.supervise(signals).await)
    }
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
