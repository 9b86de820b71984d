//! `warren run`: being the scheduler for one job.

mod command;
mod display;
mod processes;
pub mod watchdog;

use std::collections::BTreeMap;
use std::env;
use std::process::ExitCode;

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use warren_api::dws::{Workflow, WorkflowSpec, WorkflowState};
use warren_client::{Error, Failure, Job, RunResult};
use warren_directive::dataset::{mount_of, value_of};
use warren_directive::script::from_option;
use warren_directive::submission::{self, Submission};
use warren_host::identity::{self, Identity};
use warren_host::process::Signal;
use warren_host::signals::{self, Signals};
use warren_kit::Meta;
use warren_mover::s3::Variables;
use warren_plan::failure;
use warren_plan::kept::WARREN_RUN;
use warren_plan::names::OFFLOAD_SOCKET_VARIABLE;
use warren_storage_common::processes::is_storage_variable;

use self::command::JobCommand;
use self::display::StateDisplay;
use self::processes::Ended;
use self::watchdog::Watchdog;
use crate::arguments::Run;
use crate::kept;
use crate::target::Target;
use crate::terminal::{print_error, say};

/// A job to run.
pub struct JobRequest {
    pub identity: Identity,
    pub directives: Vec<String>,
    /// A job that only saves kept results has none.
    pub computes: Vec<String>,
    pub command: Option<JobCommand>,
    /// Whether the job waits its turn if the pool is full, or fails.
    pub waits_for_space: bool,
}

/// What ended a step early.
enum Halt {
    Failed(Error),
    Signal(Signal),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

struct Scheduler<'a> {
    job: Job,
    target: &'a Target,
    computes: Vec<String>,
    waits_for_space: bool,
    signals: Signals,
}

pub async fn run(arguments: Run) -> Result<ExitCode> {
    let identity = arguments.user.unwrap_or_else(Identity::own);
    let (command, mut directives) =
        JobCommand::new(arguments.script.as_deref(), arguments.command, identity)?;
    directives.extend(arguments.directives.iter().flat_map(|option| from_option(option)));
    if directives.is_empty() {
        say("Note: the script has no #DW lines, so the job gets no storage");
    }
    let mut target = Target::find(&arguments.place).await?;
    let computes = target
        .choose_computes(
            Vec::from_iter(arguments.node),
            arguments.nodes.get(),
            &directives,
            identity,
        )
        .await?;
    let request =
        JobRequest { identity, directives, computes, command, waits_for_space: !arguments.no_wait };
    Ok(execute(&target, request).await?.into())
}

/// Takes a job through all its states, and returns the exit status.
pub async fn execute(target: &Target, request: JobRequest) -> Result<u8> {
    let JobRequest { identity, directives, computes, command, waits_for_space } = request;
    let id = format!("{:010x}", fastrand::u64(..1 << 40));
    let job = target.follow(format!("run-{id}")).await?;
    let spec = WorkflowSpec::default()
        .with_wlm_id(WARREN_RUN)
        .with_job_id(IntOrString::String(id))
        .with_user_id(identity.user)
        .with_group_id(identity.group)
        .with_dw_directives(directives);

    // From here on there is something to clean up, so a signal must not simply end the process.
    let signals = Signals::listen()?;
    let _lock = target.lock_run(&job.key().name)?;
    let _watchdog = Watchdog::start(job.key(), target.kubeconfig().as_deref())?;
    let submission = submission_as(identity);
    job.submit(spec, &submission).await?;
    let variables = Variables::of(|name| {
        submission
            .variable(name)
            .map(String::from)
            .or(env::var(name).ok().filter(|_| name != submission::HOME))
    });
    if let Err(error) = job.hand_over(variables, identity).await {
        job.delete().await.ok();
        return Err(error.into());
    }
    let place =
        if computes.is_empty() { String::new() } else { format!(" on {}", computes.join(", ")) };
    say(format_args!("Workflow {}{place}", job.key().name));
    if let Err(error) = target.lease(&job).acquire(&*job.workflow()?).await {
        say(format_args!(
            "Note: if this machine stops, the job stays until it is released, since it has no Lease: {error}"
        ));
    }
    Ok(Scheduler { job, target, computes, waits_for_space, signals }.execute(command).await)
}

