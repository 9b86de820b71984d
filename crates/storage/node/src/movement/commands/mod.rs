//! Making a copy with a profile's own commands. They run as the agent's user, and it is for them
//! to become the job's.

mod output;
mod supervisor;

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::process::ExitStatus;

use warren_host::command::shell;
use warren_host::identity::Credentials;
use warren_host::shell::{Line, PLAIN_MARKS, Variables, is_plain};
use warren_mover::{CommandPaths, Confined, Found, Staging};
use warren_storage_common::ending::{Ending, Failure};

use self::output::Output;
use self::supervisor::Supervisor;
use super::command_lines::CommandLines;
use super::ends::full_path;
use super::engine::ending_of;
use super::protocol::{Report, send};
use super::request::CopyRequest;

/// The outcome of a step whose failure ends the copy.
type Early<T> = Result<T, Ending>;

struct Run<'a> {
    request: &'a CopyRequest,
    commands: &'a CommandLines,
    user: &'a Credentials,
    variables: Variables,
    supervisor: Supervisor,
}

pub fn run(request: &CopyRequest, commands: &CommandLines, user: &Credentials) -> Ending {
    let prepare = || {
        let folder = tempfile::Builder::new()
            .prefix("warren-copy-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        let supervisor = set_up_folder(folder.path(), commands)?;
        io::Result::Ok((folder, supervisor))
    };
    let (folder, supervisor) = match prepare() {
        Ok(prepared) => prepared,
        Err(error) => return unprepared(format_args!("cannot write the hostfile: {error}")),
    };
    let variables = Variables::default()
        .with("HOSTFILE", folder.path().join("hostfile").display())
        .with("UID", request.identity.user)
        .with("GID", request.identity.group);
    let run = Run { request, commands, user, variables, supervisor };
    run.prepare().and_then(|destination| run.copy(&destination)).unwrap_or_else(|ending| ending)
}

/// Each copy has a temporary folder of its own, as simultaneous `mpirun`s trip over one that they
/// share. It and the hostfile are open to a command that has become the user.
fn set_up_folder(folder: &Path, commands: &CommandLines) -> io::Result<Supervisor> {
    let allow = |name, mode| fs::set_permissions(folder.join(name), Permissions::from_mode(mode));
    let mut environment = vec![("TMPDIR", folder.join("tmp").display().to_string())];
    fs::write(folder.join("hostfile"), &commands.hostfile)?;
    fs::create_dir(folder.join("tmp"))?;
    if let Some(key) = &commands.ssh_key {
        let path = folder.join("key");
        File::options().write(true).create_new(true).mode(0o600).open(&path)?.write_all(key)?;
        // A pod's address and host key last no longer than the pod, so neither can be known.
        let trust = "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR";
        environment.push(("OMPI_MCA_plm_rsh_args", format!("-i {} {trust}", path.display())));
    }
    allow("hostfile", 0o644).and(allow("tmp", 0o1777)).and(allow("", 0o755))?;
    Supervisor::new(environment)
}

impl Run<'_> {
    /// Makes the destination's folder, and returns the path for `$DEST`.
    fn prepare(&self) -> Early<Confined> {
        let staging @ Staging { source, destination, .. } = &self.request.staging;
        let has_source = self.exists(source)?;
        self.exists(destination)?;
        let is_diverted = staging.results.as_ref().is_some_and(|results| results.diversion > 0);
        if self.request.depends_on_destination() && !is_diverted {
            return Ok(destination.clone());
        }
        let kind = match self.classify(source)? {
            Ok(Some(kind @ (Found::File | Found::Folder))) => kind,
            Ok(Some(Found::Nothing)) if !has_source => return Err(self.without_source()),
            Ok(_) if has_source => {
                return Err(bad("only a file or a folder can be staged", source));
            }
            Ok(_) => return Err(unprepared("the profile's statCommand printed no type of file")),
            Err(failure) => return Err(bad(&failure, source)),
        };
        let found = self.classify(destination)?.ok().flatten().unwrap_or(Found::Nothing);
        let paths = staging.command_paths(kind == Found::Folder, found);
        let CommandPaths { parent, folder, target, inside_target } =
            paths.ok_or_else(|| bad("a file is in the way", destination))?;
        // The command follows links at either place where the top of its copy may land.
        self.exists(&target)?;
        self.exists(&inside_target)?;
        if !staging.create_destination && !self.exists(&parent)? {
            let message = format!("no such folder: {:?}", full_path(&parent));
            return Err(Ending::Failed(Failure::Incomplete, message));
        }
        if !self.exists(&folder)? {
            self.ask(&self.commands.mkdir, &folder)?.map_err(|failure| bad(&failure, &folder))?;
        }
        Ok(target)
    }

    fn copy(&self, destination: &Confined) -> Early<Ending> {
        let (request, to) = (self.request, plain(destination)?);
        let mut from = plain(&request.staging.source)?;
        // The first attempt made the destination, which must not now get the folder inside it.
        let is_again = request.staging.destination_was_absent && self.exists(destination)?;
        if is_again
            && !from.ends_with('/')
            && self.user.lend(|| Path::new(&from).is_dir()).map_err(unprepared)?
        {
            from.push('/');
        }
        let variables = self.variables.clone().with("SRC", from);
        let line = Line::new(&self.commands.copy, &variables.with("DEST", &to));
        let (mut output, elapsed) = (Output::of(&line.shown), request.clock());
        send(&Report::Launched(output.figures.clone().into()));
        let status = self.supervisor.run(shell(&line), None, |line| {
            if request.logs_output {
                request.log(line);
            }
            output.take(line, elapsed());
            send(&Report::Figures(output.figures.clone().into()));
        });
        let status = ended(status)?;
        send(&Report::Figures(output.conclude(status.success(), elapsed()).into()));
        send(&Report::Warnings(self.commands.warnings.clone()));
        // The source may be destroyed next, whether or not the command has synced.
        if status.success() && !request.staging.dry_run {
            destination.sync().map_err(|error| ending_of(&error, request, self.user))?;
        }
        Ok(match status.success() {
            true if request.staging.dry_run => Ending::Skipped("this is a dry run".into()),
            true if request.stores_output => Ending::Copied { to, message: output.text() },
            true => Ending::Copied { to, message: String::new() },
            false => Ending::Failed(Failure::Incomplete, output.complaint(status)),
        })
    }

    /// Whether anything is at `end`. It looks as the user, and refuses to leave the root.
    fn exists(&self, end: &Confined) -> Early<bool> {
        let looked = self.user.lend(|| end.exists()).map_err(unprepared)?;
        looked.map_err(|error| ending_of(&error, self.request, self.user))
    }

    fn without_source(&self) -> Ending {
        let source = &self.request.staging.source;
        let message = format!("no such file or directory: cannot read {:?}", full_path(source));
        match self.request.is_optional {
            true => Ending::NoSource(message),
            false => Ending::Failed(Failure::SourceMissing, message),
        }
    }

    /// What the profile's `statCommand` says is at `end`, unless it is of another type.
    fn classify(&self, end: &Confined) -> Early<Result<Option<Found>, String>> {
        let is_absence = |text: &str| text.to_lowercase().contains("no such file or directory");
        Ok(match self.ask(&self.commands.stat, end)?.map(|answer| answer.to_lowercase()) {
            Ok(answer) if answer.contains("directory") => Ok(Some(Found::Folder)),
            Ok(answer) if answer.contains("special") => Ok(None),
            Ok(answer) => Ok(answer.contains("file").then_some(Found::File)),
            // A program that is not installed says the same.
            Err(failure) if is_absence(&failure) && !self.exists(end)? => Ok(Some(Found::Nothing)),
            Err(failure) => Err(failure),
        })
    }

    /// Runs one of the two small commands on `end`. Gives what it printed, or why it failed.
    fn ask(&self, template: &str, end: &Confined) -> Early<Result<String, String>> {
        let line = Line::new(template, &self.variables.clone().with("PATH", plain(end)?));
        let (answer, mut output) = (tempfile::tempfile().map_err(unprepared)?, Output::of(""));
        let mut command = shell(&line);
        command.env("LC_ALL", "C");
        let take = |line: &str| output.take(line, Default::default());
        let status = ended(self.supervisor.run(command, Some(&answer), take))?;
        let answer = warren_host::files::tail(&answer, output::LINE_BYTES).map_err(unprepared)?;
        if status.success() {
            return Ok(Ok(answer));
        }
        output.take(&answer, Default::default());
        Ok(Err(output.complaint(status)))
    }
}

/// The one rule for a user's path in a command line. warren cannot know how many shells will read
/// the line, so it passes only what all of them take as text.
fn plain(end: &Confined) -> Early<String> {
    let advice = format!(
        "the profile's command can be given only paths of letters, digits and {PLAIN_MARKS}; rename it, or choose a profile with the built-in engine"
    );
    Some(full_path(end)).filter(|path| is_plain(path)).ok_or_else(|| bad(&advice, end))
}

fn ended(status: io::Result<Option<ExitStatus>>) -> Early<ExitStatus> {
    let failed = |error| unprepared(format_args!("cannot run the profile's command: {error}"));
    status.map_err(failed)?.ok_or(Ending::Cancelled)
}

fn unprepared(reason: impl ToString) -> Ending {
    Ending::Failed(Failure::Unprepared, reason.to_string())
}

fn bad(cause: &str, end: &Confined) -> Ending {
    let message = format!("cannot use {:?}: {}", full_path(end), cause.trim_end());
    Ending::Failed(Failure::BadRequest, message)
}
