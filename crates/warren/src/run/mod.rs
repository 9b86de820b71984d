//! `warren run` and `warren release`: being the scheduler for one job.

mod command;
mod display;
mod target;

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Context, Result};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use warren_api::dws::{WorkflowSpec, WorkflowState};
use warren_kit::Meta;
use warren_kit::signals::Signals;
use warren_storage::client::{self, Job};
use warren_storage::directive::script::with_marker;
use warren_storage::identity::Identity;

use self::command::JobCommand;
use self::display::StateDisplay;
use self::target::Target;
use crate::arguments::{Release, Run};
use crate::terminal::{complain, quoted, say};

/// What ended a step early.
enum Halt {
    Failed(client::Error),
    Signal(i32),
}

impl From<client::Error> for Halt {
    fn from(error: client::Error) -> Self {
        Self::Failed(error)
    }
}

struct Scheduler {
    job: Job,
    target: Target,
    compute: String,
    signals: Signals,
}

pub async fn run(arguments: Run) -> Result<ExitCode> {
    let identity = arguments.user.unwrap_or_else(Identity::own);
    let (command, mut directives) =
        JobCommand::new(arguments.script.as_deref(), arguments.command, identity)?;
    directives.extend(arguments.directives.iter().map(|directive| with_marker(directive)));
    if directives.is_empty() {
        say("Note: the script has no #DW lines, so the job gets no storage");
    }

    let target = Target::find(&arguments.place).await?;
    let compute = target.compute(arguments.node)?;
    let id = format!("{:010x}", fastrand::u64(..1 << 40));
    let job = target.follow(format!("run-{id}")).await?;
    let spec = WorkflowSpec::default()
        .with_wlm_id("warren-run")
        .with_job_id(IntOrString::String(id))
        .with_user_id(identity.user)
        .with_group_id(identity.group)
        .with_dw_directives(directives);

    // From here on there is something to clean up, so a signal must not simply end the process.
    let signals = Signals::listen()?;
    job.submit(spec).await?;
    say(format_args!("Workflow {} on {compute}", job.key().name));
    Ok(ExitCode::from(Scheduler { job, target, compute, signals }.conduct(command).await))
}

pub async fn release(arguments: Release) -> Result<()> {
    let target = Target::find(&arguments.place).await?;
    let job = target.follow(arguments.workflow).await?;
    let staged = async {
        for state in job.resume_stage_out().await? {
            reach(&target, &job, state).await?;
        }
        Ok::<_, client::Error>(())
    };
    let staged = if arguments.stage_out { staged.await } else { Ok(()) };
    if staged.is_err() && job.has_unsaved_results().await {
        return staged.context("the workflow and its storage are still kept");
    }
    reach(&target, &job, WorkflowState::Teardown).await?;
    job.delete().await?;
    job.gone().await.context("the workflow is torn down, but not deleted yet")?;
    Ok(staged?)
}

impl Scheduler {
    /// Returns the exit status.
    async fn conduct(mut self, command: Option<JobCommand>) -> u8 {
        let environment = match self.prepare().await {
            Ok(environment) => environment,
            Err(halt) => {
                let status = report(halt);
                self.tear_down().await;
                return status;
            }
        };
        let status = match command {
            None => 0,
            Some(command) => match command.run(&environment, &mut self.signals).await {
                Ok(status) => status,
                Err(not_run) => {
                    complain(&not_run);
                    self.tear_down().await;
                    return not_run.status;
                }
            },
        };
        if status != 0 {
            complain(format_args!("the command ended with status {status}"));
        }

        let staged = self.stage_out().await.map_err(report);
        let is_finished = if staged.is_err() && self.job.has_unsaved_results().await {
            self.explain_recovery(&environment).await;
            false
        } else {
            self.tear_down().await
        };
        if status == 0 { staged.err().unwrap_or(u8::from(!is_finished)) } else { status }
    }