/// What the command's own shell would know. Within a Slurm job, that includes the job's variables.
pub fn submission_as(identity: Identity) -> Submission {
    use submission::{HOME, JOB_ID, USER, VARIABLES};
    let is_own = identity.user == Identity::own().user;
    let value = |name| match name {
        JOB_ID => None,
        USER => {
            identity::user_name(identity.user).or_else(|| env::var(USER).ok().filter(|_| is_own))
        }
        HOME => env::var(HOME).ok().filter(|_| is_own).or_else(|| identity::home_of(identity.user)),
        _ => env::var(name).ok(),
    };
    let folder = env::current_dir().ok().and_then(|it| it.into_os_string().into_string().ok());
    let variables = VARIABLES.into_iter().filter_map(|name| Some((name.into(), value(name)?)));
    Submission { folder, variables: variables.collect(), ..Submission::default() }
}

impl Scheduler<'_> {
    /// Runs the submitted job to its end, and returns the exit status.
    async fn execute(mut self, command: Option<JobCommand>) -> u8 {
        let ended = match (self.prepare().await, command) {
            (Err(halt), _) => Err(report(halt)),
            (Ok(_), None) => Ok(Ended::default()),
            (Ok(environments), Some(command)) => {
                let ended = tokio::select! {
                    ended = command.run(&environments, &mut self.signals) => ended,
                    never = self.job.follow_rounds(|problem| print_error(problem)) => match never {},
                };
                ended.inspect_err(|not_run| print_error(not_run)).map_err(|not_run| not_run.status)
            }
        };
        let directives = self.job.directives().ok();
        let saves = directives.as_ref().and_then(|it| it.submission.saves.as_ref());
        let kept_under = saves.map_or(self.job.key().name.clone(), |saving| saving.storage.clone());
        let status = match ended {
            Ok(ended) => {
                exit_status_of(ended, directives.as_ref().is_none_or(|it| it.has_results()))
            }
            Err(status) => {
                self.tear_down(RunResult::NeverRan).await;
                kept::explain(self.target, &kept_under).await;
                return status;
            }
        };

        let was_stopped = ended.is_ok_and(|it| it.were_leftovers_stopped);
        let failure =
            Failure::of_status(status).map(|it| if was_stopped { Failure::Killed } else { it });
        let staged = self.stage_out(failure).await;
        let (is_interrupted, staged) =
            (matches!(staged, Err(Halt::Signal(_))), staged.map_err(report));
        let is_cut_short = self.job.workflow().is_ok_and(|it| failure::cut_short(&it).is_some())
            && directives.as_ref().is_some_and(|it| it.has_copy_out());
        let is_finished = if is_interrupted {
            self.job.delete().await.ok();
            false
        } else {
            self.tear_down(if status == 0 { RunResult::Succeeded } else { RunResult::Failed }).await
        };
        if staged.is_err() && !kept::explain(self.target, &kept_under).await && self.may_yet_keep()
        {
            say(format_args!(
                "Nothing is lost: a copy that is under way goes on, and results that are not saved are kept. To save them:\n  {} --stage-out",
                self.target.command("release", &kept_under)
            ));
        }
        if status == 0 {
            staged.err().unwrap_or(u8::from(is_cut_short || !is_finished))
        } else {
            status
        }
    }

    fn may_yet_keep(&self) -> bool {
        self.job.workflow().is_ok_and(|workflow| !workflow.spec.hurry)
            && self.job.directives().is_ok_and(|directives| directives.has_copy_out())
    }

    /// Takes the job to where it can run, and returns its variables on each compute.
    async fn prepare(&mut self) -> Result<Vec<BTreeMap<String, String>>, Halt> {
        let (target, job, computes) = (self.target, &self.job, &self.computes);
        let steps = async {
            reach(target, job, WorkflowState::Proposal).await?;
            if !computes.is_empty() {
                job.run_on(computes).await?;
            }
            for state in [WorkflowState::Setup, WorkflowState::DataIn, WorkflowState::PreRun] {
                reach(target, job, state).await?;
            }
            job.workflow()
        };
        let workflow = tokio::select! {
            biased;
            signal = self.signals.next() => return Err(Halt::Signal(signal)),
            workflow = steps => workflow?,
            error = job.await_queued(|_| true), if !self.waits_for_space => return Err(error.into()),
        };
        let on = |compute: &String| {
            let mut environment = workflow.status.clone().unwrap_or_default().env;
            for (name, path) in environment.iter_mut().filter(|(name, _)| is_storage_variable(name))
            {
                *path = value_of(name, target.host_path(compute, mount_of(name, path)));
            }
            let socket = target.offload_socket(compute);
            environment.extend(socket.map(|socket| (OFFLOAD_SOCKET_VARIABLE.into(), socket)));
            environment
        };
        Ok(computes.iter().map(on).collect())
    }

    /// Saves the results. The first signal only earns a warning, since there are results at stake.
    async fn stage_out(&mut self, failure: Option<Failure>) -> Result<(), Halt> {
        let reach = async |state| reach(self.target, &self.job, state).await;
        let steps = self.job.stage_out(failure, WorkflowState::DataOut, reach);
        let second_signal = async {
            self.signals.next_deliberate().await;
            print_error("saving the results first; press Ctrl-C again to stop waiting");
            self.signals.next_deliberate().await
        };
        tokio::select! {
            outcome = steps => Ok(outcome?),
            signal = second_signal => Err(Halt::Signal(signal)),
        }
    }

    /// Returns whether all of the job is gone. If not, the operator goes on removing it.
    async fn tear_down(&mut self, run: RunResult) -> bool {
        let Self { job, target, signals, .. } = self;
        let reach = async || {
            tokio::select! {
                outcome = reach(target, job, WorkflowState::Teardown) => Ok(outcome.map(|()| true)?),
                signal = signals.next_deliberate() => Err(Halt::Signal(signal)),
            }
        };
        let Err(halt) = job.tear_down(run, reach).await else { return true };
        job.delete().await.ok();
        // That somebody else has ended the job was said when it was noticed.
        if !matches!(halt, Halt::Failed(Error::Withdrawn | Error::Gone(_))) {
            report(halt);
        }
        match job.workflow().map(|workflow| workflow.is_deleting()) {
            Ok(true) => say("The rest of the job's storage is freed as soon as that is possible."),
            Ok(false) => say("When the cluster is back, it ends the job by itself."),
            Err(_) => {}
        }
        false
    }
}

