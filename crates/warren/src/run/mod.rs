//! `warren run`: being the scheduler for one job.

mod command;
mod display;
mod processes;
mod recovery;

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use warren_api::dws::{WorkflowSpec, WorkflowState};
use warren_kit::Meta;
use warren_kit::process::Signal;
use warren_kit::signals::Signals;
use warren_storage::client::{self, Job};
use warren_storage::directive::script::with_marker;
use warren_storage::identity::Identity;

use self::command::JobCommand;
use self::display::StateDisplay;
pub use self::recovery::release;
use crate::arguments::Run;
use crate::target::Target;
use crate::terminal::{complain, say};

/// What ended a step early.
enum Halt {
    Failed(client::Error),
    Signal(Signal),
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

    let mut target = Target::find(&arguments.place).await?;
    let id = format!("{:010x}", fastrand::u64(..1 << 40));
    let mut job = target.follow(format!("run-{id}")).await?;
    let compute = target.choose_compute(arguments.node, &mut job, &directives).await?;
    let spec = WorkflowSpec::default()
        .with_wlm_id("warren-run")
        .with_job_id(IntOrString::String(id))
        .with_user_id(identity.user)
        .with_group_id(identity.group)
        .with_dw_directives(directives);

    // From here on there is something to clean up, so a signal must not simply end the process.
    let signals = Signals::listen()?;
    let _presence = target.announce(&job.key().name)?;
    job.submit(spec).await?;
    say(format_args!("Workflow {} on {compute}", job.key().name));
    Ok(ExitCode::from(Scheduler { job, target, compute, signals }.conduct(command).await))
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
        let is_entrusted = staged.is_err() && self.job.entrust_results().await.unwrap_or(false);
        let is_finished =
            if staged.is_err() && !is_entrusted && self.job.has_unsaved_results().await {
                recovery::explain(&self.target, &self.job, &environment).await;
                false
            } else if status != 0 && self.job.call_off_destruction().await.is_err() {
                // A plain Teardown would destroy, and deleting the workflow never does.
                self.job.delete().await.is_ok()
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
            job.run_on(std::slice::from_ref(compute)).await?;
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
        let is_mount =
            |name: &str| ["DW_JOB_", "DW_PERSISTENT_"].iter().any(|p| name.starts_with(p));
        for (_, path) in environment.iter_mut().filter(|(name, _)| is_mount(name)) {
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
            self.signals.next_deliberate().await;
            complain("saving the results first; press Ctrl-C again to stop waiting");
            self.signals.next_deliberate().await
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
            signal = self.signals.next_deliberate() => Err(Halt::Signal(signal)),
        };
        let deleted = self.job.delete().await.map_err(Halt::from);
        let outcome = match torn_down.and(deleted) {
            Ok(()) => self.job.gone().await.map_err(Halt::from),
            halted => halted,
        };
        if let Err(halt) = outcome {
            // That somebody else has ended the job was said when it was noticed.
            if !matches!(halt, Halt::Failed(client::Error::Withdrawn | client::Error::Gone(_))) {
                report(halt);
            }
            if self.job.workflow().is_ok_and(|workflow| workflow.is_deleting()) {
                say("The rest of the job's storage is freed as soon as that is possible.");
            } else if self.job.workflow().is_ok() {
                say(format_args!(
                    "When the cluster is back, free the job's storage with:\n  {}",
                    recovery::command(&self.target, &self.job)
                ));
            }
            return false;
        }
        true
    }
}

async fn reach(target: &Target, job: &Job, state: WorkflowState) -> Result<(), client::Error> {
    let mut display = StateDisplay::new(state);
    let workflow = tokio::select! {
        reached = job.reach(state, |news| display.update(&news)) => reached?,
        reason = target.stopped() => return Err(client::Error::Refused(reason)),
    };
    display.finish(&job.finished_movements(state).await);
    let remark = workflow.status.as_ref().filter(|status| !status.message.is_empty());
    remark.iter().for_each(|status| say(format_args!("{:10} {}", "", status.message)));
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
            processes::status_for_signal(signal.as_raw())
        }
    }
}