    /// Takes the job to where it can run, and returns its variables.
    async fn prepare(&mut self) -> Result<BTreeMap<String, String>, Halt> {
        let (target, job, compute) = (&self.target, &self.job, &self.compute);
        let steps = async {
            reach(target, job, WorkflowState::Proposal).await?;
            job.run_on(compute).await?;
            for state in [WorkflowState::Setup, WorkflowState::DataIn, WorkflowState::PreRun] {
                reach(target, job, state).await?;
            }
            job.workflow()
        };
        let workflow = tokio::select! {
            biased;
            signal = self.signals.next() => return Err(Halt::Signal(signal)),
            workflow = steps => workflow?,
        };
        let mut environment = workflow.status.clone().unwrap_or_default().env;
        for (_, path) in environment.iter_mut().filter(|(name, _)| name.starts_with("DW_JOB_")) {
            *path = self.target.host_path(compute, path);
        }
        Ok(environment)
    }

    /// The first signal only earns a warning, since there are results at stake.
    async fn stage_out(&mut self) -> Result<(), Halt> {
        let steps = async {
            reach(&self.target, &self.job, WorkflowState::PostRun).await?;
            reach(&self.target, &self.job, WorkflowState::DataOut).await
        };
        let insisted = async {
            self.signals.next().await;
            complain("saving the results first; press Ctrl-C again to stop waiting");
            self.signals.next().await
        };
        tokio::select! {
            outcome = steps => Ok(outcome?),
            signal = insisted => Err(Halt::Signal(signal)),
        }
    }

    /// Returns whether all is gone. If not, the operator still has the order to remove it.
    async fn tear_down(&mut self) -> bool {
        let torn_down = tokio::select! {
            outcome = reach(&self.target, &self.job, WorkflowState::Teardown) => outcome.map_err(Halt::from),
            signal = self.signals.next() => Err(Halt::Signal(signal)),
        };
        let deleted = self.job.delete().await.map_err(Halt::from);
        let outcome = match torn_down.and(deleted) {
            Ok(()) => self.job.gone().await.map_err(Halt::from),
            halted => halted,
        };
        if let Err(halt) = outcome {
            report(halt);
            if self.job.workflow().is_ok_and(|workflow| workflow.is_deleting()) {
                say("The rest of the job's storage is freed as soon as that is possible.");
            } else if self.job.workflow().is_ok() {
                say(format_args!(
                    "When the cluster is back, free the job's storage with:\n  {}",
                    self.release_command()
                ));
            }
            return false;
        }
        true
    }

    async fn explain_recovery(&self, environment: &BTreeMap<String, String>) {
        say(format_args!(
            "\nNothing is lost: the workflow {} and its storage have been kept.",
            self.job.key().name
        ));
        let unsaved = self.job.unsaved_copies().await;
        if unsaved.is_empty() {
            say("No copy has begun. The job's files are on its storage, last mounted at:");
            let mounts = environment.iter().filter(|(name, _)| name.starts_with("DW_JOB_"));
            mounts.for_each(|(_, path)| say(format_args!("  {path}")));
            say(format_args!(
                "To stage them out once the obstacle has gone:\n  {} --stage-out",
                self.release_command()
            ));
        } else {
            say("To save the results, copy them from the storage node to a folder of your choice:");
            unsaved
                .iter()
                .for_each(|source| say(format_args!("  warren copy {} FOLDER", quoted(source))));
            say(format_args!(
                "Or, once the cause is mended, stage them out again:\n  {} --stage-out",
                self.release_command()
            ));
        }
        say(format_args!(
            "To free the storage, and delete whatever is still on it:\n  {}",
            self.release_command()
        ));
    }

    fn release_command(&self) -> String {
        format!("warren release {}{}", self.target.as_option(), self.job.key().name)
    }
}

async fn reach(target: &Target, job: &Job, state: WorkflowState) -> Result<(), client::Error> {
    let mut display = StateDisplay::new(state);
    tokio::select! {
        reached = job.reach(state, |news| display.update(&news)) => reached?,
        () = target.stopped() => return Err(client::Error::Unattended),
    };
    display.finish(&job.finished_movements(state).await);
    Ok(())
}

/// Says what happened, and returns the exit status for it.
fn report(halt: Halt) -> u8 {
    match halt {
        Halt::Failed(error) => {
            complain(error);
            1
        }
        Halt::Signal(signal) => {
            complain("interrupted");
            command::status_for_signal(signal)
        }
    }
}