async fn reach(target: &Target, job: &Job, state: WorkflowState) -> Result<(), Error> {
    let notes = |workflow: &Workflow| {
        workflow.status.as_ref().and_then(|it| it.warren.clone()).unwrap_or_default().notes
    };
    let shown = job.workflow().map_or(0, |workflow| notes(&workflow).len());
    let mut display = StateDisplay::new(state);
    let workflow = tokio::select! {
        reached = job.reach(state, |progress| display.update(&progress)) => reached?,
        reason = target.stopped() => return Err(Error::Refused(reason)),
    };
    display.finish(&job.finished_movements(state).await);
    notes(&workflow).iter().skip(shown).for_each(|note| say(format_args!("{:10} {note}", "")));
    // What Teardown says of the results has been said already, or is about to be in more detail.
    let is_shown = state != WorkflowState::Teardown || job.is_destructive()?;
    let remark = workflow.status.as_ref().filter(|status| is_shown && !status.message.is_empty());
    remark.iter().for_each(|status| say(format_args!("{:10} {}", "", status.message)));
    Ok(())
}

/// Waits for a deleted job to go, and shows what that waits for.
pub async fn await_deletion(target: &Target, job: &Job) -> Result<(), Error> {
    let mut display = StateDisplay::new(WorkflowState::Teardown);
    tokio::select! {
        () = job.await_deletion(|progress| display.update(&progress)) => display.finish(&[]),
        reason = target.stopped() => return Err(Error::Refused(reason)),
    }
    Ok(())
}

/// The job's exit status. A result that may have been cut short is no success.
fn exit_status_of(ended: Ended, has_results: bool) -> u8 {
    if ended.status != 0 {
        print_error(format_args!("the command ended with status {}", ended.status));
    } else if ended.were_leftovers_stopped && has_results {
        print_error(
            "the job has failed, since its results may be cut short; have the command `wait` for what it starts, or end it",
        );
        return 1;
    }
    ended.status
}

/// Says what happened, and returns the exit status for it.
fn report(halt: Halt) -> u8 {
    match halt {
        Halt::Failed(error) => {
            print_error(error);
            1
        }
        Halt::Signal(signal) => {
            print_error("interrupted");
            signals::exit_status(signal.as_raw())
        }
    }
}
