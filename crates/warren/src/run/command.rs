//! The job's own command or script.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;
use warren_directive::script::{LARGEST_SCRIPT, Script};
use warren_host::identity::{Credentials, Identity};
use warren_host::signals::Signals;

use super::processes::{Ended, Processes};

pub struct JobCommand {
    program: OsString,
    arguments: Vec<OsString>,
    /// Set if the job's user is not this process's.
    user: Option<(Identity, Credentials)>,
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
        let command = line.split_first().map(|(program, arguments)| Self {
            program: program.clone(),
            arguments: arguments.into(),
            user: (identity != Identity::own()).then_some((identity, credentials)),
            _clean_copy: clean_copy,
        });
        Ok((command, directives))
    }

    /// Runs one rank in each of `environments`, and returns once nothing of the job is left running.
    pub async fn run(
        self,
        environments: &[BTreeMap<String, String>],
        signals: &mut Signals,
    ) -> Result<Ended, NotRun> {
        let ranks = environments.iter().enumerate().map(|(rank, environment)| {
            let mut command = Command::new(&self.program);
            if let Some((identity, credentials)) = &self.user {
                run_as(command.envs(identity.environment()), credentials.clone());
            }
            if rank > 0 {
                command.stdin(Stdio::null());
            }
            command.args(&self.arguments).envs(environment).env("WARREN_RANK", rank.to_string());
            command.env("WARREN_NODES", environments.len().to_string());
            command
        });
        let processes = Processes::start(ranks).map_err(|cause| NotRun {
            program: self.program.clone(),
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
