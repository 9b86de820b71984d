//! A worker's work with a profile's own commands. They run as the agent's user, and it is for them
//! to become the job's.

mod landing;
mod options;
mod output;
mod supervisor;

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::process::ExitStatus;

use serde::{Deserialize, Serialize};
use warren_api::nnf::{
    FollowedLinks, MovementConfig, NnfDataMovementProfileData, NnfDataMovementSpec,
};
use warren_host::identity::Credentials;
use warren_mover::{Confined, Staging};
use warren_storage_common::ending::{Ending, Failure};

use self::landing::{Kind, Landing};
use self::output::Output;
use self::supervisor::Supervisor;
use super::ends::spelt;
use super::engine::ending_of;
use super::order::Order;
use super::worker::{Report, send};
use crate::shell::{Line, Variables};

#[derive(Clone, Serialize, Deserialize)]
pub struct Commands {
    copy: String,
    stat: String,
    mkdir: String,
    hostfile: String,
    ssh_key: Option<Vec<u8>>,
    /// What was asked for that the command is not told.
    warnings: Vec<String>,
}

impl Commands {
    /// With no `hosts`, the copy is this node's alone.
    pub fn new(
        profile: &NnfDataMovementProfileData,
        spec: &NnfDataMovementSpec,
        config: &MovementConfig,
        hosts: &[String],
        ssh_key: Option<Vec<u8>>,
    ) -> Result<Self, options::Refusal> {
        let copy = options::add_to(&profile.command, config)?;
        let mut warnings = options::unused(&profile.command, config);
        if spec.followed_links == Some(FollowedLinks::Nothing) {
            warnings
                .push("links=keep has no effect: the profile's command decides about links".into());
        }
        Ok(Self {
            warnings,
            copy: if config.dryrun { "true".into() } else { copy },
            stat: profile.stat_command.clone(),
            mkdir: profile.mkdir_command.clone(),
            hostfile: options::hostfile(profile, config, hosts),
            ssh_key,
        })
    }
}

/// The error is how the copy ends early.
type Early<T> = Result<T, Ending>;

struct Run<'a> {
    order: &'a Order,
    commands: &'a Commands,
    user: &'a Credentials,
    variables: Variables,
    supervisor: Supervisor,
}

pub fn run(order: &Order, commands: &Commands, user: &Credentials) -> Ending {
    let prepare = || {
        let folder = tempfile::Builder::new()
            .prefix("warren-copy-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        let supervisor = furnish(folder.path(), commands)?;
        io::Result::Ok((folder, supervisor))
    };
    let (folder, supervisor) = match prepare() {
        Ok(prepared) => prepared,
        Err(error) => return unprepared(format_args!("cannot write the hostfile: {error}")),
    };
    let variables = Variables::default()
        .with("HOSTFILE", folder.path().join("hostfile").display())
        .with("UID", order.identity.user)
        .with("GID", order.identity.group);
    let run = Run { order, commands, user, variables, supervisor };
    run.prepare().and_then(|destination| run.copy(&destination)).unwrap_or_else(|ending| ending)
}

/// Each copy has a temporary folder of its own, as simultaneous `mpirun`s trip over one that they
/// share. It and the hostfile are open to a command that has become the user.
fn furnish(folder: &Path, commands: &Commands) -> io::Result<Supervisor> {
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
        let staging @ Staging { source, destination, .. } = &self.order.staging;
        let has_source = self.exists(source)?;
        self.exists(destination)?;
        let is_diverted = staging.results.as_ref().is_some_and(|results| results.diversion > 0);
        if self.order.depends_on_destination() && !is_diverted {
            return Ok(destination.clone());
        }
        let kind = match self.classify(source)? {
            Ok(kind @ (Kind::File | Kind::Folder)) => kind,
            Ok(Kind::Absent) if !has_source => return Err(self.without_source()),
            Ok(_) if has_source => {
                return Err(bad("only a file or a folder can be staged", source));
            }
            Ok(_) => return Err(unprepared("the profile's statCommand printed no type of file")),
            Err(failure) => return Err(bad(&failure, source)),
        };
        let found = self.classify(destination)?.unwrap_or(Kind::Other);
        let Some(Landing { folder, target, arrivals }) = landing::plan(staging, kind, found) else {
            return Err(bad("a file is in the way", destination));
        };
        let beneath = |path| Confined { path, ..destination.clone() };
        for path in arrivals {
            self.exists(&beneath(path))?;
        }
        let parent = beneath(landing::parent(&destination.path).into());
        if !staging.create_destination && !self.exists(&parent)? {
            let message = format!("no such folder: {:?}", spelt(&parent));
            return Err(Ending::Failed(Failure::Incomplete, message));
        }
        let folder = beneath(folder);
        if !self.exists(&folder)? {
            self.ask(&self.commands.mkdir, &folder)?.map_err(|failure| bad(&failure, &folder))?;
        }
        Ok(beneath(target))
    }

    fn copy(&self, destination: &Confined) -> Early<Ending> {
        let (order, to) = (self.order, spelt(destination));
        let mut from = spelt(&order.staging.source);
        // The first attempt made the destination, which must not now get the folder inside it.
        let is_again = order.staging.destination_was_absent && self.exists(destination)?;
        if is_again
            && !from.ends_with('/')
            && self.user.lend(|| Path::new(&from).is_dir()).map_err(unprepared)?
        {
            from.push('/');
        }
        let variables = self.variables.clone().with("SRC", from);
        let line = fill_in(&self.commands.copy, &variables.with("DEST", &to))?;
        let (mut output, elapsed) = (Output::of(&line.shown), order.clock());
        send(&Report::Launched(output.figures.clone().into()));
        let status = self.supervisor.run(line.command(), None, |line| {
            if order.echo.to_log {
                order.echo.log(line);
            }
            output.take(line, elapsed());
            send(&Report::Figures(output.figures.clone().into()));
        });
        let status = ended(status)?;
        send(&Report::Figures(output.conclude(status.success(), elapsed()).into()));
        send(&Report::Warnings(self.commands.warnings.clone()));
        // The source may be destroyed next, whether or not the command has synced.
        if status.success() && !order.staging.dry_run {
            destination.sync().map_err(|error| ending_of(&error, order, self.user))?;
        }
        Ok(match status.success() {
            true if order.staging.dry_run => Ending::Skipped("this is a dry run".into()),
            true if order.echo.to_status => Ending::Copied { to, message: output.text() },
            true => Ending::Copied { to, message: String::new() },
            false => Ending::Failed(Failure::Incomplete, output.complaint(status)),
        })
    }

    /// Looks as the user does, and refuses a path that leads outside its root.
    fn exists(&self, end: &Confined) -> Early<bool> {
        let looked = self.user.lend(|| end.exists()).map_err(unprepared)?;
        looked.map_err(|error| ending_of(&error, self.order, self.user))
    }

    fn without_source(&self) -> Ending {
        let source = &self.order.staging.source;
        let message = format!("no such file or directory: cannot read {:?}", spelt(source));
        match self.order.is_optional {
            true => Ending::NoSource(message),
            false => Ending::Failed(Failure::SourceMissing, message),
        }
    }

    fn classify(&self, end: &Confined) -> Early<Result<Kind, String>> {
        Ok(match self.ask(&self.commands.stat, end)? {
            Ok(answer) => Ok(Kind::from_stat(&answer)),
            // A program that is not installed says the same.
            Err(failure) if landing::tells_of_absence(&failure) && !self.exists(end)? => {
                Ok(Kind::Absent)
            }
            Err(failure) => Err(failure),
        })
    }

    /// Runs one of the two small commands on `end`. Gives what it printed, or why it failed.
    fn ask(&self, template: &str, end: &Confined) -> Early<Result<String, String>> {
        let line = fill_in(template, &self.variables.clone().with("PATH", spelt(end)))?;
        let (answer, mut output) = (tempfile::tempfile().map_err(unprepared)?, Output::of(""));
        let mut command = line.command();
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

fn fill_in(template: &str, variables: &Variables) -> Early<Line> {
    Line::guarded(template, variables)
        .map_err(|error| Ending::Failed(Failure::BadRequest, error.to_string()))
}

fn ended(status: io::Result<Option<ExitStatus>>) -> Early<ExitStatus> {
    let failed = |error| unprepared(format_args!("cannot run the profile's command: {error}"));
    status.map_err(failed)?.ok_or(Ending::Cancelled)
}

fn unprepared(reason: impl ToString) -> Ending {
    Ending::Failed(Failure::Unprepared, reason.to_string())
}

fn bad(cause: &str, end: &Confined) -> Ending {
    Ending::Failed(
        Failure::BadRequest,
        format!("cannot use {:?}: {}", spelt(end), cause.trim_end()),
    )
}
